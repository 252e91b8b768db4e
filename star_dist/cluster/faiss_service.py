"""The FAISS service: an actor beside each training worker, holding a shard of the index.

The actors import only `neighbors`, and so never torch.
"""

import os
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from star_dist import collectives
from star_dist.neighbors.routing import Call

RETRIES = 2


def start_actor(kind: type, threads: int, gpu: int | None, name: str | None = None) -> Any:
    """Start a shard's actor on this node, which ends when this process does.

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


def caller(shards: list[Any]) -> Call:
    def call(method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        return ray.get([getattr(shards[n], method).remote(*own) for n, own in arguments.items()])

    return call


def start_shard(kind: type, threads: int, gpu: int | None) -> Callable[[], Call]:
    """Start this rank's actor. Every rank then calls the result, to reach all the actors."""
    name = f"star-dist-faiss-{uuid.uuid4().hex}"
    actor = start_actor(kind, threads, gpu, name)

    def join() -> Call:
        names = collectives.all_gather_objects(name)
        return caller([actor if other == name else ray.get_actor(other) for other in names])

    return join
