"""Asking for nodes, waiting for them and keeping them, all through named placement groups.

An autoscaler starts nodes for a pending group, and keeps those that came while it waits for the
rest. Ray removes a job's groups when the job ends, however it ends. A request made with
`request_resources` would outlive a killed job, and replace that of every other job.
"""

import math
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from concurrent import futures
from contextlib import contextmanager
from typing import TypeVar

import ray
from ray.util.placement_group import PlacementGroup

from star_dist.cluster.background import in_background
from star_dist.cluster.limits import GROUPS_VARIABLE, Nodes
from star_dist.cluster.nodes import listed_nodes
from star_dist.cluster.placement import capacity
from star_dist.errors import StarDistError
from star_dist.training.placement import Placement
from star_dist.training.task import Event, Post

SECONDS_BETWEEN_LOOKS = 0.25
SECONDS_UNTIL_NOTICE, SECONDS_BETWEEN_NOTICES = 3, 60
TOKEN_RESERVATION = {"memory": float(2**20)}  # A node on which anything is reserved is not idle.

T = TypeVar("T")


def new_owner() -> str:
    """Return a prefix for the names of everything that one command reserves."""
    return f"star-dist-{uuid.uuid4().hex[:12]}-"


def unique(owner: str) -> str:
    return f"{owner}{uuid.uuid4().hex[:8]}"


class Wait:
    """One wait for workers, which tells the user what is missing, and which has a time limit.

    A wait with no limit is silent, because it is part of a search's own wait.
    """

    def __init__(self, placement: Placement, minutes: float, post: Post) -> None:
        self._placement = placement
        self._minutes = minutes
        self._post = post
        self._started = time.monotonic()
        self._next_notice = self._started + SECONDS_UNTIL_NOTICE

    def tick(self) -> None:
        """Call this often. It raises once the time is up."""
        self._post(Event("waiting"))
        left = self._minutes * 60 - (time.monotonic() - self._started)
        if left < 0:
            raise StarDistError(
                f"Gave up after {self._minutes:g} minutes of waiting for {self._missing()} Check "
                "the autoscaler's log and your quota, lower --workers, or raise "
                "runtime.wait_minutes. Then repeat the command to go on. To have such a request "
                f"refused at once, state the cluster's limits in {GROUPS_VARIABLE}."
            )
        if time.monotonic() > self._next_notice and math.isfinite(left):
            self._next_notice = time.monotonic() + SECONDS_BETWEEN_NOTICES
            limit = f"Giving up in {left / 60:.3g} minutes (runtime.wait_minutes)."
            self._post(Event("notice", f"Waiting for {self._missing()} {limit}"))

    def _missing(self) -> str:
        workers, cpus, _, _ = self._placement
        room = _room(self._placement)
        cause = f"have room for {room}" if room < workers else "are busy"
        return f"{self._placement} with {cpus:g} CPU each. The running nodes {cause}."


class NodeWatch:
    """Follows work that Ray Data repeats on other nodes, and for which it would wait for ever."""

    def __init__(self, placement: Placement, minutes: float, post: Post) -> None:
        self._new_wait = lambda: Wait(placement, minutes, post)
        self._placement, self._post = placement, post
        self._nodes = listed_nodes().keys()

    def during(self, call: Callable[[], T]) -> T:
        """Return the result of `call`. Tell of lost nodes meanwhile, and limit the wait for one."""
        running, wait = in_background(call), None
        while not futures.wait([running], SECONDS_UNTIL_NOTICE).done:
            before, self._nodes = self._nodes, listed_nodes().keys()
            if before - self._nodes:
                self._post(Event("notice", "A node was lost. Its texts go to the others."))
            wait = None if _room(self._placement) else wait or self._new_wait()
            wait.tick() if wait else self._post(Event("waiting"))
        return running.result()


def _room(placement: Placement) -> int:
    """Return how many such workers the running nodes hold, if they are not busy."""
    running = [Nodes.of(own) for own in listed_nodes().values()]
    return capacity(running, placement.cpus, placement.gpu)


def request(placement: Placement, owner: str) -> PlacementGroup:
    """Ask for room for the workers, without waiting for it."""
    return ray.util.placement_group([placement.resources] * placement.workers, name=unique(owner))


@contextmanager
def reserved(placement: Placement, owner: str, minutes: float, post: Post) -> Iterator[set[str]]:
    """Wait for room for all the workers, and give their nodes. The room is freed afterwards."""
    group, wait = request(placement, owner), Wait(placement, minutes, post)
    try:
        while not group.wait(SECONDS_BETWEEN_LOOKS):
            wait.tick()
        yield set(ray.util.placement_group_table(group)["bundles_to_node_id"].values())
    finally:
        ray.util.remove_placement_group(group)


def is_any_pending() -> bool:
    """Return whether some placement group is waiting for room."""
    states = (group["state"] for group in ray.util.placement_group_table().values())
    return not {"PENDING", "RESCHEDULING"}.isdisjoint(states)


def keep(nodes: Collection[str], owner: str) -> None:
    """Keep the autoscaler from ending idle `nodes`, while leaving their CPUs and GPUs free."""
    for node in nodes:
        here = [{"ray.io/node-id": node}]
        ray.util.placement_group(
            [TOKEN_RESERVATION], name=unique(owner), bundle_label_selector=here
        )


def release(owner: str) -> None:
    """Remove the groups whose names start with `owner`. Any process may do it."""
    for group in ray.util.placement_group_table().values():
        if group["name"].startswith(owner) and group["state"] != "REMOVED":
            key = ray.PlacementGroupID.from_hex(group["placement_group_id"])
            ray.util.remove_placement_group(PlacementGroup(key))
