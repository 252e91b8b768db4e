"""Asking each node of the cluster whether it is there, and what it can see."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from star_dist.errors import InputError
from star_dist.storage import Location

SECONDS_TO_ANSWER = 120


def listed_nodes() -> set[str]:
    """Ray keeps a node that has vanished on this list for up to half a minute."""
    return {node["NodeID"] for node in ray.nodes() if node["Alive"]}


def answering_nodes() -> set[str]:
    return _visit(lambda: None)


def require_shared(files: Sequence[Location]) -> None:
    """Refuse files that this process sees and some running node does not."""

    def look() -> None:
        for file in files:
            require_visible(file)

    _visit(look)


def require_visible(file: Location) -> None:
    """For a process on any node, including one that joined after the start."""
    try:
        is_visible = file.is_file()
    except OSError as error:
        raise InputError(f"The node {socket.gethostname()} cannot read {file}: {error}") from None
    if not is_visible:
        raise InputError(
            f"The node {socket.gethostname()} does not see the files in {file.parent}, so that "
            "folder is not shared. On several nodes, DATA and --out must be URIs such as "
            "s3://bucket/run, or paths on a file system that every node mounts."
        )


def _visit(task: Callable[[], None]) -> set[str]:
    """Run `task` on every other node, and return the live nodes. Its errors are raised."""
    alive = {ray.get_runtime_context().get_node_id()}
    calls = {
        node: ray.remote(task)
        .options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))
        .remote()
        for node in listed_nodes() - alive
    }
    for node, call in calls.items():
        with suppress(ray.exceptions.RayError):
            try:
                ray.get(call, timeout=SECONDS_TO_ANSWER)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            alive.add(node)
    return alive
