"""The FAISS service: an actor beside each training worker, holding a shard of the index.

The actors import this module, so it must not import torch.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from star_dist.neighbors.faiss_index import FaissShard
from star_dist.neighbors.protocol import merge_matches
from star_dist.neighbors.routing import Call

RETRIES = 2


def start_shard(name: str, threads: int, gpu: int | None, kind: type = FaissShard) -> Any:
    """Start an actor on this node, which ends when this process does.

    It reserves nothing. It works only while its worker waits for it, so it borrows that worker's
    CPUs, and its GPU if `gpu` gives one by its index in this process.

    If it dies, Ray starts it again, and the next round fills its index. Only a death during a
    search fails the workers, which then restart from the last checkpoint.
    """
    environment = {"OMP_NUM_THREADS": str(threads)}
    if gpu is not None:
        environment["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"] = "1"
        environment["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[gpu]
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor = ray.remote(kind).options(
        name=name,
        num_cpus=0,
        scheduling_strategy=here,
        runtime_env={"env_vars": environment},
        max_restarts=-1,
        max_task_retries=RETRIES,
    )
    return actor.remote(threads, gpu is not None)


def caller(names: Sequence[str]) -> Call:
    """Reaches the `ListShard` actors of these names."""
    shards = [ray.get_actor(name) for name in names]

    def call(method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        return ray.get([getattr(shards[n], method).remote(*own) for n, own in arguments.items()])

    return call


class FaissSearch:
    """An exact `NeighborSearch`, which asks every `FaissShard` actor and merges their answers."""

    recall: float | None = None

    def __init__(self, own: Any, names: Sequence[str]) -> None:
        self._own = own
        self._shards = [ray.get_actor(name) for name in names]

    def index(self, keys: np.ndarray, start: int) -> None:
        ray.get(self._own.index.remote(keys, start))

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        shared = ray.put(queries)
        return merge_matches(ray.get([shard.search.remote(shared, k) for shard in self._shards]), k)

    def release(self) -> None:
        ray.get(self._own.release.remote())
