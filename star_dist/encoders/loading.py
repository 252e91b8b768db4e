"""Loading what reads the texts: a model in this process, or one behind a URL."""

from typing import TYPE_CHECKING, TypeAlias

from star_dist.config import Settings
from star_dist.encoders.hosted import HOSTED_FILE, HostedEncoder
from star_dist.sections import EncoderSettings
from star_dist.storage import Location

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone

TextEncoder: TypeAlias = "Backbone | HostedEncoder"


def load_named(settings: Settings) -> TextEncoder:
    """Load the encoder that the settings name."""
    if settings.encoder.url:
        return HostedEncoder.load(settings.encoder)
    from star_dist.encoders.backbone import Backbone
    from star_dist.encoders.masked import require_masking

    backbone = Backbone.load(settings.encoder.name, settings.encoder)
    if settings.masks_tokens:
        require_masking(backbone, settings.encoder.name)
    return backbone


def load_saved(folder: Location, settings: EncoderSettings) -> TextEncoder:
    """Load an encoder that was saved in a run."""
    if hosted := load_hosted(folder, settings):
        return hosted
    from star_dist.encoders.backbone import Backbone

    return Backbone.load_saved(folder, settings)


def load_hosted(folder: Location, settings: EncoderSettings) -> HostedEncoder | None:
    """Load a saved encoder only if it is a hosted one."""
    return HostedEncoder.load_saved(folder, settings) if (folder / HOSTED_FILE).is_file() else None
