"""A researcher's own loss, named by `loss.plugin`, fitted to the sharded queue."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pydantic
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from star_dist.config import OPTIONS, Settings
from star_dist.errors import InputError
from star_dist.losses.base import QueueLoss, Terms
from star_dist.sections import LossSettings

GIVEN = ("dimension", "temperature")  # The constructor's other arguments are its options.
FLOATS_PER_PAIR = 12
GUIDE = "docs/research.md describes a plugin."


class PluginLoss(QueueLoss):
    def __init__(self, dimension: int, settings: LossSettings) -> None:
        super().__init__()
        assert settings.plugin
        self.dimension = dimension
        self.plugin: Any = _find(settings.plugin)(
            dimension=dimension, temperature=settings.temperature, **settings.options
        )

    def floats_per_key(self, queries: int) -> int:
        return FLOATS_PER_PAIR * queries + 4 * self.dimension

    def prepare(self, queries: Tensor) -> Tensor:
        return queries

    def score(self, queries: Tensor, keys: Tensor, positives: Tensor, weights: Tensor) -> Tensor:
        inside = positives.clamp(0, len(keys) - 1)
        dense = queries.new_zeros(len(queries), len(keys))
        dense.scatter_add_(1, inside, (weights * (inside == positives)).to(dense.dtype))
        values = self.plugin.pairs(queries, keys, dense).to(dense.dtype)
        if values.shape[1:] != dense.shape:
            raise ValueError(f"pairs gave {list(values.shape)}, not [any, queries, keys]")
        return torch.stack([values.logsumexp(dim=2), (values * dense).sum(dim=2)])

    def terms(self, score: Tensor) -> Terms:
        losses = self.plugin(score[0], score[1])
        if losses.shape != score.shape[2:]:
            raise ValueError(f"forward gave {list(losses.shape)}, not [queries]")
        return Terms(losses, torch.zeros_like(losses))


def with_options(settings: Settings) -> Settings:
    """Return a copy with every option of the plugin, typed as its constructor states."""
    path, given = settings.loss.plugin, settings.loss.options
    if path is None:
        raise InputError(f"{OPTIONS} are a plugin's, and loss.plugin names none. {GUIDE}")
    try:
        arguments = inspect.signature(_find(path), eval_str=True).parameters
    except NameError as error:
        raise InputError(f"Cannot read the annotations of {path}: {error}. {GUIDE}") from None
    known = {
        name: argument
        for name, argument in arguments.items()
        if name not in GIVEN
        and argument.kind not in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL)
    }
    for name in given.keys() - known.keys():
        raise InputError(f"{path} has no option {name!r}. It has: {', '.join(known) or 'none'}.")
    return settings.updated({f"{OPTIONS}.{n}": _typed(p, given) for n, p in known.items()})


def try_out(settings: LossSettings) -> None:
    """Run the plugin on a few random vectors, so that its faults show before anything starts."""
    queries, keys = F.normalize(torch.randn(8, 64)).split([3, 5])
    try:
        loss = PluginLoss(queries.shape[1], settings)
        score = loss.score(queries.requires_grad_(), keys, torch.arange(3)[:, None], torch.ones(1))
        loss.terms(score).contrast.sum().backward()
    except Exception as error:  # It is the user's code.
        raise InputError(f"{settings.plugin} failed on a trial batch: {error!r}. {GUIDE}") from None
    for name, weight in loss.plugin.named_parameters():
        if weight.requires_grad and weight.grad is None:  # It could never learn.
            raise InputError(f"{settings.plugin} never uses its parameter {name}. Remove it.")


def _typed(option: inspect.Parameter, given: Mapping[str, Any]) -> Any:
    value = given.get(option.name, option.default)
    if value is option.empty:
        raise InputError(
            f"The plugin needs a value for {OPTIONS}.{option.name}. Give it with --set."
        )
    kind: Any = option.annotation
    if kind is option.empty:
        kind = Any if option.default in (None, option.empty) else type(option.default)
    try:
        return pydantic.TypeAdapter(kind).validate_python(value)
    except pydantic.PydanticUserError:
        raise InputError(
            f"The plugin's option {option.name} must be a number, a text or a boolean. {GUIDE}"
        ) from None
    except pydantic.ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise InputError(
            f"The setting {OPTIONS}.{option.name} cannot be {value!r}. {problem}."
        ) from None


def _find(path: str) -> Callable[..., nn.Module]:
    if (here := str(Path.cwd())) not in sys.path:  # Ray puts it on its workers' path.
        sys.path.append(here)
    try:
        found = pkgutil.resolve_name(path)
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"Cannot import the loss {path}: {error!r}. {GUIDE}") from None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"The loss {path} is not a subclass of torch.nn.Module. {GUIDE}")
    return found
