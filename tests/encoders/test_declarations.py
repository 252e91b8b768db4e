"""An encoder's vectors are those that sentence-transformers gives, and stored ones never change."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer

from star_dist.encoders.backbone import Backbone
from star_dist.encoders.declarations import Declarations
from star_dist.encoders.pooling import Normalize
from star_dist.errors import InputError
from star_dist.sections import EncoderSettings
from tests.helpers import save_tiny_encoder

TEXTS = ["My CARD", "", "the Parcel never came and nobody answers", "app " * 200]
PROMPT = {"prompts": {"other": "app ", "topic": "my invoice "}, "default_prompt_name": "topic"}
FEATURES = {
    "max_seq_length": {"transformer": {"max_seq_length": 9}},
    "do_lower_case": {"transformer": {"do_lower_case": True}},
    "default_prompt_name": {"model": PROMPT},
    "use_residual": {"dense": (16, 16)},
    "a projected residual": {"dense": (16, 6)},
    "truncate_dim": {"model": {"truncate_dim": 5}},
    **{
        f"{mode} without the prompt": {"model": PROMPT, "pooling": (mode, False)}
        for mode in ("mean", "max", "cls")
    },
}
EVERYTHING = {
    "transformer": {"max_seq_length": 9, "do_lower_case": True},
    "pooling": ("mean", False),
    "dense": (16, 16),
    "model": PROMPT | {"truncate_dim": 5},
}


@pytest.fixture(scope="module")
def cased(tmp_path_factory):
    folder = save_tiny_encoder(tmp_path_factory.mktemp("cased"))
    vocabulary = transformers.AutoTokenizer.from_pretrained(folder).get_vocab()
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder)
    return folder


def publish(source, folder, transformer=None, pooling=("mean", True), dense=None, model=None):
    layers = [modules.Transformer(str(source)), modules.Pooling(16, *pooling)]
    layers += [modules.Dense(*dense, use_residual=True)] if dense else []
    whole = SentenceTransformer(modules=[*layers, modules.Normalize()], **model or {})
    whole.save(str(folder), create_model_card=False)
    file = folder / "sentence_bert_config.json"  # Published models state their options here.
    file.write_text(json.dumps(json.loads(file.read_text()) | (transformer or {})))
    return folder


def theirs(folder, **options):
    return SentenceTransformer(str(folder)).encode(TEXTS, normalize_embeddings=True, **options)


def ours(folder, **settings):
    return Backbone.load(folder, EncoderSettings(**settings)).embed_texts(TEXTS).numpy()


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("feature", FEATURES)
def test_a_declaration_is_followed_and_saved(cased, tmp_path, feature):
    folder = publish(cased, tmp_path / "published", **FEATURES[feature])
    expected, plain = theirs(folder), ours(cased)
    assert plain.shape != expected.shape or not np.allclose(plain, expected, atol=1e-3)
    backbone = Backbone.load(folder, EncoderSettings())
    assert_same(backbone.embed_texts(TEXTS), expected)
    backbone.save(tmp_path / "saved")
    assert_same(ours(tmp_path / "saved"), expected)


@pytest.mark.parametrize("prompt", ["the account ", ""])
def test_the_prompt_setting_replaces_the_models_and_is_applied_once(cased, tmp_path, prompt):
    folder = publish(cased, tmp_path / "published", **EVERYTHING)
    expected = theirs(folder, prompt=prompt)
    backbone = Backbone.load(folder, EncoderSettings(prompt=prompt))
    tokens, lengths = backbone.inputs(TEXTS, frozen=False)
    assert_same(backbone.embed(tokens, lengths), expected)
    backbone.save(tmp_path / "saved")
    assert_same(ours(tmp_path / "saved"), expected)
    assert_same(ours(tmp_path / "saved", prompt=prompt), expected)


def test_an_export_truncates_before_its_further_layers(cased, tmp_path):
    folder = publish(cased, tmp_path / "published", **EVERYTHING)
    backbone = Backbone.load(folder, EncoderSettings(prompt="the ", max_tokens=7))
    backbone.export(tmp_path / "export", [Normalize()])
    exported, expected = SentenceTransformer(str(tmp_path / "export")), backbone.embed_texts(TEXTS)
    for encode in (exported.encode, exported.encode_query, exported.encode_document):
        assert_same(encode(TEXTS), expected)
    assert_same(ours(tmp_path / "export"), expected)


def test_a_saved_backbone_can_read_more_tokens_than_its_run_did(cased, tmp_path):
    Backbone.load(cased, EncoderSettings(max_tokens=5)).save(tmp_path)
    assert_same(ours(tmp_path), ours(cased))


def test_a_backbone_of_the_first_release_declares_nothing(cased, tmp_path):
    """That release saved no declarations, but it copied the `use_residual` that it ignored."""
    folder = publish(cased, tmp_path / "published", **EVERYTHING)
    plain = SentenceTransformer(modules=[modules.Transformer(str(cased)), modules.Pooling(16)])
    dense = modules.Dense.load(str(folder / "2_Dense"))
    pooled = dense.linear(plain.encode(TEXTS, convert_to_tensor=True).clone()).tanh()
    expected = torch.nn.functional.normalize(pooled).detach()
    ignored = shutil.ignore_patterns(*Declarations.FILES)
    stored = shutil.copytree(folder, tmp_path / "stored", ignore=ignored)
    backbone = Backbone.load(stored, EncoderSettings())
    assert_same(backbone.embed_texts(TEXTS), expected)
    backbone.save(tmp_path / "saved")
    assert_same(ours(tmp_path / "saved"), expected)


def test_what_cannot_be_followed_is_refused(cased, tmp_path):
    options = {"processing_kwargs": {"text": {"add_special_tokens": False}}}
    with pytest.raises(InputError, match="declares processing_kwargs"):
        ours(publish(cased, tmp_path / "options", options))
    with pytest.raises(InputError, match="leaves none of its 5 tokens"):
        ours(cased, prompt="my card the app ", max_tokens=5)
    static = modules.StaticEmbedding(Tokenizer.from_file(f"{cased}/tokenizer.json"), None, 4)
    SentenceTransformer(modules=[static]).save(str(tmp_path / "static"), create_model_card=False)
    with pytest.raises(InputError, match="static embedding model"):
        ours(tmp_path / "static")


def test_the_default_model_reads_its_256_tokens():
    assert Backbone.load(EncoderSettings().name, EncoderSettings()).max_tokens == 256
