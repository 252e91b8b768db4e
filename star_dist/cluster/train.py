"""Training that outlives its workers and their nodes, by starting Ray Train again."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ray

from star_dist.cluster import demand
from star_dist.cluster.attempt import attempt
from star_dist.cluster.failures import FailureBudget
from star_dist.cluster.nodes import Inventory, lost_nodes
from star_dist.cluster.placement import shrink
from star_dist.training.placement import Placement
from star_dist.training.task import Event, Post, TrainingTask

SECONDS_TO_SETTLE = 2  # Released resources take this long to show as free.


class _RoomForAll(Exception):
    """Ends an attempt that has too few workers, once the missing ones could join."""


def train(
    task: TrainingTask, registry: Any, owner: str, post: Post, acquired: Collection[str] = ()
) -> None:
    """Train from the run's last checkpoint to the end, or until `post` raises.

    The nodes that were `acquired` for the workers may have been lost in an earlier stage.
    """
    wanted = task.placement
    placement = _after_loss(wanted, post) if lost_nodes(acquired) else wanted
    minutes = math.inf if task.is_trial else task.settings.runtime.wait_minutes
    budget = FailureBudget(task)
    while True:
        # Ray Train's own wait is short, and drops its demand for nodes when it is over.
        with demand.reserved(placement, owner, minutes, post) as nodes:
            post(Event("stage", f"Starting {placement}"))
        current = replace(task, placement=placement)
        try:
            with _asking_for_missing(current, wanted, owner, post) as follow:
                failure = attempt(current, registry, owner, follow)
        except _RoomForAll:
            placement = placement._replace(workers=wanted.workers)
            post(Event("notice", f"There is room for {placement} again."))
            continue
        if failure is None:
            return
        if lost_nodes(failure.nodes or nodes):
            budget.lost_node()
            placement = _after_loss(wanted, post)
        elif not failure.found_no_room:
            budget.crashed(failure.description)
            post(Event("notice", f"Restarting from the last checkpoint. {failure.description}"))


def _after_loss(wanted: Placement, post: Post) -> Placement:
    time.sleep(SECONDS_TO_SETTLE)
    placement = shrink(wanted, Inventory().cluster())
    post(Event("notice", f"A node was lost. Going on with {placement}."))
    return placement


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
        goes_on = event.kind == "epoch" and len(event.value) < task.settings.training.epoch_count
        is_saved = goes_on or event.kind == "pretraining"
        if room and is_saved and ray.util.placement_group_table(room)["state"] == "CREATED":
            raise _RoomForAll

    try:
        yield follow
    finally:
        if room:
            ray.util.remove_placement_group(room)
