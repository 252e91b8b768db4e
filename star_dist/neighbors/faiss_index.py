"""An exact FAISS index over one shard of the queue."""

import subprocess
import sys
from typing import Any

import numpy as np

from star_dist.neighbors.protocol import Matches

MAX_GPU_NEIGHBORS = 2048
GPU_SCRATCH_BYTES = 256 * 2**20  # FAISS would reserve 1.5 GiB of a GPU that is also training.
GPU_TRIAL = """
import faiss, numpy
keys = numpy.ones((2, 8), "float32")
resources = faiss.StandardGpuResources()
resources.noTempMemory()
faiss.knn_gpu(resources, keys, keys, 1)
"""


def start_faiss(threads: int, gpu: bool) -> Any:
    """Return the first visible GPU's resources, if `gpu` is set and this FAISS build can use it."""
    import faiss

    faiss.omp_set_num_threads(threads)
    if not (gpu and faiss.get_num_gpus() and _searches_on_gpu()):
        return None
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(GPU_SCRATCH_BYTES)
    return resources


def _searches_on_gpu() -> bool:
    """Try a search in another process, since FAISS aborts on a GPU that it has no kernels for."""
    if subprocess.run([sys.executable, "-c", GPU_TRIAL], check=False).returncode == 0:
        return True
    print("FAISS cannot use this GPU, so it finds the neighbours on the CPU.", file=sys.stderr)
    return False


class FaissShard:
    def __init__(self, threads: int, gpu: bool) -> None:
        self._gpu = start_faiss(threads, gpu)

    def index(self, keys: np.ndarray, start: int) -> None:
        import faiss

        self._start = start
        self._index = faiss.IndexFlatIP(keys.shape[1])
        if self._gpu is not None:
            self._index = faiss.index_cpu_to_gpu(self._gpu, 0, self._index)
        self._index.add(keys)

    def search(self, queries: np.ndarray, k: int) -> Matches:
        import faiss

        # Asked for more keys than it has, FAISS pads with id −1, which is another shard's slot.
        k = min(k, self._index.ntotal)
        index = self._index
        if self._gpu is not None and k > MAX_GPU_NEIGHBORS:
            index = faiss.index_gpu_to_cpu(index)
        similarities, positions = index.search(queries, k)
        return Matches(similarities, positions + self._start)

    def release(self) -> None:
        self._index = None
