"""One Ray Train run, which the caller follows and may end at any moment.

`TorchTrainer.fit` blocks, takes over Ctrl-C, and cannot be stopped. A run that is killed leaves its
placement group reserved, unless a helper that needs the dashboard notices. So this starts Ray
Train's controller itself, and gives the placement group a name by which anyone can release it.
"""

import functools
import uuid
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import ray.train
from ray.train.torch import TorchTrainer
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.constants import get_env_vars_to_propagate
from ray.train.v2._internal.execution.controller import TrainController
from ray.train.v2._internal.execution.worker_group import worker_group

from star_dist.cluster.rendezvous import torch_config
from star_dist.cluster.reservations import release
from star_dist.training.task import Event, TrainingTask

SECONDS_BETWEEN_LOOKS = 0.25
SECONDS_TO_ABORT = 3
CONTROLLER_ENVIRONMENT = {
    "RAY_WARN_BLOCKING_GET_INSIDE_ASYNC": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # A process more, for a notice that we do not use.
}


def attempt(task: TrainingTask, owner: str) -> Generator[Event, None, None]:
    """Train until the workers finish or fail, or until this generator is closed.

    Whatever it reserves has a name that starts with `owner`, and is released at the end.
    """
    name, placement = f"{owner}{uuid.uuid4().hex[:8]}", task.placement
    with torch_config(placement.gpu) as backend:
        trainer = _Trainer(
            functools.partial(_work, task, name),
            torch_config=backend,
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.gpu,
                resources_per_worker=placement.bundle,
            ),
            # A new name each time: the checkpoints are ours, so Ray has nothing to resume.
            run_config=ray.train.RunConfig(
                name=name,
                storage_path=task.run.prepared.path,
                storage_filesystem=task.run.prepared.filesystem,
                failure_config=ray.train.FailureConfig(
                    max_failures=0, controller_failure_limit=0, max_preemption_failures=0
                ),
            ),
        )
        trainer.fit()
        try:
            yield from _follow(trainer.controller)
        finally:
            with suppress(ray.exceptions.RayError):
                ray.get(trainer.controller.abort.remote(), timeout=SECONDS_TO_ABORT)
            ray.kill(trainer.controller)
            release(name)


def _follow(controller: Any) -> Iterator[Event]:
    running, finished = controller.run.remote(), False
    while not finished:
        finished = bool(ray.wait([running], timeout=SECONDS_BETWEEN_LOOKS)[0])
        events = controller.collect.remote()
        while not ray.wait([events], timeout=SECONDS_BETWEEN_LOOKS)[0]:  # It is starting workers.
            yield Event("tick")
        yield from ray.get(events) or [Event("tick")]
    ray.get(running)
    if error := ray.get(controller.get_training_failed_error.remote()):
        raise error


def _work(task: TrainingTask, controller_name: str) -> None:
    from star_dist.training.rank import work  # Only the workers pay for this import.

    controller = ray.get_actor(controller_name)
    posted: list[ray.ObjectRef] = []

    def post(event: Event) -> None:
        posted[:] = [controller.post.remote(event)]

    try:
        work(task, post)
    finally:
        ray.get(posted)


class _Controller(TrainController):
    """Also holds the workers' events until the driver collects them."""

    def __init__(self, name: str, **arguments: Any) -> None:
        # The process is this actor's own, so nothing else sees the change.
        worker_group.placement_group = functools.partial(worker_group.placement_group, name=name)
        self._events: list[Event] = []
        super().__init__(**arguments)

    def post(self, event: Event) -> None:
        self._events.append(event)

    def collect(self) -> list[Event]:
        events, self._events = self._events, []
        return events


class _Trainer(TorchTrainer):
    """Its `fit` returns as soon as the controller exists."""

    def _initialize_and_run_controller(self, callbacks: list[Any], **arguments: Any) -> Any:
        name = self.run_config.name
        self.controller = (
            ray.remote(_Controller)
            .options(
                name=name,
                num_cpus=0,
                label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
                runtime_env={"env_vars": {**CONTROLLER_ENVIRONMENT, **get_env_vars_to_propagate()}},
            )
            .remote(
                name,
                callbacks=[
                    c for c in callbacks if not isinstance(c, PlacementGroupCleanerCallback)
                ],
                **arguments,
            )
        )
        return ray.train.Result(metrics=None, checkpoint=None, error=None, path=name)
