"""Which categories are commoner for some value of a column than chance would make any of them."""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from star_dist.trends.rising import FALSE_ALARMS, LEAST_RATIO

FEWEST_TEXTS = 5


class Standout(NamedTuple):
    category: int  # Its row in the counts
    value: int  # Its column
    texts: int
    share: float  # Of the texts with that value
    other_share: float  # Of all the others


def find_standouts(counts: np.ndarray) -> list[Standout]:
    """Return the cells of `counts` [categories, values] that stand out, from the largest excess.

    Both binomial tails are upper bounds of the exact test's, and Bonferroni's correction allows for
    the number of cells.
    """
    sizes, totals, rows = counts.sum(axis=1, keepdims=True), counts.sum(axis=0), counts.sum()
    fewer = (counts - 1).clip(min=0)
    chances = np.minimum(bdtrc(fewer, sizes, totals / rows), bdtrc(fewer, totals, sizes / rows))
    shares, others = counts / totals.clip(min=1), (sizes - counts) / (rows - totals).clip(min=1)
    is_clear = (chances < FALSE_ALARMS / counts.size) & (totals < rows)
    cells = np.argwhere(is_clear & (counts >= FEWEST_TEXTS) & (shares >= LEAST_RATIO * others))
    found = [
        Standout(a, b, int(counts[a, b]), float(shares[a, b]), float(others[a, b]))
        for a, b in cells.tolist()
    ]
    return sorted(found, key=lambda own: own.texts * (own.other_share / own.share - 1))
