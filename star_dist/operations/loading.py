"""Loading what a training needs beside its corpus."""

from importlib import util
from typing import TYPE_CHECKING

from star_dist.config import Settings
from star_dist.errors import InputError
from star_dist.run.folder import RunFolder

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone


def require_tracker(settings: Settings) -> None:
    tracker = settings.runtime.tracker
    if tracker in ("mlflow", "wandb") and not util.find_spec(tracker):
        raise InputError(f"--track {tracker} needs its package. Run: pip install {tracker}")


def load_backbone(settings: Settings, old: RunFolder | None = None) -> "Backbone":
    """Load the encoder that training starts from: the `old` run's, or else the named one."""
    from star_dist.encoders.backbone import Backbone
    from star_dist.encoders.masked import require_masking

    if old:
        return Backbone.load_saved(old.finished_model() / "backbone", settings.encoder)
    backbone = Backbone.load(settings.encoder.name, settings.encoder)
    if settings.masks_tokens:
        require_masking(backbone, settings.encoder.name)
    return backbone
