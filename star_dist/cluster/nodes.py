"""Asking the nodes of the cluster what they have, and what they can see."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from star_dist import devices
from star_dist.cluster.limits import Nodes, worker_groups
from star_dist.cluster.placement import Cluster
from star_dist.devices import Gpu
from star_dist.run.sharing import require_visible
from star_dist.storage import Location

SECONDS_TO_ANSWER, SECONDS_PER_LOOK = 120, 1
HEAD_RESOURCE = "node:__internal_head__"
# Some releases of Ray hide the GPUs from a task that reserves none.
SEEING_GPUS = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}

T = TypeVar("T")


def listed_nodes() -> dict[str, dict[str, float]]:
    """Return each node's resources. A node that has vanished stays for up to half a minute."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def lost_nodes(nodes: Collection[str]) -> set[str]:
    """Return those of `nodes` that no longer answer."""
    others = set(nodes) - {ray.get_runtime_context().get_node_id()}
    return others - _visit(others, lambda: None).keys()


def require_shared(files: Sequence[Location]) -> None:
    """Refuse files that this process sees and some running node does not."""
    _visit(listed_nodes(), lambda: list(map(require_visible, files)))


class Inventory:
    """What the cluster has and can add. Each node is asked only once."""

    def __init__(self) -> None:
        self._gpus: dict[str, Gpu | None] = {}
        self._taken = {"CPU": math.inf, "GPU": math.inf}

    def gpus(self) -> dict[str, Gpu]:
        """Describe a GPU of each node on which torch can use one.

        Ray also counts Apple's GPUs, and NVIDIA's where torch has no CUDA or too old a driver.
        """
        listed = {node for node, resources in listed_nodes().items() if resources.get("GPU")}
        self._gpus |= _visit(
            listed - self._gpus.keys(), _usable_gpu, max_calls=1, runtime_env=SEEING_GPUS
        )
        return {node: gpu for node in listed if (gpu := self._gpus.get(node))}

    def cluster(self) -> Cluster:
        listed, usable = listed_nodes(), self.gpus()
        running = {
            node: Nodes.of(resources if node in usable else {**resources, "GPU": 0})
            for node, resources in listed.items()
        }
        refused = [node for node in listed if node in self._gpus and node not in usable]
        possible = None
        if self._groups is not None:
            heads = [running[node] for node in listed if HEAD_RESOURCE in listed[node]]
            possible = [*heads, *self._groups] if self._groups else list(running.values())
        return Cluster(
            running=list(running.values()),
            possible=possible,
            free=self._free(listed.values()),
            driver_memory=running[ray.get_runtime_context().get_node_id()].memory,
            unusable_gpus=sum(listed[node].get("GPU", 0) for node in refused),
        )

    def _free(self, nodes: Collection[dict[str, float]]) -> Nodes:
        """Return what other jobs leave, going by the least that they were seen to hold.

        Ray's count lags, so what this command holds or has just let go of would look taken.
        """
        available, free = ray.available_resources(), {}
        for name, taken in self._taken.items():
            total = sum(resources.get(name, 0) for resources in nodes)
            self._taken[name] = max(0, min(taken, total - available.get(name, 0)))
            free[name] = total - self._taken[name]
        return Nodes.of(free)

    @functools.cached_property
    def _groups(self) -> list[Nodes] | None:
        if _runs_the_head():
            return []
        if (groups := worker_groups()) is None:
            heads = {node for node, own in listed_nodes().items() if HEAD_RESOURCE in own}
            elsewhere = heads - {ray.get_runtime_context().get_node_id()}
            groups = next(iter(_visit(elsewhere, worker_groups).values()), None)
        return groups


def _runs_the_head() -> bool:
    """Return whether this process started the cluster, which then has no autoscaler."""
    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name() == "gcs_server":
                return any(own.laddr.port == int(port) for own in child.net_connections())
    return False


def _usable_gpu() -> Gpu | None:
    return devices.describe_gpu() if devices.gpu_count() else None


def _visit(nodes: Collection[str], task: Callable[[], T], **options: Any) -> dict[str, T]:
    """Run `task` on each of `nodes`, and return the answers of the live ones. It may raise."""
    remote = ray.remote(num_cpus=0, **options)(task)
    calls = {
        node: remote.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)
        ).remote()
        for node in nodes
    }
    answers = {}
    for node, call in calls.items():
        # A call to a node that was cut off can stay open after Ray has given that node up.
        for _ in range(SECONDS_TO_ANSWER // SECONDS_PER_LOOK):
            if ray.wait([call], timeout=SECONDS_PER_LOOK)[0] or node not in listed_nodes():
                break
        with suppress(ray.exceptions.RayError):
            try:
                answers[node] = ray.get(call, timeout=SECONDS_PER_LOOK)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
    return answers
