"""A backbone as a plain function from texts to unit vectors."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np
import torch

from star_dist.encoders.adapter import Adapter
from star_dist.encoders.base import Encoder
from star_dist.sections import EncoderSettings
from star_dist.storage import Location

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone


def local_embedding(
    saved: Location, settings: EncoderSettings, trained: Encoder | None = None
) -> Callable[[list[str]], np.ndarray] | None:
    """Embed with the `trained` backbone, or else with the `saved` one, which loads when it is used.

    Returns None for a run on the user's vectors or a server's, which has no backbone.
    """

    @functools.cache
    def loaded() -> "Backbone":
        from star_dist.encoders.backbone import Backbone

        if trained and not isinstance(trained, Adapter):
            return cast(Backbone, trained)
        device = next(trained.parameters()).device if trained else torch.device("cpu")
        own = EncoderSettings(precision=settings.precision)
        return Backbone.load_saved(saved, own).to(device)

    is_local = (saved / "modules.json").is_file()
    return (lambda texts: loaded().embed_texts(texts).cpu().numpy()) if is_local else None
