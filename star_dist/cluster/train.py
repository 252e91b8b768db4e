"""Training that outlives its workers and their nodes, by starting Ray Train again."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ray

from star_dist.cluster import demand
from star_dist.cluster.attempt import attempt
from star_dist.cluster.failures import worker_error
from star_dist.cluster.nodes import Inventory, lost_nodes
from star_dist.cluster.placement import shrink
from star_dist.errors import StarDistError
from star_dist.training.placement import Placement
from star_dist.training.task import Event, Post, TrainingTask

SECONDS_TO_SETTLE = 2  # Released resources take this long to show as free.


class _RoomForAll(Exception):
    """Ends an attempt that has too few workers, once the missing ones could join."""


def train(task: TrainingTask, mailbox: Any, owner: str, post: Post) -> None:
    """Train from the run's last checkpoint to the end, or until `post` raises."""
    runtime, wanted = task.settings.runtime, task.placement
    placement, saved, setbacks = wanted, _checkpoint_files(task), Counter[str]()
    while True:
        # Ray Train's own wait is short, and drops its demand for nodes when it is over.
        with demand.reserved(placement, owner, runtime.wait_minutes, post) as nodes:
            post(Event("stage", f"Starting {placement}"))
        current = replace(task, placement=placement)
        try:
            with _asking_for_missing(current, wanted, owner, post) as follow:
                failure = attempt(current, mailbox, owner, follow)
        except _RoomForAll:
            placement = placement._replace(workers=wanted.workers)
            post(Event("notice", f"There is room for {placement} again."))
            continue
        if failure is None:
            return
        if saved != (saved := _checkpoint_files(task)):
            setbacks.clear()
        if lost_nodes(failure.nodes or nodes):
            setbacks["node"] += 1
            if setbacks["node"] > runtime.max_failures:
                raise nodes_keep_dying(setbacks["node"])
            time.sleep(SECONDS_TO_SETTLE)
            placement = shrink(wanted, Inventory().cluster())
            post(Event("notice", f"A node was lost. Going on with {placement}."))
        elif not failure.found_no_room:
            setbacks["worker"] += 1
            if setbacks["worker"] > runtime.max_failures:
                raise worker_error(failure.description)
            post(Event("notice", f"Restarting from the last checkpoint. {failure.description}"))


def nodes_keep_dying(losses: int) -> StarDistError:
    return StarDistError(
        f"Stopped, because a node was lost {losses} time{'s' * (losses > 1)} with no new "
        "checkpoint in between. The run may be what takes its nodes down, for example by using up "
        "their memory or disk. If they were only reclaimed, lower runtime.checkpoint_minutes or "
        "raise runtime.max_failures. Repeat the command to resume."
    )


@contextmanager
def _asking_for_missing(
    task: TrainingTask, wanted: Placement, owner: str, post: Post
) -> Iterator[Post]:
    """Give a `post` that asks for the missing workers, and raises at a checkpoint if they fit."""
    missing = task.placement._replace(workers=wanted.workers - task.placement.workers)
    room = None

    def follow(event: Event) -> None:
        nonlocal room
        post(event)
        # Asked for any sooner, this room could be the one that the workers are about to take.
        if missing.workers and room is None and event.kind == "step":
            room = demand.request(missing, owner)
        goes_on = event.kind == "epoch" and len(event.value) < task.settings.training.epochs
        is_saved = goes_on or event.kind == "pretraining"
        if room and is_saved and ray.util.placement_group_table(room)["state"] == "CREATED":
            raise _RoomForAll

    try:
        yield follow
    finally:
        if room:
            ray.util.remove_placement_group(room)


def _checkpoint_files(task: TrainingTask) -> list[str]:
    return [f.path for f in task.run.checkpoints.files() if not f.is_partial]
