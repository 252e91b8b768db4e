import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

from star_dist.encoders.adapter import Adapter
from star_dist.encoders.augmentation import TokenReplacement, WordNoise
from star_dist.encoders.backbone import _TAKE_ADDITIVE_MASK, Backbone
from star_dist.encoders.base import similar_lengths
from star_dist.errors import InputError
from star_dist.sections import EncoderSettings
from tests.helpers import blobs, save_tiny_encoder

TEXTS = ["my card", "the parcel never came and nobody answers", "app", "word " * 200]
POOLS = {
    "mean": lambda tokens: tokens.mean(0),
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.amax(0),
    "last": lambda tokens: tokens[-1],
}


def one_at_a_time(backbone, pool):
    """Through the plain transformers model, with no padding and no mask."""
    vectors = []
    for text in TEXTS:
        ids = backbone.tokenizer(text, truncation=True, max_length=backbone.max_tokens).input_ids
        vectors.append(pool(backbone.model(input_ids=torch.tensor([ids])).last_hidden_state[0]))
    return F.normalize(torch.stack(vectors))


def with_modules(source, folder, pooling, extra=()):
    shutil.copytree(source, folder)
    modules = [("Transformer", ""), ("Pooling", "1_Pooling"), *extra]
    listing = [{"path": path, "type": f"sentence_transformers.models.{k}"} for k, path in modules]
    (folder / "modules.json").write_text(json.dumps(listing))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return folder


@pytest.mark.parametrize("model_type", [*sorted(_TAKE_ADDITIVE_MASK), "mpnet", "t5", "gpt2"])
def test_padded_batches_give_each_text_its_own_embedding(tmp_path, model_type):
    backbone = Backbone.load(save_tiny_encoder(tmp_path, model_type), EncoderSettings())
    torch.testing.assert_close(backbone.embed_texts(TEXTS), one_at_a_time(backbone, POOLS["mean"]))
    backbone.freeze_for_training(False)
    backbone.train()(*map(torch.from_numpy, backbone.tokenize(TEXTS))).square().sum().backward()
    assert all((p.grad is not None) == p.requires_grad for p in backbone.parameters())


@pytest.mark.parametrize(
    ("stated", "chosen", "expected"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, None, "cls"),
        ({"pooling_mode_max_tokens": True}, None, "max"),
        ({"pooling_mode": "lasttoken"}, None, "last"),
        ({"pooling_mode_weightedmean_tokens": True}, "mean", "mean"),
    ],
)
def test_a_model_keeps_its_pooling_through_saving(tiny_encoder, tmp_path, stated, chosen, expected):
    folder = with_modules(tiny_encoder, tmp_path / "source", stated)
    Backbone.load(folder, EncoderSettings(pooling=chosen)).save(tmp_path / "saved")
    backbone = Backbone.load(tmp_path / "saved", EncoderSettings())
    torch.testing.assert_close(
        backbone.embed_texts(TEXTS), one_at_a_time(backbone, POOLS[expected])
    )


def test_a_dense_module_is_applied_and_saved(tiny_encoder, tmp_path):
    extra = [("Dense", "2_Dense"), ("Normalize", "3_Normalize")]
    folder = with_modules(tiny_encoder, tmp_path / "source", {"pooling_mode": "cls"}, extra)
    (folder / "2_Dense").mkdir()
    config = {"in_features": 16, "out_features": 5, "bias": False}
    config["activation_function"] = "torch.nn.modules.activation.Tanh"
    (folder / "2_Dense/config.json").write_text(json.dumps(config))
    weight = torch.randn(5, 16)
    save_file({"linear.weight": weight}, folder / "2_Dense/model.safetensors")
    Backbone.load(folder, EncoderSettings()).save(tmp_path / "saved")
    backbone = Backbone.load(tmp_path / "saved", EncoderSettings())
    expected = one_at_a_time(backbone, lambda tokens: (weight @ tokens[0]).tanh())
    torch.testing.assert_close(backbone.embed_texts(TEXTS), expected)


def test_a_model_that_cannot_be_used_as_it_is_meant_is_refused(tiny_encoder, tmp_path):
    folder = with_modules(tiny_encoder, tmp_path / "a", {"pooling_mode_weightedmean_tokens": True})
    with pytest.raises(InputError, match=r"weightedmean.*encoder\.pooling"):
        Backbone.load(folder, EncoderSettings())
    shutil.copytree(tiny_encoder, tmp_path / "b", ignore=shutil.ignore_patterns("tok*", "vocab*"))
    with pytest.raises(InputError, match="no tokenizer"):
        Backbone.load(tmp_path / "b", EncoderSettings())


def test_token_replacement_spares_special_tokens_and_inference():
    noise, tokens = TokenReplacement(0.2, 1000, [0, 1, 2]), torch.full((500, 40), 7)
    tokens[:, 0] = 2
    noisy = noise(tokens)
    assert (noisy[:, 0] == 2).all()
    assert (noisy[:, 1:] > 2).all()
    assert (noisy[:, 1:] != 7).float().mean().item() == pytest.approx(0.2, abs=0.01)
    assert noise.eval()(tokens).equal(tokens)


def test_an_untrained_adapter_changes_nothing():
    vectors, labels, _ = blobs(300)
    embedded = Adapter(16, 32, 0.2).embed(vectors, labels * 0 + 16)
    torch.testing.assert_close(embedded, torch.tensor(vectors))


def test_word_noise_drops_and_moves_whole_words_and_leaves_some(tiny_encoder):
    backbone = Backbone.load(tiny_encoder, EncoderSettings())
    words = ["my", "broken", "card", "never", "came"]  # The tokenizer spells three of them out.
    tokens, lengths = backbone.tokenize([" ".join(words), "late"] * 300)
    noise = WordNoise(0.4, backbone.tokenizer)
    noisy = zip(*noise(torch.tensor(tokens).long(), torch.tensor(lengths)), strict=True)
    texts = [backbone.tokenizer.decode(row[:length]).split() for row, length in noisy]
    assert {tuple(text) for text in texts[1::2]} == {("[CLS]", "late", "[SEP]")}
    assert {(text[0], text[-1]) for text in texts} == {("[CLS]", "[SEP]")}
    places = [[words.index(word) for word in text[1:-1]] for text in texts[::2]]
    assert all(len(set(own)) == len(own) > 0 for own in places)
    assert sum(map(len, places)) / 1500 == pytest.approx(0.8, abs=0.04)
    assert 0.2 < sum(own != sorted(own) for own in places) / 300 < 0.7


def test_the_bilstm_reads_both_ways_ignores_padding_and_reloads(tiny_encoder, tmp_path):
    backbone = Backbone.load(tiny_encoder, EncoderSettings(architecture="bilstm"))
    model, source = backbone.model, Backbone.load(tiny_encoder, EncoderSettings()).model
    assert model.word_embeddings.weight.equal(source.get_input_embeddings().weight)
    twin = torch.nn.LSTM(16, 8, batch_first=True, bidirectional=True)
    reverse = {f"{name}_reverse": weight for name, weight in model.leftwards.state_dict().items()}
    twin.load_state_dict(model.rightwards.state_dict() | reverse)
    expected = []
    for text in TEXTS:
        ids = backbone.tokenizer(text, truncation=True, max_length=backbone.max_tokens).input_ids
        words = F.layer_norm(model.word_embeddings(torch.tensor(ids)), [16])
        expected.append((words + twin(words)[0]).mean(dim=0))
    torch.testing.assert_close(backbone.embed_texts(TEXTS), F.normalize(torch.stack(expected)))

    backbone.save(tmp_path)
    reloaded = Backbone.load(tmp_path, EncoderSettings())
    assert reloaded.embed_texts(TEXTS).equal(backbone.embed_texts(TEXTS))


def test_one_long_text_does_not_pad_a_batch_of_short_ones():
    parts = similar_lengths(np.array([5] * 6 + [6] * 3 + [200]), size=4, worth=64)
    assert [(part.start, part.stop) for part in parts] == [(0, 4), (4, 8), (8, 9), (9, 10)]
