"""Which categories have a larger share of the latest texts than chance would give any of them."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, xlogy

FALSE_ALARMS = 0.025  # With dates that mean nothing, this share of runs would flag something.
SHUFFLES = 1000
LEAST_RATIO = 1.5
NEW_RATIO = 20  # A category whose share has grown by this factor was as good as absent.
MOST_RECENT_SHARE = 0.6
LEAST_SHIFT, LEAST_SIDE = 1.2, 0.1  # The ratio of a shift's two shares, and the texts on each side


class Rise(NamedTuple):
    category: int  # Its column in the counts
    since: int  # The first period of the rise
    texts: int  # Its texts since then
    share: float  # Of all texts since then
    earlier_share: float

    @property
    def is_new(self) -> bool:
        return self.share >= NEW_RATIO * self.earlier_share


def find_rises(counts: np.ndarray) -> list[Rise]:
    """Return the rises in `counts` [periods, categories], from the clearest.

    The last 1, 2, 3, 4, 6, 9 and so on periods are each set against all earlier ones. Shuffling the
    dates shows how clear the clearest rise of any category in any such window is by chance.
    """
    totals, rows = counts.sum(axis=0), int(counts.sum())
    latest = counts[::-1].cumsum(axis=0)
    lengths = np.unique(np.round(1.45 ** np.arange(20)).astype(int))
    lengths = lengths[lengths < len(counts)]
    lengths = lengths[latest[lengths - 1].sum(axis=1) <= MOST_RECENT_SHARE * rows]
    if not len(lengths):
        return []
    windows = latest[lengths - 1]
    sizes, random = windows.sum(axis=1), np.random.default_rng(0)
    by_chance = np.empty(SHUFFLES)
    for shuffle in range(SHUFFLES):
        drawn = np.zeros((len(sizes) + 1, len(totals)), np.int64)
        for number, more in enumerate(np.diff(sizes, prepend=0)):
            left = totals - drawn[number]
            drawn[number + 1] = drawn[number] + random.multivariate_hypergeometric(left, more)
        by_chance[shuffle] = _surprise(drawn[1:], totals).max()
    surprise = _surprise(windows, totals)
    bar = np.quantile(by_chance, 1 - FALSE_ALARMS, method="higher")

    rises = []
    for category in np.argsort(-surprise.max(axis=0), kind="stable"):
        window = surprise[:, category].argmax()
        count, size = int(windows[window, category]), int(sizes[window])
        share, earlier = count / max(1, size), float(totals[category] - count) / (rows - size)
        if surprise[window, category] > bar and share >= LEAST_RATIO * earlier:
            rises.append(
                Rise(int(category), len(counts) - int(lengths[window]), count, share, earlier)
            )
    return rises


def find_shifts(counts: np.ndarray, categories: list[int]) -> list[Rise]:
    """Return the clearest change in the share of each of a few `categories`, if it is no chance.

    A large category matters even if it falls, or grows by less than a rise. Each period is tried
    as the turning point, with Bonferroni's correction.
    """
    rows, latest, shifts = int(counts.sum()), counts[::-1].cumsum(axis=0)[::-1], []
    sizes = latest.sum(axis=1)
    turns = np.flatnonzero(np.minimum(sizes, rows - sizes) >= max(1, LEAST_SIDE * rows))
    for category in categories if len(turns) else ():
        own, total = latest[turns, category], int(latest[0, category])
        windows = np.stack([own, sizes[turns] - own], axis=1)
        surprise = _surprise(windows, np.array([total, rows - total])).max(axis=1)
        count, size = int(own[best := surprise.argmax()]), int(sizes[turns[best]])
        shares = count / size, (total - count) / (rows - size)
        chance = 2 * len(turns) * len(categories) * ndtr(-np.sqrt(2 * max(0, surprise[best])))
        if chance < FALSE_ALARMS and max(shares) >= LEAST_SHIFT * min(shares):
            shifts.append(Rise(category, int(turns[best]), count, *shares))
    return shifts


def _surprise(windows: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return half the G statistic of each category in each window, or 0 where its share fell."""
    rows, sizes = totals.sum(), windows.sum(axis=1, keepdims=True)
    cells = windows, totals - windows, sizes - windows, rows - sizes - totals + windows
    margins = totals, rows - totals, sizes, rows - sizes
    statistic = sum(xlogy(c, c) for c in (*cells, rows)) - sum(xlogy(m, m) for m in margins)
    return np.where(windows * rows > totals * sizes, statistic, 0)
