"""What loading a model fetches, what it changes in the process, and how it fails."""

import errno
import json
import logging
import shutil

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars
from huggingface_hub.utils.tqdm import progress_bar_states

from star_dist.encoders.backbone import Backbone
from star_dist.encoders.linear import OneDnnLinear, use_onednn
from star_dist.encoders.masked import MaskedLanguageModel
from star_dist.errors import InputError
from star_dist.model.predictor import Predictor
from star_dist.sections import EncoderSettings
from star_dist.storage import Location
from tests.helpers import RELEASED, save_masked_model, save_tiny_encoder

SETTINGS = EncoderSettings()


def with_config(source, folder, **changes):
    file = shutil.copytree(source, folder) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return folder


@pytest.fixture
def offline(monkeypatch):
    """Fails the test if the hub is asked for anything."""
    asked = []

    def send(_, request, **options):
        asked.append(request.url)
        raise AssertionError(request.url)

    monkeypatch.setattr(type(huggingface_hub.get_session()), "send", send)
    yield
    assert not asked


def test_no_kernel_comes_from_the_hub(tmp_path, offline):
    folder = save_masked_model(tmp_path)
    named = {"attn_implementation": "kernels-community/flash-attn2"}
    backbone = Backbone.load(with_config(folder / "published", folder / "a", **named), SETTINGS)
    masked = MaskedLanguageModel(backbone, folder / "head", 0.1).train()
    assert not backbone.model.use_kernels
    assert not masked.model.use_kernels
    assert backbone.model.config._attn_implementation == "sdpa"
    quantized = with_config(folder / "a", folder / "b", quantization_config={"quant_method": "fp8"})
    with pytest.raises(InputError, match="fp8 needs native code"):
        Backbone.load(quantized, SETTINGS)


def test_a_cached_model_loads_without_the_hub(request):
    commit = Backbone.load(SETTINGS.name, SETTINGS).revision()
    request.getfixturevalue("offline")
    assert Backbone.load(SETTINGS.name, SETTINGS).revision() == commit


def test_a_cache_without_declarations_still_loads_offline(tmp_path, monkeypatch):
    repository = tmp_path / "models--a--b"
    snapshot = repository / "snapshots" / ("0" * 40)
    shutil.copytree(RELEASED / "v1/adapter/model/backbone", snapshot)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.warns(UserWarning, match="lacks sentence_bert_config"):
        assert Backbone.load("a/b", SETTINGS).revision() == snapshot.name


def test_a_decoder_keeps_no_keys_and_values(tmp_path):
    folder = save_tiny_encoder(tmp_path, "qwen3", num_key_value_heads=2, head_dim=8)
    backbone, outputs = Backbone.load(folder, SETTINGS), []
    backbone.model.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    backbone.embed_texts(["my card"])
    assert outputs[0].past_key_values is None


def test_the_callers_logging_and_progress_bars_stay_as_they_were(
    tiny_encoder, tmp_path, caplog, capfd
):
    caplog.set_level(logging.INFO, "transformers")
    transformers.logging.enable_progress_bar()
    disable_progress_bars("mine")
    capfd.readouterr()
    Backbone.load(tiny_encoder, SETTINGS).save(tmp_path)
    with pytest.raises(InputError):
        Backbone.load(tmp_path / "1_Pooling", SETTINGS)
    assert "it/s" not in capfd.readouterr().err
    assert transformers.logging.get_verbosity() == logging.INFO
    assert transformers.logging.is_progress_bar_enabled()
    assert are_progress_bars_disabled("mine")
    del progress_bar_states["mine"]
    assert not are_progress_bars_disabled()


def fail_inside_transformers(error):
    try:
        raise error
    except Exception as cause:
        raise OSError("Can't load the model") from cause


@pytest.mark.parametrize(
    ("fail", "kind"),
    [
        (lambda: bytearray(2**60), MemoryError),
        (lambda: torch.empty(2**60, dtype=torch.uint8), MemoryError),
        (lambda: fail_inside_transformers(OSError(errno.ESTALE, "Stale file handle")), OSError),
        (lambda: fail_inside_transformers(Exception("I/O error (os error 5)")), OSError),
        (lambda: fail_inside_transformers(OSError(errno.ENOENT, "No such file")), InputError),
    ],
)
def test_a_failure_of_the_machine_is_not_the_users_mistake(tiny_encoder, monkeypatch, fail, kind):
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: fail())
    with pytest.raises(kind):
        Backbone.load(tiny_encoder, SETTINGS)


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "modules.json", ""])
def test_a_damaged_backbone_is_named_as_that(tmp_path, name, offline):
    model = shutil.copytree(RELEASED / "v1/adapter/model", tmp_path / "model")
    file = model / "backbone" / name
    if name:
        file.write_bytes(file.read_bytes()[:50])
    else:
        shutil.rmtree(file)
    with pytest.raises(InputError, match="model/backbone is damaged") as error:
        Predictor.load(Location.parse(model))
    assert "encoder.name" not in str(error.value)


@pytest.mark.parametrize("bias", [True, False])
def test_onednn_multiplies_as_torch_does(bias):
    layer, inputs = torch.nn.Linear(256, 300, bias), torch.randn(30, 8, 256).transpose(0, 1)
    expected = layer(inputs)
    use_onednn(layer)
    if not isinstance(layer, OneDnnLinear):
        pytest.skip("needs a CPU with AVX-512")
    with torch.no_grad():
        torch.testing.assert_close(layer(inputs), expected)
    assert layer(inputs).equal(expected)
    assert layer(inputs).requires_grad
