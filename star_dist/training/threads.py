"""The threads that a worker computes with, which decide how its sums are rounded."""

from collections.abc import Iterator
from contextlib import contextmanager

import sklearn.cluster  # noqa: F401 (Only a thread pool that is loaded can be limited.)
import torch
from threadpoolctl import threadpool_limits


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    """Limit torch, scikit-learn and NumPy alike in every engine, and restore them afterwards."""
    before = torch.get_num_threads()
    try:
        # NumPy's threads would spin on the CPUs that torch and FAISS then need.
        with threadpool_limits({"openmp": threads, "blas": 1}):
            torch.set_num_threads(threads)
            yield
    finally:
        torch.set_num_threads(before)
