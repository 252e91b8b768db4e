"""Some of the inverted lists of one approximate FAISS index. See `routing`."""

from typing import NamedTuple

import numpy as np

from star_dist.neighbors.faiss_index import GPU_SCRATCH_BYTES, MAX_GPU_NEIGHBORS, start_faiss
from star_dist.neighbors.protocol import Matches


class Filed(NamedTuple):
    """Keys on their way to the shard that holds their lists."""

    keys: np.ndarray
    slots: np.ndarray
    lists: np.ndarray


class ListShard:
    """Holds its keys in half precision, on the first visible GPU if `gpu` is set."""

    def __init__(self, threads: int, gpu: bool) -> None:
        self._gpu = start_faiss(threads, gpu)
        self._parts: dict[int, Filed] = {}

    def receive(self, sender: int, part: Filed) -> None:
        self._parts[sender] = part

    def build(self, centroids: np.ndarray, senders: int, k: int) -> None:
        """Index what was received, in the senders' order so that ties always fall the same way.

        Raises KeyError if a part is missing, as after a restart of this process.
        """
        import faiss
        from faiss.contrib.ivf_tools import add_preassigned

        lists, dimension = centroids.shape
        quantizer = faiss.IndexFlatIP(dimension)
        quantizer.add(centroids)
        half, cosine = faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT
        index = faiss.IndexIVFScalarQuantizer(quantizer, dimension, lists, half, cosine, False)
        index.is_trained = True  # Half precision has nothing to learn.
        for sender in range(senders):
            part = self._parts.pop(sender)
            # FAISS takes bare pointers, so the arrays need names that outlive the call.
            keys, slots, own = part.keys.astype(np.float32), part.slots.copy(), part.lists.copy()
            if len(keys):
                add_preassigned(index, keys, own, slots)
        if self._gpu is not None and max(k, lists) <= MAX_GPU_NEIGHBORS:
            index = faiss.index_cpu_to_gpu(self._gpu, 0, index)
        self._index = index

    def search(self, queries: np.ndarray, lists: np.ndarray, k: int) -> Matches:
        """Scan each query's `lists`, passing over −1. Missing matches have the slot −1."""
        self._index.nprobe = probes = lists.shape[1]
        # On a GPU, FAISS holds a residual and k results for every query and probe at once.
        size = max(1, GPU_SCRATCH_BYTES // (probes * (4 * self._index.d + 12 * k)))
        found = Matches(np.empty((len(queries), k), np.float32), np.empty((len(queries), k), int))
        for first in range(0, len(queries), size):
            block = slice(first, first + size)
            # The index ignores the distances to the centroids, but FAISS 1.11 requires them.
            distances = np.zeros(lists[block].shape, np.float32)
            found.similarities[block], found.slots[block] = self._index.search_preassigned(
                queries[block], k, lists[block], distances
            )
        return found

    def release(self) -> None:
        self._index = None
