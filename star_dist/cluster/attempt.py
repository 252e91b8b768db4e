"""One Ray Train run, which the caller follows and may end at any moment.

`TorchTrainer.fit` blocks, and on the main thread it takes over Ctrl-C. So it runs on another.
"""

import functools
import os
import tempfile
import time
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any

import ray.train
from ray.train.torch import TorchTrainer

from star_dist.cluster import process_state
from star_dist.cluster.background import in_background
from star_dist.cluster.demand import SECONDS_BETWEEN_LOOKS, unique
from star_dist.cluster.failures import describe
from star_dist.cluster.rendezvous import JoinedByWorkers
from star_dist.cluster.worker import work
from star_dist.training.task import Event, Post, TrainingTask

SECONDS_TO_STOP = 90
START_TIMEOUT = "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"
CONTROLLER_DEFAULTS = {
    START_TIMEOUT: "30",  # There was room a moment ago, so a longer wait means that it was taken.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # It costs a process, for a notice we do not use.
}


@dataclass
class Failure:
    """How an attempt failed."""

    description: str = ""
    nodes: set[str] = field(default_factory=set)  # Its workers had started on these.
    found_no_room: bool = False


def attempt(task: TrainingTask, registry: Any, owner: str, post: Post) -> Failure | None:
    """Train until the workers finish or fail, or until `post` raises. Our own errors are raised."""
    name, failure, started = unique(owner), Failure(), time.monotonic()
    chosen = {key: os.environ.get(key, value) for key, value in CONTROLLER_DEFAULTS.items()}
    ray.get(registry.open.remote(name))
    # The checkpoints are ours, so Ray's own storage holds nothing and need not be shared.
    with (
        tempfile.TemporaryDirectory(prefix="star-dist-") as scratch,
        process_state.variables(chosen),
    ):
        running = in_background(_trainer(task, registry, name, scratch).fit)
        try:
            is_over = False
            while not is_over:
                is_over = bool(futures.wait([running], SECONDS_BETWEEN_LOOKS).done)
                for kind, value in ray.get(registry.collect.remote(name)) or [("tick", None)]:
                    if kind == "refusal":
                        raise value
                    if kind == "crash":  # The first explains those of the other ranks.
                        failure.description = failure.description or value
                    elif kind == "node":
                        failure.nodes.add(value)
                    else:
                        post(Event(kind, value))
        except KeyboardInterrupt:
            post(Event("notice", "Stopping the workers..."))
            raise
        finally:
            ray.get(registry.dismiss.remote(name))
            futures.wait([running], SECONDS_TO_STOP)
    if (error := running.exception()) is None:
        return None
    if not isinstance(error, ray.train.TrainingFailedError | ray.exceptions.RayError):
        raise error
    is_late = time.monotonic() - started > float(chosen[START_TIMEOUT])
    failure.found_no_room = is_late and "Timeout" in describe(error) and not failure.nodes
    failure.description = failure.description or describe(error)
    return failure


def _trainer(task: TrainingTask, registry: Any, name: str, storage: str) -> TorchTrainer:
    placement = task.placement
    return TorchTrainer(
        functools.partial(work, task, registry, name),
        torch_config=JoinedByWorkers(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.gpu,
            resources_per_worker=placement.resources,
        ),
        run_config=ray.train.RunConfig(
            name=name,
            storage_path=storage,
            failure_config=ray.train.FailureConfig(
                max_failures=0, controller_failure_limit=0, max_preemption_failures=0
            ),
        ),
    )
