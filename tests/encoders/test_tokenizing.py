import random

import pytest
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from star_dist.encoders.tokenizing import TruncatingTokenizer
from tests.helpers import WORDS, demo_rows

CHINESE = "我的银行卡丢了，请帮我冻结账户。包裹一直没有送到"
PIECES = [
    "a",
    "ha",
    "abc",
    " ",
    " \n\t",
    "7",
    "123",
    "=",
    "é",
    "я",
    "\0",
    "😀",
    "my card ",
    CHINESE,
]
KINDS = ["wordpiece", "bytes", "unigram", "unsplit"]


@pytest.fixture(scope="module", params=KINDS)
def tokenizer(request):
    """Those of BERT, RoBERTa, XLM-R and Llama in miniature."""
    options = {"vocab_size": 600, "special_tokens": ["<unk>"], "show_progress": False}
    if request.param == "wordpiece":
        core, trainer = Tokenizer(models.WordPiece(unk_token="<unk>")), trainers.WordPieceTrainer
        core.normalizer = normalizers.BertNormalizer()
        core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    elif request.param == "unigram":
        core, trainer = Tokenizer(models.Unigram()), trainers.UnigramTrainer
        core.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        options["unk_token"] = "<unk>"
    else:
        core, trainer = Tokenizer(models.BPE(unk_token="<unk>")), trainers.BpeTrainer
        core.pre_tokenizer = pre_tokenizers.ByteLevel() if request.param == "bytes" else None
    texts = [row["text"] for row in demo_rows()[::4]]
    texts += [piece * times for piece in PIECES for times in (1, 2, 3, 4, 6)] * 5
    core.train_from_iterator(texts, trainer(**options))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core)


class Counting:
    def __init__(self, tokenizer):
        self.tokenizer, self.truncation_side, self.read = tokenizer, tokenizer.truncation_side, 0

    def __call__(self, texts, **options):
        self.read += sum(map(len, texts))
        return self.tokenizer(texts, **options)


def awkward_texts(count, seed=0):
    draw = random.Random(seed)
    for _ in range(count):
        pieces = draw.choices(PIECES, k=draw.randint(1, 6))
        sizes = [draw.choice([1, 5, 99, 150, 700, 4000]) + draw.randrange(9) for _ in pieces]
        yield "".join((piece * size)[:size] for piece, size in zip(pieces, sizes, strict=True))


@pytest.mark.parametrize("side", ["right", "left"])
def test_the_tokens_are_those_of_the_whole_text(tokenizer, side):
    tokenizer.truncation_side, texts = side, list(awkward_texts(60))
    texts.append("ha😀" + "\0" * 4000)  # The run's rare character must not count for more.
    expected = tokenizer(texts, truncation=True, max_length=16)["input_ids"]
    assert list(TruncatingTokenizer(tokenizer, 16)(texts)) == expected


@pytest.mark.parametrize("side", ["right", "left"])
def test_little_of_a_long_text_is_read(tokenizer, side):
    tokenizer.truncation_side = side
    for pieces in ([f"{word} " for word in WORDS], CHINESE):
        text = "".join(random.Random(0).choices(pieces, k=200_000))
        counting = Counting(tokenizer)
        [tokens] = TruncatingTokenizer(counting, 64)([text])
        assert len(tokens) == 64
        assert counting.read < 10_000


def test_runs_that_give_no_more_tokens_are_passed_over(tiny_encoder):
    counting = Counting(transformers.AutoTokenizer.from_pretrained(tiny_encoder))
    texts = ["my" + " \n\u3000" * 300_000 + "card", "my " + "я7" * 500_000 + " card"]
    tokens = map(counting.tokenizer.decode, TruncatingTokenizer(counting, 64)(texts))
    assert list(tokens) == ["[CLS] my card [SEP]", "[CLS] my [UNK] card [SEP]"]
    assert counting.read < 10_000
