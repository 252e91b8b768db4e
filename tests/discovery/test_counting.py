import numpy as np
import pytest
import torch

from star_dist.discovery import ward
from star_dist.discovery.counting import Cut, choose_count, plausible_counts, score_counts
from star_dist.run.folder import RunFolder
from star_dist.stages.estimate import with_estimate
from star_dist.storage import Location
from tests.helpers import blobs, configured, shard_of, unit


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("categories", [4, 14])
def test_it_finds_clear_categories_in_a_part_of_the_rows(monkeypatch, categories, labelled):
    monkeypatch.setattr(ward, "MOST_ROWS_PER_TREE", 300)
    vectors, labels, _ = blobs(900, categories=categories, noise=0.08)
    scores = score_counts(vectors, labels if labelled else np.full(900, -1))
    assert choose_count(scores) == categories
    assert min(scores) == (categories // 2 if labelled else 1)


@pytest.mark.parametrize(("rows", "labels"), [(1, 1), (3, 3), (100, 1), (100, 2)])
def test_equal_texts_get_one_category_for_each_label(rows, labels):
    vectors = np.tile(blobs(1)[0], (rows, 1))
    assert list(score_counts(vectors, np.arange(rows) % labels)) == [labels]


def test_near_the_best_score_the_finer_cut_wins_and_the_range_reaches_further():
    cuts = {4: Cut(0.3, 0.5), 5: Cut(0.5, 0.4), 6: Cut(0.495, 0.4), 7: Cut(0.48, 0.3)}
    cuts |= {3: Cut(0.48, 0.5), 8: Cut(0.4, 0.3)}
    assert (plausible_counts(cuts), choose_count(cuts)) == ([5, 6, 7], 6)


def test_it_counts_rare_categories_beside_a_large_one():
    random, fine = np.random.default_rng(0), np.repeat(np.arange(6), [500, 120, 60, 30, 20, 15])
    vectors = unit(unit(random.normal(size=(6, 32)))[fine] + 0.06 * random.normal(size=(745, 32)))
    assert choose_count(score_counts(random.permutation(vectors), np.full(745, -1))) in (6, 7)


def test_a_resumed_run_keeps_its_estimate(tmp_path):
    settings, run = configured(categories__count="auto"), RunFolder(Location.parse(tmp_path))

    def estimate(categories, stage):
        vectors, labels, _ = blobs(300, categories=categories, noise=0.05)
        shard = shard_of(vectors, labels)
        return with_estimate(settings, torch.tensor(vectors), shard, run, stage).category_count

    assert [estimate(6, "untrained"), estimate(8, "untrained"), estimate(8, "trained")] == [6, 6, 8]
