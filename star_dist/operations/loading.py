"""Loading what a training needs beside its corpus."""

from importlib import util
from typing import TYPE_CHECKING

from star_dist.config import Settings
from star_dist.errors import InputError
from star_dist.run.folder import RunFolder
from star_dist.run.records import Record

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone


def require_tracker(settings: Settings) -> None:
    tracker = settings.runtime.tracker
    if tracker in ("mlflow", "wandb") and not util.find_spec(tracker):
        raise InputError(f"--track {tracker} needs its package. Run: pip install {tracker}")


def load_backbone(
    settings: Settings, begun: Record | None = None, old: RunFolder | None = None
) -> "Backbone":
    """Load the encoder that training starts from: the `old` run's, or else the named one.

    It is read as it was when the run had `begun`.
    """
    from star_dist.encoders.backbone import Backbone
    from star_dist.encoders.masked import require_masking

    if old:
        return Backbone.load_saved(old.finished_model() / "backbone", settings.encoder)
    declared = begun is None or begun.follows_declarations
    backbone = Backbone.load(settings.encoder.name, settings.encoder, declared)
    if settings.masks_tokens:
        require_masking(backbone, settings.encoder.name)
    return backbone
