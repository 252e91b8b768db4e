"""The confidences from which predictions are accepted."""

import math
from typing import NamedTuple

NEVER = math.inf  # No confidence reaches the threshold of rows that an audit cannot vouch for.


class Thresholds(NamedTuple):
    """What an audit vouches for. A coarse label makes a text both surer and more often right."""

    labelled: float  # For a row that is kept within its coarse label
    unlabelled: float  # For a row that may take any category


def as_thresholds(threshold: float | Thresholds) -> Thresholds:
    """Return the thresholds of both kinds of row. A single number holds for both."""
    return threshold if isinstance(threshold, Thresholds) else Thresholds(threshold, threshold)
