"""One inverted index, whose lists are spread over shards.

A key is filed in the list of its nearest centroid. A query is sent only to the shards that hold
the few lists nearest to it. So it is compared with the same keys for any number of shards, where
an index on each shard would repeat the work on each.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.cluster import hierarchy

from star_dist.neighbors.list_shard import Filed
from star_dist.neighbors.protocol import Matches

NOTHING = -1
SAMPLE_KEYS_PER_LIST = 32
ROWS_PER_PRODUCT = 4096

Call = Callable[[str, Mapping[int, tuple[Any, ...]]], list[Any]]
"""Runs a method of `ListShard` on some shards, each with its arguments. Gives the answers."""


def list_count(keys: int, k: int) -> int:
    """Return the number of lists: k/2 keys each, unless choosing would cost more than scanning."""
    return max(1, min(2 * keys // k, 4 * math.isqrt(keys), keys // SAMPLE_KEYS_PER_LIST))


@dataclass(frozen=True)
class Routes:
    centroids: np.ndarray  # [lists, D]
    owners: np.ndarray  # Each list's shard
    shards: int

    @classmethod
    def plan(cls, centroids: np.ndarray, shards: int) -> Self:
        """Similar lists share a shard, so most queries visit few shards."""
        if len(centroids) > 1:
            centroids = centroids[hierarchy.leaves_list(hierarchy.linkage(centroids, "average"))]
        return cls(centroids, np.arange(len(centroids)) * shards // len(centroids), shards)

    def file(self, call: Call, sender: int, keys: np.ndarray, start: int) -> None:
        """Send each of the keys, whose slots run from `start`, to its list's shard."""
        blocks = range(0, len(keys), ROWS_PER_PRODUCT)
        lists = np.concatenate([self._lists(keys[a : a + ROWS_PER_PRODUCT], 1) for a in blocks])
        parts = {}
        for shard in range(self.shards):
            rows = np.flatnonzero(self.owners[lists[:, 0]] == shard)
            parts[shard] = (sender, Filed(keys[rows], start + rows, lists[rows, 0]))
        call("receive", parts)

    def nearest(self, call: Call, queries: np.ndarray, k: int, probes: int) -> np.ndarray:
        """Return the slots of the best k keys in each query's nearest `probes` lists, best first.

        A query whose lists hold fewer than k keys looks in more of them.
        """
        probes = min(probes, len(self.centroids))
        lists = self._lists(queries, probes)
        order = np.argsort(lists[:, 0], kind="stable")  # Similar queries find their lists cached.
        owners, asked, requests = self.owners[lists], {}, {}
        for shard in np.unique(owners).tolist():
            rows = asked[shard] = order[(owners[order] == shard).any(axis=1)]
            own = np.where(owners[rows] == shard, lists[rows], NOTHING)
            requests[shard] = (queries[rows], own, k)
        best = Matches(
            np.full((len(queries), k), -np.inf, np.float32), np.full((len(queries), k), NOTHING)
        )
        for rows, matches in zip(asked.values(), call("search", requests), strict=True):
            _merge_into(best, rows, matches)
        short = np.flatnonzero(best.slots[:, -1] == NOTHING)
        if len(short) and probes < len(self.centroids):
            best.slots[short] = self.nearest(call, queries[short], k, 2 * probes)
        return best.slots

    def _lists(self, vectors: np.ndarray, count: int) -> np.ndarray:
        """Return each vector's nearest lists, the nearest first."""
        distances = -(vectors.astype(np.float32, copy=False) @ self.centroids.T)
        if count == 1:
            return distances.argmin(axis=1)[:, None]
        lists = np.argpartition(distances, count - 1, axis=1)[:, :count]
        return np.take_along_axis(lists, np.take_along_axis(distances, lists, 1).argsort(1), 1)


def _merge_into(best: Matches, rows: np.ndarray, new: Matches) -> None:
    is_first = best.slots[rows, 0] == NOTHING
    for kept, part in zip(best, new, strict=True):
        kept[rows[is_first]] = part[is_first]
    improves = ~is_first & (new.similarities[:, 0] > best.similarities[rows, -1])
    rows = rows[improves]
    both = [np.hstack([kept[rows], part[improves]]) for kept, part in zip(best, new, strict=True)]
    order = np.argsort(-both[0], axis=1, kind="stable")[:, : best.slots.shape[1]]
    for kept, joined in zip(best, both, strict=True):
        kept[rows] = np.take_along_axis(joined, order, axis=1)


def recall(found: np.ndarray, exact: np.ndarray) -> float:
    """Return the share of each row of `exact` that is in the same row of `found`."""
    return float(np.mean([np.isin(a, b).mean() for a, b in zip(exact, found, strict=True)]))
