"""An exact search, which asks the FAISS index of every shard and merges their answers."""

import numpy as np

from star_dist.neighbors.protocol import merge_matches
from star_dist.neighbors.routing import Call


class ExactSearch:
    """A `NeighborSearch` over `shards` objects of `FaissShard`, of which `own` is this rank's."""

    recall: float | None = None

    def __init__(self, call: Call, own: int, shards: int) -> None:
        self._call = call
        self._own = own
        self._shards = shards

    def index(self, keys: np.ndarray, start: int) -> None:
        self._call("index", {self._own: (keys, start)})

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        asked = dict.fromkeys(range(self._shards), (queries, k))
        return merge_matches(self._call("search", asked), k)

    def release(self) -> None:
        self._call("release", {self._own: ()})
