"""What each Ray Train worker runs. Its imports are late, so that the driver does not pay them."""

import functools
import os
from typing import Any

import ray

from star_dist import devices
from star_dist.allocator import tune_memory_management
from star_dist.cluster.failures import describe
from star_dist.cluster.rendezvous import process_group
from star_dist.errors import StarDistError
from star_dist.training.task import Event, Post, TrainingTask


def work(task: TrainingTask, registry: Any, name: str) -> None:
    """Run one rank. Its errors go to the registry as values, since Ray Train would wrap them."""
    group, node = ray.util.get_current_placement_group(), ray.get_runtime_context().get_node_id()
    if not ray.get(registry.enrol.remote(name, group, node)):
        raise StarDistError("The command has stopped this run.")
    posted: list[ray.ObjectRef] = []

    def post(event: Event) -> None:
        posted[:] = [registry.post.remote(name, *event)]

    def give_up(cause: str) -> None:
        ray.get(registry.post.remote(name, "crash", cause))
        os._exit(1)  # The main thread is inside a collective, which nothing can interrupt.

    tune_memory_management()
    try:
        with process_group(task.placement.gpu, give_up):
            _run(task, post)
    except StarDistError as error:
        posted[:] = [registry.post.remote(name, "refusal", error)]
        raise
    except Exception as error:
        posted[:] = [registry.post.remote(name, "crash", describe(error))]
        raise
    finally:
        ray.get(posted)


def _run(task: TrainingTask, post: Post) -> None:
    import ray.train.torch
    import torch

    from star_dist.cluster.faiss_service import start_shard
    from star_dist.local.worker import train_here
    from star_dist.stages.rank import run_rank

    gpu = task.placement.gpu
    require_usable(gpu)
    device = ray.train.torch.get_device() if gpu else torch.device("cpu")
    if gpu:
        torch.cuda.set_device(device)
    elif task.placement.workers == 1:  # Nobody shares its index, so an actor would only cost time.
        return train_here(task, post)
    start = functools.partial(start_shard, threads=task.placement.threads, gpu=device.index)
    run_rank(task, post, device, start)


def require_usable(gpu: bool) -> None:
    """Refuse to work on a node that joined late, and whose torch cannot use its GPU."""
    if gpu and not devices.gpu_count():
        raise StarDistError(
            "A node has a GPU that its torch cannot use. Install a build of torch that suits its "
            "driver, or train without GPUs with --set runtime.device=cpu."
        )
