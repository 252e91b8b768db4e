"""Intervals and thresholds keep their promises, in simulated audits."""

import numpy as np
import pytest
from scipy.stats import binomtest

from star_dist.auditing import bounds


@pytest.mark.parametrize(("hits", "trials"), [(0, 7), (7, 7), (170, 200)])
def test_a_share_has_the_exact_interval(hits, trials):
    exact = binomtest(hits, trials).proportion_ci()
    assert bounds.share(hits, trials) == pytest.approx((hits / trials, exact.low, exact.high))


def test_the_best_of_all_thresholds_is_no_lucky_one():
    """Every row is right a little less often than is asked, so any threshold breaks its promise."""
    allowed = bounds._allowed_errors(600, 0.9)[1:]
    errors = (np.random.default_rng(0).random((5000, 600)) < 0.101).cumsum(axis=1)
    assert 0.03 < (errors <= allowed).any(axis=1).mean() < 0.055


def test_a_threshold_is_found_and_keeps_its_promise():
    random, thresholds = np.random.default_rng(0), []
    for _ in range(40):
        confidences = 1 - 0.5 * random.random(500) ** 4
        thresholds.append(
            bounds.lowest_threshold(confidences, random.random(500) < confidences, 0.95)
        )
    found = [threshold for threshold in thresholds if threshold is not None]
    precisions = 1 - (1 - np.array(found)) / 5  # The mean confidence above each
    assert len(found) > 35 and np.mean(precisions >= 0.95) >= 0.92
    assert np.median(found) < 0.95


def test_equal_confidences_are_not_divided():
    assert bounds.lowest_threshold(np.full(300, 0.9), np.arange(300) < 200, 0.9) is None


def test_the_rows_that_are_said_to_be_needed_suffice():
    more = bounds.rows_needed(np.full(30, 0.9), np.ones(30, bool), 0.95)
    assert 29 <= more <= 60
    assert bounds.lowest_threshold(np.full(30 + more, 0.9), np.ones(30 + more, bool), 0.95) == 0.9
    assert bounds.rows_needed(np.full(100, 0.9), np.arange(100) % 5 > 0, 0.95) is None
