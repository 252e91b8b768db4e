"""The FAISS service: an actor beside each training worker, indexing that worker's keys.

The actors import this module, so it must not import torch.
"""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from star_dist.neighbors.faiss_index import FaissShard
from star_dist.neighbors.search import merge_matches

RETRIES = 2


def start_shard(name: str, threads: int, gpu: int | None) -> Any:
    """Start an actor on this node, which ends when this process does.

    It reserves nothing. It works only while its worker waits for it, so it borrows that worker's
    CPUs, and its GPU if `gpu` gives one by its index in this process.

    If it dies, Ray starts it again, and the next epoch fills its index. Only a death during a
    search fails the workers, which then restart from the checkpoint written just before.
    """
    environment = {"OMP_NUM_THREADS": str(threads)}
    if gpu is not None:
        environment["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"] = "1"
        environment["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[gpu]
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor = ray.remote(FaissShard).options(
        name=name,
        num_cpus=0,
        scheduling_strategy=here,
        runtime_env={"env_vars": environment},
        max_restarts=-1,
        max_task_retries=RETRIES,
    )
    return actor.remote(threads, gpu is not None)


class FaissSearch:
    """A `NeighborSearch` that asks every shard's actor and merges their answers."""

    def __init__(self, own: Any, names: Sequence[str]) -> None:
        self._own = own
        self._shards = [ray.get_actor(name) for name in names]

    def index(self, keys: np.ndarray, start: int) -> None:
        ray.get(self._own.index.remote(keys, start))

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        shared = ray.put(queries)
        return merge_matches(ray.get([shard.search.remote(shared, k) for shard in self._shards]), k)
