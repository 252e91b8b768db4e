import numpy as np
import pytest
import torch
from sklearn.metrics import silhouette_score

from star_dist.categories import ward
from star_dist.categories.counting import choose_count, cosine_silhouette, score_counts
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from star_dist.training.counting import with_estimate
from tests.helpers import blobs, configured, shard_of


def test_the_silhouette_is_scikit_learns():
    vectors, _, fine = blobs(200, noise=0.3)
    fine[0] = 99  # A cluster of one row
    expected = silhouette_score(vectors, fine, metric="cosine")
    assert cosine_silhouette(vectors, fine) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("categories", [4, 14])
def test_it_finds_clear_categories_in_a_part_of_the_rows(monkeypatch, categories, labelled):
    monkeypatch.setattr(ward, "MOST_ROWS_PER_TREE", 300)
    vectors, labels, _ = blobs(900, categories=categories, noise=0.08)
    scores = score_counts(vectors, labels if labelled else np.full(900, -1))
    assert choose_count(scores, 0.02) == categories
    assert min(scores) == (categories // 2 if labelled else 1)


@pytest.mark.parametrize(("rows", "labels"), [(1, 1), (3, 3), (100, 1), (100, 2)])
def test_equal_texts_get_one_category_for_each_label(rows, labels):
    vectors = np.tile(blobs(1)[0], (rows, 1))
    assert list(score_counts(vectors, np.arange(rows) % labels)) == [labels]


def test_near_the_best_score_the_finer_cut_wins():
    scores = {4: 0.3, 5: 0.5, 6: 0.495, 7: 0.4}
    assert (choose_count(scores, 0), choose_count(scores, 0.02)) == (5, 6)


def test_a_resumed_run_keeps_its_estimate(tmp_path):
    settings, run = configured(categories__count="auto"), RunFolder(Location.parse(tmp_path))

    def estimate(categories, stage):
        vectors, labels, _ = blobs(300, categories=categories, noise=0.05)
        shard = shard_of(vectors, labels)
        return with_estimate(settings, torch.tensor(vectors), shard, run, stage).category_count

    assert [estimate(6, "untrained"), estimate(8, "untrained"), estimate(8, "trained")] == [6, 6, 8]
