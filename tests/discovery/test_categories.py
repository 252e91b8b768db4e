import numpy as np
import pytest
import torch

from star_dist.categories.catalog import Catalog
from star_dist.discovery import clustering, ward
from star_dist.discovery.clustering import find_centroids
from star_dist.discovery.scores import (
    NO_ROW,
    nearest_rows,
    neighbor_information,
    supervised_scores,
)
from star_dist.sections import CategorySettings
from star_dist.training.sample import gather_sample
from tests.helpers import blobs, shard_of, unit


@pytest.mark.parametrize("start", ["ward", "random"])
def test_k_is_split_by_what_each_label_holds(start):
    vectors, _, fine = blobs(600, noise=0.05)
    labels = np.array([0, 0, 0, 0, 1, 2])[fine]
    labels[::7] = -1
    centroids = find_centroids(vectors, labels, CategorySettings(count=6, start=start), 0)
    assert centroids.parents.tolist() == [0, 0, 0, 0, 1, 2]
    catalog = Catalog.numbered(*centroids[:2], ["a", "b", "c"])
    assert catalog.names == ["a 1", "a 2", "a 3", "a 4", "b 1", "c 1"]
    assert supervised_scores(fine, catalog.assign(vectors)["category"].to_numpy())["acc"] == 100


def test_a_large_k_is_met_exactly_with_few_k_means_runs(monkeypatch):
    runs, k_means = [], clustering.k_means
    monkeypatch.setattr(clustering, "k_means", lambda *a: runs.append(a[1]) or k_means(*a))
    vectors, labels, _ = blobs(900, categories=4)
    settings = CategorySettings(count=301, start="random", restarts=1)
    assert len(find_centroids(vectors, labels, settings, 0).vectors) == 301
    assert 0 < len(runs) < 120


@pytest.mark.parametrize("tree_rows", [4000, 100, 10])
def test_trees_of_a_part_of_the_rows_still_give_k(monkeypatch, tree_rows):
    monkeypatch.setattr(ward, "MOST_ROWS_PER_TREE", tree_rows)
    vectors, labels, _ = blobs(900, categories=4)
    settings = CategorySettings(count=31, restarts=1)
    assert len(find_centroids(vectors, labels, settings, 0).vectors) == 31


def test_merges_of_equal_height_are_cut_apart():
    centroids = find_centroids(np.eye(8), np.zeros(8, int), CategorySettings(count=5), 0)
    assert len(centroids.vectors) == 5


def test_a_flat_centroid_averages_only_its_majority_label():
    vectors, labels, fine = blobs(300, noise=0.05)
    labels[:40] = (labels[:40] + 1) % 3
    centroids = find_centroids(vectors, labels, CategorySettings(count=6, clustering="flat"), 0)
    for category in range(6):
        majority = (fine == category) & (labels == category // 2)
        expected = unit(vectors[majority].mean(axis=0, keepdims=True))[0]
        found = (centroids.vectors @ expected).argmax()
        np.testing.assert_allclose(centroids.vectors[found], expected, atol=1e-6)
        assert centroids.parents[found] == category // 2


@pytest.mark.parametrize("kind", ["per_coarse", "flat"])
def test_copies_of_a_text_are_not_split(kind):
    random = np.random.default_rng(0)
    vectors = np.repeat(blobs(3)[0], 500, axis=0) + 3e-8 * random.normal(size=(1500, 16))
    settings = CategorySettings(count=8, clustering=kind)
    centroids = find_centroids(vectors.astype(np.float32), np.zeros(1500, int), settings, 0)
    assert len(centroids.vectors) == 3


def test_the_sample_for_clustering_misses_no_label():
    vectors, labels, _ = blobs(1000)
    labels[501] = 3
    shard = shard_of(vectors, labels)
    assert 3 not in gather_sample(torch.tensor(vectors), shard, 10).labels
    sample = gather_sample(torch.tensor(vectors), shard, 10, per_label=2)
    assert 3 in sample.labels
    assert len(sample.labels) <= 17


def test_rounding_does_not_choose_between_equal_centroids():
    vector = blobs(1)[0]
    catalog = Catalog(np.vstack([vector, vector * np.float32(1 + 2e-7)]), ["a", "b"], [None, None])
    assert catalog.assign(vector)["name"].to_pylist() == ["a"]


def test_acc_pairs_categories_and_labels_one_to_one():
    scores = supervised_scores(list("aaaabbcc"), np.array([0, 0, 0, 1, 2, 2, 2, 2]))
    assert scores["acc"] == 62.5
    perfect = supervised_scores(list("aabc"), np.array([5, 5, 0, 9]))
    assert perfect == pytest.approx(
        {"acc": 100, "ari": 100, "nmi": 100, "found": 3, "true_categories": 3}
    )


def test_the_label_free_score_falls_when_categories_merge_or_are_random():
    vectors, labels, fine = blobs(600, noise=0.05)
    neighbors = nearest_rows(vectors, labels)
    assert neighbor_information(fine, neighbors, 6) == pytest.approx(1, abs=0.01)
    assert neighbor_information(fine // 2, neighbors, 6) == pytest.approx(0.613, abs=0.01)
    assert neighbor_information(fine * 0, neighbors, 6) == 0
    assert neighbor_information(fine * 0, neighbors, 1) == 0
    assert neighbor_information(np.random.default_rng(9).permutation(fine), neighbors, 6) < 0.05


def test_the_scores_neighbors_share_a_label_however_rare():
    vectors, _, _ = blobs(24)
    labels = np.array([0] * 20 + [1, 1, 1, 2])
    neighbors = nearest_rows(vectors, labels)
    assert (neighbors != NO_ROW).sum(axis=1).tolist() == [10] * 20 + [2, 2, 2, 0]
    assert neighbors[:20].max() < 20
    assert set(neighbors[20]) == {21, 22, NO_ROW}
    assert neighbor_information(labels[-1:], neighbors[-1:], 2) == 0
