"""Pooling a text's token vectors into one, read and written in sentence-transformers' layout."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from star_dist.encoders.declarations import read_json, write_json
from star_dist.errors import InputError
from star_dist.sections import PoolingMode

# Each mode by its name in a Pooling module's config, and by the flag that older ones set.
_MODES: dict[PoolingMode, tuple[str, str]] = {
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "cls": ("cls", "pooling_mode_cls_token"),
    "max": ("max", "pooling_mode_max_tokens"),
    "last": ("lasttoken", "pooling_mode_lasttoken"),
}
_ACTIVATIONS = {kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU)}
_STATIC_MODULES = {"StaticEmbedding", "WordEmbeddings"}


class Dense(nn.Module):
    """A projection that some sentence encoders apply after pooling."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config = config
        activation = config["activation_function"].rpartition(".")[2]
        if activation not in _ACTIVATIONS:
            raise InputError(f"its Dense module uses {activation}, which is not supported")
        if config.get("module_input_name", "sentence_embedding") != "sentence_embedding":
            raise InputError("its Dense module works on tokens, which is not supported")
        sizes = config["in_features"], config["out_features"]
        self.linear = nn.Linear(*sizes, config["bias"])
        self.activation = _ACTIVATIONS[activation]()
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)

    @classmethod
    def from_weights(cls, weight: Tensor, bias: Tensor, activation: str) -> Self:
        """Build a layer whose `activation` is a path below torch.nn.modules."""
        sizes = {"out_features": weight.shape[0], "in_features": weight.shape[1], "bias": True}
        layer = cls({**sizes, "activation_function": f"torch.nn.modules.{activation}"})
        layer.linear.load_state_dict({"weight": weight, "bias": bias})
        return layer

    def forward(self, vectors: Tensor) -> Tensor:
        output = self.activation(self.linear(vectors))
        return output if self.residual is None else output + self.residual(vectors)


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=1)


class Pooling(nn.Module):
    """Pools the tokens, applies the `dense` layers, and keeps the first `truncate_dim` numbers."""

    def __init__(
        self,
        mode: PoolingMode,
        width: int,
        dense: Sequence[nn.Module],
        include_prompt: bool = True,
        truncate_dim: int | None = None,
    ) -> None:
        super().__init__()
        self.mode = mode
        self.width = width
        self.include_prompt = include_prompt
        widths = [layer.linear.out_features for layer in dense if isinstance(layer, Dense)]
        self._whole_dimension = [width, *widths][-1]
        self.dimension = min(self._whole_dimension, truncate_dim or self._whole_dimension)
        self.dense = nn.Sequential(*dense)

    def forward(self, tokens: Tensor, mask: Tensor, prompt_tokens: int = 0) -> Tensor:
        """Pool [rows, length, width] into [rows, D]. `mask` marks the real tokens, which lead."""
        last = mask.sum(dim=1, keepdim=True) - 1
        first = torch.zeros_like(last)
        if prompt_tokens and not self.include_prompt:
            first = last.clamp(max=prompt_tokens)  # An empty text may have no token of its own.
            mask = mask & (torch.arange(mask.shape[1], device=mask.device) >= first)
        if self.mode == "mean":
            pooled = (tokens * mask[..., None]).sum(dim=1) / (last - first + 1)
        elif self.mode == "max":
            pooled = tokens.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)
        else:
            place = last if self.mode == "last" else first
            pooled = tokens.take_along_dim(place[..., None], dim=1)[:, 0]
        return self.dense(pooled)[:, : self.dimension]

    def followed_by(self, layers: Sequence[nn.Module]) -> "Pooling":
        """Return a copy on the CPU with further layers, and with its truncation as a layer too."""
        own = list(copy.deepcopy(self.dense))
        if self.dimension < self._whole_dimension:
            weight = torch.eye(self.dimension, self._whole_dimension)
            own.append(Dense.from_weights(weight, torch.zeros(self.dimension), "linear.Identity"))
        return Pooling(self.mode, self.width, [*own, *layers], self.include_prompt).cpu()

    @classmethod
    def load(
        cls,
        folder: Path,
        width: int,
        mode: PoolingMode | None,
        truncate_dim: int | None = None,
        residuals: bool = True,
    ) -> Self:
        """Load the model's own pooling, unless `mode` is given. The default is the mean.

        Without `residuals`, a Dense module's `use_residual` is dropped.
        """
        dense: list[nn.Module] = []
        include_prompt = True
        for kind, path in _modules(folder):
            if kind == "Pooling":
                config = read_json(path / "config.json")
                mode = mode or _stated_mode(config)
                include_prompt = config.get("include_prompt", True)
            elif kind == "Dense":
                config = read_json(path / "config.json")
                if not residuals:
                    config.pop("use_residual", None)
                dense.append(Dense(config))
                dense[-1].load_state_dict(load_file(path / "model.safetensors"))
            elif kind == "Normalize":
                dense.append(Normalize())
            elif kind != "Transformer":
                raise InputError(f"it has a {kind} module, which is not supported")
        while dense and isinstance(dense[-1], Normalize):  # Whoever needs unit vectors makes them.
            dense.pop()
        return cls(mode or "mean", width, dense, include_prompt, truncate_dim)

    def save(self, folder: Path) -> None:
        flags = {flag: mode == self.mode for mode, (_, flag) in _MODES.items()}
        config = {"word_embedding_dimension": self.width, "include_prompt": self.include_prompt}
        write_json(folder / "1_Pooling/config.json", {**config, **flags})
        modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
        for layer in self.dense:
            kind = type(layer).__name__
            path = f"{len(modules)}_{kind}"
            if isinstance(layer, Dense):
                write_json(folder / path / "config.json", layer.config)
                save_file(layer.state_dict(), folder / path / "model.safetensors")
            modules.append((kind, path))
        listing = [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (kind, path) in enumerate(modules)
        ]
        write_json(folder / "modules.json", listing)


def refuse_static_embeddings(folder: Path) -> None:
    if any(kind in _STATIC_MODULES for kind, _ in _modules(folder)):
        raise InputError(
            "it is a static embedding model, with no transformer. To use it, put its vectors in a "
            "column, and name that column with --embedding"
        )


def _modules(folder: Path) -> list[tuple[str, Path]]:
    """Return the class and the folder of each module that a model lists."""
    listing = read_json(file) if (file := folder / "modules.json").is_file() else []
    return [(module["type"].rpartition(".")[2], folder / module["path"]) for module in listing]


def _stated_mode(config: dict[str, Any]) -> PoolingMode:
    stated = config.get("pooling_mode") or [
        key for key, value in config.items() if key.startswith("pooling_mode_") and value
    ]
    for mode, (name, flag) in _MODES.items():
        if stated in (name, [name], [flag]):
            return mode
    raise InputError(f"its pooling, {stated}, is not supported: choose one with encoder.pooling")
