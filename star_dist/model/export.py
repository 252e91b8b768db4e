"""A model's encoder as a folder that sentence-transformers loads, with no custom code."""

import copy
import json

import torch

from star_dist.encoders.adapter import Adapter
from star_dist.encoders.bilstm import BiLstm
from star_dist.encoders.pooling import Dense, Normalize, Pooling
from star_dist.errors import InputError
from star_dist.model.predictor import Predictor
from star_dist.storage import Location


def export_encoder(model: Predictor, folder: Location) -> None:
    if model.backbone is None or isinstance(model.backbone.model, BiLstm):
        kind = "was trained on vectors" if model.backbone is None else "has a BiLSTM"
        raise InputError(f"This run {kind}, so it has no transformer to export.")
    if folder.is_file() or folder.files():
        raise InputError(f"{folder} exists, and is not an empty folder. Give a new one.")
    own = model.backbone.pooling
    layers = [*copy.deepcopy(own.dense), Normalize()]
    if model.adapter:
        layers += [*_as_dense_layers(model.adapter), Normalize()]
    with folder.uploading() as local:
        model.backbone.save(local)
        Pooling(own.mode, own.width, layers).cpu().save(local)
        limit = {"max_seq_length": model.backbone.max_tokens, "do_lower_case": False}
        (local / "sentence_bert_config.json").write_text(json.dumps(limit))


@torch.no_grad()
def _as_dense_layers(adapter: Adapter) -> list[Dense]:
    """The residual passes through the hidden layer, as GELU(x) − GELU(−x) = x."""
    size, hidden, output = adapter.dimension, adapter.hidden, adapter.output
    both = torch.cat([torch.eye(size), -torch.eye(size)]).to(hidden.weight)
    weights = torch.cat([hidden.weight, both]) * size**0.5
    biases = torch.cat([hidden.bias, both.new_zeros(2 * size)])
    return [
        _dense(weights, biases, "activation.GELU"),
        _dense(torch.cat([output.weight, both.T], dim=1), output.bias, "linear.Identity"),
    ]


def _dense(weight: torch.Tensor, bias: torch.Tensor, activation: str) -> Dense:
    sizes = {"out_features": weight.shape[0], "in_features": weight.shape[1], "bias": True}
    layer = Dense({**sizes, "activation_function": f"torch.nn.modules.{activation}"})
    layer.linear.load_state_dict({"weight": weight, "bias": bias})
    return layer
