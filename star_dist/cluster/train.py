"""Training that outlives its workers and their nodes, by starting Ray Train again."""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import ray.train
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

from star_dist.cluster.attempt import attempt
from star_dist.cluster.failures import describe, plain_error, root_cause
from star_dist.cluster.nodes import answering_nodes, listed_nodes
from star_dist.cluster.placement import Placement, current_cluster, shrink
from star_dist.cluster.reservations import release
from star_dist.errors import StarDistError
from star_dist.storage import PARTIAL_SUFFIX
from star_dist.training.task import Event, TrainingTask

SECONDS_TO_SETTLE = 2  # For released resources to show as free.


def train(task: TrainingTask, owner: str) -> Generator[Event, None, None]:
    """Train from the run's last checkpoint to the end. Closing the generator stops the workers."""
    wanted = placement = task.placement
    failures, saved = 0, _saved(task)
    while True:
        nodes = listed_nodes()
        yield Event("stage", f"Starting {_workers(placement)}")
        try:
            if (yield from _until_reinforced(replace(task, placement=placement), wanted, owner)):
                return
            placement = placement._replace(workers=wanted.workers)
            yield Event("notice", f"There is room for {_workers(placement)} again.")
        except (ray.exceptions.RayError, ray.train.TrainingFailedError) as error:
            cause = root_cause(error)
            if isinstance(cause, StarDistError):  # Ours would only happen again.
                raise cause from None
            if nodes - answering_nodes():
                time.sleep(SECONDS_TO_SETTLE)
                placement = shrink(wanted, current_cluster())
                yield Event("notice", f"A node was lost. Going on with {_workers(placement)}.")
            elif isinstance(cause, WorkerGroupStartupTimeoutError):
                cluster = current_cluster()
                is_coming = placement.fits(cluster.running) or placement.fits(cluster.possible)
                if placement != wanted or not is_coming:
                    placement = shrink(wanted, cluster)
                yield Event("notice", f"Still waiting for room for {_workers(placement)}.")
            else:
                before, saved = saved, _saved(task)
                failures = failures + 1 if saved == before else 1
                if failures > task.settings.runtime.max_failures:
                    raise plain_error(error) from None
                yield Event("notice", f"Restarting from the last checkpoint. {describe(error)}")


def _until_reinforced(
    task: TrainingTask, wanted: Placement, owner: str
) -> Generator[Event, None, bool]:
    """Whether training finished. It stops after an epoch if the missing workers could join it."""
    missing, name, room = wanted.workers - task.placement.workers, f"{owner}missing", None
    try:
        with closing(attempt(task, owner)) as events:
            for event in events:
                yield event
                if missing and room is None and event.kind == "step":
                    # This also tells the autoscaler to replace the node.
                    bundles = [task.placement.bundle] * missing
                    room = ray.util.placement_group(bundles, name=name)
                epochs = task.settings.training.epochs
                goes_on = event.kind == "epoch" and len(event.value) < epochs
                if room and (goes_on or event.kind == "pretraining"):
                    is_reserved = ray.util.placement_group_table(room)["state"] == "CREATED"
                    if is_reserved:
                        return False
        return True
    finally:
        if room:
            release(name)


def _saved(task: TrainingTask) -> list[str]:
    return [f.path for f in task.run.checkpoints.files() if not f.name.endswith(PARTIAL_SUFFIX)]


def _workers(placement: Placement) -> str:
    kind = "GPU" if placement.gpu else "CPU"
    return f"{placement.workers} {kind} worker{'s' * (placement.workers > 1)}"
