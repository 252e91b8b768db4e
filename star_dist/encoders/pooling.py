"""Token vectors → one vector a text, read from and written in sentence-transformers' layout."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from star_dist.config import PoolingMode
from star_dist.errors import InputError

# Each mode by its name in a Pooling module's config, and by the flag that older ones set.
_MODES: dict[PoolingMode, tuple[str, str]] = {
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "cls": ("cls", "pooling_mode_cls_token"),
    "max": ("max", "pooling_mode_max_tokens"),
    "last": ("lasttoken", "pooling_mode_lasttoken"),
}
_ACTIVATIONS = {kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU)}


class Dense(nn.Module):
    """A projection that some sentence encoders apply after pooling."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config = config
        activation = config["activation_function"].rpartition(".")[2]
        if activation not in _ACTIVATIONS:
            raise InputError(f"its Dense module uses {activation}, which is not supported")
        self.linear = nn.Linear(config["in_features"], config["out_features"], config["bias"])
        self.activation = _ACTIVATIONS[activation]()

    def forward(self, vectors: Tensor) -> Tensor:
        return self.activation(self.linear(vectors))


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=1)


class Pooling(nn.Module):
    def __init__(self, mode: PoolingMode, width: int, dense: Sequence[nn.Module]) -> None:
        super().__init__()
        self.mode = mode
        self.width = width
        widths = [layer.linear.out_features for layer in dense if isinstance(layer, Dense)]
        self.dimension = [width, *widths][-1]
        self.dense = nn.Sequential(*dense)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """[rows, length, width] and a mask of the real tokens, which come first → [rows, D]."""
        lengths = mask.sum(dim=1, keepdim=True)
        if self.mode == "mean":
            pooled = (tokens * mask[..., None]).sum(dim=1) / lengths
        elif self.mode == "max":
            pooled = tokens.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)
        elif self.mode == "last":
            pooled = tokens.take_along_dim(lengths[..., None] - 1, dim=1)[:, 0]
        else:
            pooled = tokens[:, 0]
        return self.dense(pooled)

    @classmethod
    def load(cls, folder: Path, width: int, mode: PoolingMode | None) -> Self:
        """The model's own pooling, unless `mode` is given. A model that states none is averaged."""
        listing = folder / "modules.json"
        dense: list[nn.Module] = []
        for module in _read(listing) if listing.is_file() else []:
            kind, path = module["type"].rpartition(".")[2], folder / module["path"]
            if kind == "Pooling":
                mode = mode or _stated_mode(_read(path / "config.json"))
            elif kind == "Dense":
                dense.append(Dense(_read(path / "config.json")))
                dense[-1].load_state_dict(load_file(path / "model.safetensors"))
            elif kind == "Normalize":
                dense.append(Normalize())
            elif kind != "Transformer":
                raise InputError(f"it has a {kind} module, which is not supported")
        while dense and isinstance(dense[-1], Normalize):  # Whoever needs unit vectors makes them.
            dense.pop()
        return cls(mode or "mean", width, dense)

    def save(self, folder: Path) -> None:
        flags = {flag: mode == self.mode for mode, (_, flag) in _MODES.items()}
        _write(folder / "1_Pooling/config.json", {"word_embedding_dimension": self.width, **flags})
        modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
        for layer in self.dense:
            kind = type(layer).__name__
            path = f"{len(modules)}_{kind}"
            if isinstance(layer, Dense):
                _write(folder / path / "config.json", layer.config)
                save_file(layer.state_dict(), folder / path / "model.safetensors")
            modules.append((kind, path))
        listing = [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (kind, path) in enumerate(modules)
        ]
        _write(folder / "modules.json", listing)


def _stated_mode(config: dict[str, Any]) -> PoolingMode:
    stated = config.get("pooling_mode") or [
        key for key, value in config.items() if key.startswith("pooling_mode_") and value
    ]
    for mode, (name, flag) in _MODES.items():
        if stated in (name, [name], [flag]):
            return mode
    raise InputError(f"its pooling, {stated}, is not supported: choose one with encoder.pooling")


def _read(file: Path) -> Any:
    return json.loads(file.read_bytes())


def _write(file: Path, value: object) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(value, indent=2))
