"""Embedding in 8-bit integers: close to fp32, the same in any batch, and saved with the model."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from pyarrow import parquet as pq

import star_dist
from star_dist.encoders import precision
from star_dist.encoders.backbone import Backbone
from star_dist.encoders.int8 import use_int8
from star_dist.errors import InputError
from star_dist.sections import EncoderSettings
from star_dist.training.threads import using_threads
from tests.helpers import DEMO, demo_rows

TEXTS = [row["text"] for row in demo_rows()]


def default_model(**settings):
    return Backbone.load(EncoderSettings().name, EncoderSettings(**settings))


@pytest.mark.parametrize("bias", [True, False])
def test_each_token_is_rounded_on_its_own_scale(bias):
    layer = torch.nn.Linear(96, 40, bias=bias).requires_grad_(False)
    tokens = torch.randn(2, 3, 96) * torch.tensor([0, 1, 1000.0])[:, None]
    exact = layer(tokens)
    use_int8(layer)
    errors = (layer(tokens) - exact).norm(dim=2)
    assert (errors <= 0.03 * exact.norm(dim=2)).all()
    assert errors[:, 1:].all()


def test_a_vector_is_near_that_of_fp32_and_does_not_depend_on_its_batch():
    model, texts = default_model(precision="int8"), TEXTS[::6]
    together = model.embed_texts(texts)
    alone = torch.cat([model.embed_texts([text]) for text in texts])
    torch.testing.assert_close(together, alone, atol=1e-6, rtol=0)
    with using_threads(2):
        copied = pickle.loads(pickle.dumps(model)).embed_texts(texts)
        with ThreadPoolExecutor() as later:
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
    torch.testing.assert_close(together, copied, atol=1e-6, rtol=0)
    cosines = (together * default_model().embed_texts(texts)).sum(dim=1)
    assert 0.98 < cosines.min() <= cosines.max() < 0.9999


def test_onednn_is_off_only_while_it_embeds():
    model, seen = default_model(precision="int8"), []
    model.model.register_forward_hook(lambda *_: seen.append(torch.backends.mkldnn.enabled))
    model.embed_texts(TEXTS[:1])
    assert seen == [False]
    assert torch.backends.mkldnn.enabled


def test_only_a_large_corpus_under_a_model_that_bears_it_takes_int8():
    model, texts = default_model(), TEXTS[::12]
    assert not precision.suits_int8(model, texts, 1000)
    assert precision.suits_int8(model, texts, 10**6)
    assert not model.is_int8
    layer = model.model.encoder.layer[0].intermediate.dense
    with torch.no_grad():  # One huge activation, which nothing reads, leaves the others no levels.
        layer.bias[0] = 1e4
        model.model.encoder.layer[0].output.dense.weight[:, 0] = 0
    assert not precision.suits_int8(model, texts, 10**6)


def test_a_model_predicts_in_the_precision_that_it_was_fitted_in(tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "FEWEST_TEXTS", 100)
    options = {"categories": 12, "settings": {"training.epochs": 1}, "quiet": True}
    star_dist.fit(str(DEMO), tmp_path, **options)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["settings"]["encoder"]["precision"] == "int8"
    rows = demo_rows()[:40]
    predicted = star_dist.load(tmp_path).predict(TEXTS[:40], coarse=[row["coarse"] for row in rows])
    saved = pq.read_table(tmp_path / "assignments")["similarity"].to_pylist()[:40]
    assert predicted["similarity"].to_pylist() == pytest.approx(saved, abs=1e-5)


def test_a_model_that_trains_cannot_be_in_int8(tmp_path):
    settings = {"encoder.precision": "int8"}
    with pytest.raises(InputError, match="is for a frozen model"):
        star_dist.fit(str(DEMO), tmp_path, categories=12, recipe="finetune", settings=settings)


@pytest.mark.slow
def test_onnx_runtime_keeps_no_telemetry(tmp_path):
    program = (
        "import torch; from star_dist.encoders.backbone import use_int8; "
        "use_int8(layer := torch.nn.Linear(8, 8).requires_grad_(False)); layer(torch.ones(1, 8))"
    )
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "XDG_"))}
    subprocess.run([sys.executable, "-c", program], env=variables | {"HOME": tmp_path}, check=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))
