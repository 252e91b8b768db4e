"""Loading what a training needs beside its corpus."""

from importlib import util
from typing import TYPE_CHECKING

from star_dist.config import Settings
from star_dist.errors import InputError
from star_dist.run.folder import RunFolder
from star_dist.storage import Location

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone


def require_tracker(settings: Settings) -> None:
    tracker = settings.runtime.tracker
    if tracker in ("mlflow", "wandb") and not util.find_spec(tracker):
        raise InputError(f"--track {tracker} needs its package. Run: pip install {tracker}")


def load_backbone(settings: Settings, declared: bool = True) -> "Backbone":
    """Load the encoder that training starts from. `declared` is as in `Backbone.load`."""
    from star_dist.encoders.backbone import Backbone
    from star_dist.encoders.masked import require_masking

    if settings.start_from:
        old = RunFolder(Location.parse(settings.start_from)).finished_model()
        return Backbone.load_saved(old / "backbone", settings.encoder)
    backbone = Backbone.load(settings.encoder.name, settings.encoder, declared)
    if settings.masks_tokens:
        require_masking(backbone, settings.encoder.name)
    return backbone
