"""Find the fine categories inside coarsely labelled texts.

The names in `__all__` are public. Every module in this package is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from star_dist.errors import InputError, StarDistError

if TYPE_CHECKING:
    from star_dist.api.auditing import audit, draw_audit
    from star_dist.api.estimator import StarDist
    from star_dist.api.model import Model, load
    from star_dist.api.teaching import ask, split, teach
    from star_dist.api.training import fit, recut, tune

__all__ = [
    "InputError",
    "Model",
    "StarDist",
    "StarDistError",
    "ask",
    "audit",
    "draw_audit",
    "fit",
    "load",
    "recut",
    "split",
    "teach",
    "tune",
]

_HOMES = {
    "fit": "training",
    "tune": "training",
    "recut": "training",
    "ask": "teaching",
    "teach": "teaching",
    "split": "teaching",
    "audit": "auditing",
    "draw_audit": "auditing",
    "load": "model",
    "Model": "model",
    "StarDist": "estimator",
}


if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> Any:
        """Import a public name on its first use, so that importing the package is quick."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.api.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
