"""The ranks' part in an approximate search: they build one index, and measure its recall."""

import math

import numpy as np
import torch
from torch.nn import functional as F

from star_dist import collectives
from star_dist.neighbors.routing import (
    ROWS_PER_PRODUCT,
    SAMPLE_KEYS_PER_LIST,
    Call,
    Routes,
    list_count,
    recall,
)

RECALL_QUERIES = 128
FEWEST_PROBES = 4
K_MEANS_ITERATIONS = 5


def list_centroids(sample: np.ndarray, lists: int) -> np.ndarray:
    """Return the centroids of an index's lists, by spherical k-means over every rank's `sample`.

    The samples are in random order, and stay where they are. Every rank must call this.
    """
    keys = torch.from_numpy(sample).float()
    own_share = math.ceil(lists / collectives.world_size())
    starts = collectives.all_gather_objects(keys[:own_share].numpy())
    centroids = torch.from_numpy(np.concatenate(starts)[:lists])
    for _ in range(K_MEANS_ITERATIONS):
        blocks = keys.split(ROWS_PER_PRODUCT)
        nearest = torch.cat([(block @ centroids.T).max(dim=1).indices for block in blocks])
        own = torch.zeros_like(centroids).index_add_(0, nearest, keys)
        sums = torch.from_numpy(collectives.sum_arrays(own.numpy()))
        centroids = torch.where(sums.any(dim=1, keepdim=True), F.normalize(sums), centroids)
    return centroids.numpy()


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
        centroids = list_centroids(keys[: math.ceil(lists * SAMPLE_KEYS_PER_LIST / ranks)], lists)
        self._routes = collectives.broadcast(Routes.plan(centroids, ranks) if rank == 0 else None)
        self._routes.file(self._call, rank, keys, start)
        collectives.barrier()  # A shard is built once it has every rank's keys.
        self._call("build", {rank: (self._routes.centroids, ranks, k)})
        collectives.barrier()
        self._probes, self.recall = self._calibrate(
            keys[-2 * math.ceil(RECALL_QUERIES / ranks) :], k
        )

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        return self._routes.nearest(self._call, queries, k, self._probes)

    def release(self) -> None:
        self._call("release", {collectives.rank(): ()})

    def _calibrate(self, queries: np.ndarray, k: int) -> tuple[int, float]:
        """Return the fewest probes that reach the target, and their recall on other queries.

        Each rank brings its own queries, half for each purpose.
        """
        lists = len(self._routes.centroids)
        exact = self._routes.nearest(self._call, queries, k, lists)

        def measure(half: slice, probes: int) -> float:
            found = self._routes.nearest(self._call, queries[half], k, probes)
            return float(np.mean(collectives.all_gather_objects(recall(found, exact[half]))))

        probes = FEWEST_PROBES
        while probes < lists and measure(slice(0, None, 2), probes) < self._target:
            probes += probes // 2
        return probes, measure(slice(min(1, len(queries) - 1), None, 2), probes)
