"""The approximate index, with its shards in this process."""

from collections import Counter

import numpy as np
import pytest

from star_dist.neighbors import list_shard
from star_dist.neighbors.list_shard import ListShard
from star_dist.neighbors.routing import Routes, recall
from star_dist.queue.approximate import ApproximateSearch, list_centroids
from tests.helpers import blobs

KEYS = blobs(3000, dimension=24, categories=40, noise=0.25)[0].astype(np.float16)
QUERIES, K = KEYS[:400], 30
EXACT = np.argsort(-QUERIES.astype(float) @ KEYS.astype(float).T, axis=1)[:, :K]


class Shards:
    def __init__(self, count):
        self.shards = [ListShard(threads=1, gpu=False) for _ in range(count)]
        self.work = Counter()

    def __call__(self, method, arguments):
        if method == "search":
            for queries, lists, _ in arguments.values():
                self.work.update(lists[lists >= 0].tolist(), visits=len(queries))
        return [getattr(self.shards[n], method)(*own) for n, own in arguments.items()]


def built(count, lists=80):
    shards = Shards(count)
    routes = Routes.plan(list_centroids(KEYS, lists), count)
    routes.file(shards, 1, KEYS[1000:], 1000)
    routes.file(shards, 0, KEYS[:1000], 0)
    shards("build", dict.fromkeys(range(count), (routes.centroids, 2, K)))
    return shards, routes


@pytest.mark.parametrize("count", [3, 100])
def test_more_shards_scan_the_same_lists_and_find_the_same_keys(count):
    (one, whole), (many, spread) = built(1), built(count)
    expected = whole.nearest(one, QUERIES, K, probes=6)
    np.testing.assert_array_equal(spread.nearest(many, QUERIES, K, probes=6), expected)
    assert many.work.pop("visits") <= min(count, 6) * one.work.pop("visits")
    assert many.work == one.work
    assert sum(shard._index.ntotal for shard in many.shards) == len(KEYS)


def test_probing_every_list_is_exact():
    shards, routes = built(3)
    assert recall(routes.nearest(shards, QUERIES, K, probes=80), EXACT) == 1


def test_a_query_whose_lists_are_too_short_still_gets_k_different_keys():
    shards, routes = built(3)
    found = routes.nearest(shards, QUERIES, 500, probes=1)
    assert found.min() >= 0
    assert all(len(set(row)) == 500 for row in found)


def test_a_shard_that_lost_a_part_does_not_build():
    shards, routes = built(2)
    routes.file(shards, 0, KEYS[:1000], 0)
    with pytest.raises(KeyError):
        shards("build", {0: (routes.centroids, 2, K)})


def test_the_search_reaches_its_target_and_reports_its_true_recall():
    reached = []
    for target in (0.6, 0.97):
        search = ApproximateSearch(Shards(1), K, target)
        search.index(KEYS, 0)
        reached.append(recall(search.nearest(QUERIES, K), EXACT))
        assert reached[-1] > target - 0.02
        assert search.recall == pytest.approx(reached[-1], abs=0.04)
    assert reached[0] < 0.9


@pytest.mark.parametrize("keys", [KEYS[:1], KEYS[:7], KEYS[[0] * 200]], ids=len)
def test_tiny_and_identical_queues_are_searched(keys):
    search, k = ApproximateSearch(Shards(1), 5, 0.95), min(5, len(keys))
    search.index(keys, 0)
    assert all(len(set(row) & set(range(len(keys)))) == k for row in search.nearest(keys, k))


def test_faiss_gets_no_more_queries_at_once_than_its_scratch_memory_holds(monkeypatch):
    shards, routes = built(1)
    expected, index, calls = routes.nearest(shards, QUERIES, K, 6), shards.shards[0]._index, []
    search = type(index).search_preassigned

    def watched(self, queries, k, lists, distances):
        calls.append(lists.size * (4 * queries.shape[1] + 12 * k))
        assert distances.shape == lists.shape
        return search(self, queries, k, lists, distances)

    monkeypatch.setattr(type(index), "search_preassigned", watched)
    monkeypatch.setattr(list_shard, "GPU_SCRATCH_BYTES", 100_000)
    np.testing.assert_array_equal(routes.nearest(shards, QUERIES, K, 6), expected)
    assert 50_000 < max(calls) <= 100_000
