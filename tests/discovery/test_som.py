import numpy as np
import pytest

from star_dist.discovery.repair import fill_empty
from star_dist.discovery.scores import supervised_scores
from star_dist.discovery.som import LAST_WIDTH, batch_update, fit_som, grid_places
from tests.helpers import blobs, unit


def online_som(points, units, places, widths, rates):
    """Kohonen's rule, a row at a time."""
    units, random = units.astype(np.float64), np.random.default_rng(0)
    for width, rate in zip(widths, rates, strict=True):
        point = points[random.integers(len(points))]
        winner = np.square(units - point).sum(axis=1).argmin()
        pull = rate * np.exp(-np.square(places - places[winner]).sum(axis=1) / (2 * width**2))
        units = unit(units + pull[:, None] * (point - units))
    return units


def patch(rows):
    """A square on the sphere, which a map can lie flat on."""
    plane = np.random.default_rng(0).uniform(-0.6, 0.6, (rows, 2))
    return unit(np.hstack([plane, np.ones((rows, 1))])).astype(np.float32)


@pytest.mark.parametrize("count", [1, 2, 4, 7, 20, 151])
def test_any_number_of_units_gets_distinct_places_on_a_near_square(count):
    places = grid_places(count)
    assert len(np.unique(places, axis=0)) == count
    assert np.ptp(places.max(axis=0)) <= 1


def test_the_online_rule_stays_where_the_batch_rule_settles():
    points, places = patch(600), grid_places(7)
    units = points[:7]
    for _ in range(60):
        units = batch_update(points, units, places, 0.7)
    online = online_som(points, units, places, [0.7] * 6000, np.geomspace(0.01, 0.001, 6000))
    assert np.linalg.norm(online - units, axis=1).max() < 0.04
    assert np.linalg.norm(points[:7] - units, axis=1).max() > 0.2


def test_it_fits_as_closely_as_an_online_map_and_keeps_neighbours_together():
    points, places = patch(600), grid_places(12)
    widths, rates = np.geomspace(2, LAST_WIDTH, 8000), np.geomspace(0.5, 0.005, 8000)
    online = online_som(points, points[:12], places, widths, rates)
    units = fit_som(points, 12, restarts=3, seed=0)
    errors = [1 - (points @ found.T).max(axis=1).mean() for found in (units, online)]
    assert errors[0] < 1.05 * errors[1]
    best, second = np.argsort(-points @ units.T)[:, :2].T
    assert (np.abs(places[best] - places[second]).max(axis=1) == 1).mean() > 0.9


@pytest.mark.parametrize("count", [5, 13])
def test_it_finds_separate_clusters(count):
    points, _, fine = blobs(40 * count, categories=count, noise=0.08)
    units = fit_som(points, count, restarts=10, seed=0)
    assert supervised_scores(fine, (points @ units.T).argmax(axis=1))["acc"] > 85


def test_an_empty_cluster_takes_half_of_the_widest_and_the_others_stay():
    points, _, fine = blobs(120, categories=4, noise=0.05)
    means = unit(np.stack([points[fine == label].mean(axis=0) for label in range(4)]))
    directions = unit(np.stack([means[0], means[1], means[2] + means[3], -means.sum(axis=0)]))
    filled = fill_empty(points, directions)
    assert supervised_scores(fine, (points @ filled.T).argmax(axis=1))["acc"] == 100
    np.testing.assert_array_equal(filled[:2], directions[:2])
