"""The ranks' part in an approximate search: they build one index, and measure its recall."""

import math

import numpy as np

from star_dist import collectives
from star_dist.neighbors.routing import SAMPLE_KEYS_PER_LIST, Call, Routes, list_count, recall

RECALL_QUERIES = 128
FEWEST_PROBES = 4


class ApproximateSearch:
    """A `NeighborSearch` over one `ListShard` for each rank, which scans no more than it must.

    Args:
        k: how many keys a search will ask for.
        target: the recall to reach.
    """

    def __init__(self, call: Call, k: int, target: float) -> None:
        self._call = call
        self._k = k
        self._target = target
        self.recall: float | None = None

    def index(self, keys: np.ndarray, start: int) -> None:
        rank, ranks = collectives.rank(), collectives.world_size()
        total = sum(collectives.all_gather_objects(len(keys)))
        k = min(self._k, total)
        lists = list_count(total, k)
        # Slots are shuffled, so the first keys are a random sample.
        sample = collectives.gather_on_rank_0(
            keys[: math.ceil(lists * SAMPLE_KEYS_PER_LIST / ranks)]
        )
        routes = None
        if sample:
            (centroids,) = self._call("centroids", {0: (np.concatenate(sample), lists)})
            routes = Routes.plan(centroids, ranks)
        self._routes: Routes = collectives.broadcast(routes)
        self._routes.file(self._call, rank, keys, start)
        collectives.barrier()
        self._call("build", {rank: (self._routes.centroids, ranks, k)})
        last = collectives.gather_on_rank_0(keys[-math.ceil(2 * RECALL_QUERIES / ranks) :])
        self._probes, self.recall = collectives.broadcast(
            self._calibrate(np.concatenate(last), k) if last else None
        )

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        return self._routes.nearest(self._call, queries, k, self._probes)

    def release(self) -> None:
        self._call("release", {collectives.rank(): ()})

    def _calibrate(self, queries: np.ndarray, k: int) -> tuple[int, float]:
        """The fewest probes that reach the target on half the queries, and the others' recall."""
        lists = len(self._routes.centroids)
        exact = self._routes.nearest(self._call, queries, k, lists)

        def measure(half: slice, probes: int) -> float:
            return recall(self._routes.nearest(self._call, queries[half], k, probes), exact[half])

        probes = FEWEST_PROBES
        while probes < lists and measure(slice(0, None, 2), probes) < self._target:
            probes += probes // 2
        return probes, measure(slice(min(1, len(queries) - 1), None, 2), probes)
