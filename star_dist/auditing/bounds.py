"""What a random sample says of all the rows: intervals, and a threshold of confidence."""

import math
from typing import NamedTuple

import numpy as np

RISK = 0.05  # The chance that an interval misses the truth, or that a threshold breaks its promise
DECIMALS = 4  # A threshold has no more, so that it can be typed.
FEWEST_FOR_A_RATE = 20
MOST_ROWS = 10_000


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


def share(hits: int, trials: int) -> Estimate:
    """Return a share with Clopper and Pearson's exact interval."""
    from scipy.special import betaincinv

    low = betaincinv(hits, trials - hits + 1, RISK / 2) if hits else 0
    high = betaincinv(hits + 1, trials - hits, 1 - RISK / 2) if hits < trials else 1
    return Estimate(hits / max(1, trials), float(low), float(high))


def total(*strata: tuple[int, Estimate]) -> Estimate:
    """Return how many rows have a property, given each stratum's size and its share of them.

    The strata are sampled independently, so their margins add in squares.
    """
    value = sum(size * own.value for size, own in strata)
    below = math.hypot(*(size * (own.value - own.low) for size, own in strata))
    above = math.hypot(*(size * (own.high - own.value) for size, own in strata))
    return Estimate(value, value - below, value + above)


def lowest_threshold(
    confidences: np.ndarray, is_right: np.ndarray, precision: float
) -> float | None:
    """Return the lowest confidence from which the sample vouches for `precision`, if any."""
    thresholds, rows, errors = _cuts(confidences, is_right)
    passed = thresholds[errors <= _allowed_errors(len(confidences), precision)[rows]]
    return float(passed.min()) if len(passed) else None


def rows_needed(confidences: np.ndarray, is_right: np.ndarray, precision: float) -> int | None:
    """Return about how many more rows would vouch for a threshold, if they went as these did.

    None means that no audit of up to `MOST_ROWS` rows would.
    """
    _, rows, errors = _cuts(confidences, is_right)
    size, is_telling = len(confidences), rows >= min(FEWEST_FOR_A_RATE, len(confidences))
    rows, errors = rows[is_telling], errors[is_telling]
    larger = size if (errors < (1 - precision) * rows).any() else MOST_ROWS
    while (larger := math.ceil(1.2 * larger)) <= MOST_ROWS:
        allowed = _allowed_errors(larger, precision)[rows * larger // size]
        if (errors * larger / size <= allowed).any():
            return larger - size
    return None


def _cuts(confidences: np.ndarray, is_right: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the possible thresholds, and how many rows and how many errors reach each."""
    floors = np.floor(confidences.astype(np.float64) * 10**DECIMALS) / 10**DECIMALS
    negated, groups = np.unique(-floors, return_inverse=True)
    return -negated, np.bincount(groups).cumsum(), np.bincount(groups, ~is_right).cumsum()


def _allowed_errors(size: int, precision: float) -> np.ndarray:
    """Return the most errors that the n surest rows may have, for each n from 0 to `size`.

    Every n gets a binomial test, and the best one is taken. So the tests' level is lowered until
    rows that are right with exactly the chance `precision` pass any of them with the chance `RISK`.
    """
    from scipy.special import bdtrin

    errors = np.arange(math.ceil(size * (1 - precision)))
    safe, unsafe, needed = 0.0, 2 * RISK, np.zeros(0)
    for _ in range(10):
        level = (safe + unsafe) / 2
        rows = np.ceil(bdtrin(errors, level, 1 - precision)).astype(int)
        if _chance_to_pass(rows := rows[rows <= size], precision) <= RISK:
            safe, needed = level, rows
        else:
            unsafe = level
    return np.searchsorted(needed, np.arange(size + 1), side="right") - 1


def _chance_to_pass(needed: np.ndarray, precision: float) -> float:
    """Return the chance that, for some k, the first `needed[k]` rows have at most k errors."""
    from scipy.special import bdtr

    counts = np.arange(len(needed))
    chances, passed = (counts == 0).astype(float), 0.0  # Of each count, while no test has passed
    for errors, added in enumerate(np.diff(needed, prepend=0)):
        at_most = bdtr(counts[: added + 1], added, 1 - precision)
        chances = np.convolve(chances, np.diff(at_most, prepend=0))[: len(needed)]
        passed, chances[errors] = passed + chances[errors], 0
    return passed
