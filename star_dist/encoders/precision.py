"""Whether a frozen model embeds a corpus in int8, which is faster on a CPU and less exact."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone

FEWEST_TEXTS = 50_000  # A smaller corpus would save a minute at most.
COMPARED_TEXTS = 64
MOST_ERROR = 0.02  # Of the variance of the vectors. The default model's error is half of this.


def suits_int8(backbone: "Backbone", sample: Sequence[str], texts: int) -> bool:
    """Return whether a corpus of so many `texts` is large, and int8 hardly moves its `sample`."""
    if texts < FEWEST_TEXTS:
        return False
    rounding = copy.deepcopy(backbone)
    rounding.use_int8()
    compared = sample[:: max(1, len(sample) // COMPARED_TEXTS)]
    exact, rounded = backbone.embed_texts(compared), rounding.embed_texts(compared)
    error, spread = ((exact - other).square().sum() for other in (rounded, exact.mean(dim=0)))
    return bool(error <= MOST_ERROR * spread)
