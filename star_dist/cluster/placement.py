"""How many workers to start and what each reserves, from what the cluster has or can add."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import ray
from ray._private.state import available_resources_per_node, state

from star_dist.config import RuntimeSettings
from star_dist.errors import InputError

# More threads than this gain a worker little, and would crowd a shared cluster.
MAX_CPUS = {"cpu": 16, "cuda": 4}
UNLIMITED_NODES = 2**20


class Nodes(NamedTuple):
    """Some nodes of one shape."""

    cpus: float
    gpus: float
    number: int = 1


class Placement(NamedTuple):
    workers: int
    cpus: float  # For each worker
    gpu: bool  # One for each worker
    waits: bool = False  # For other jobs to end, or for new nodes

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


class Cluster(NamedTuple):
    free: Sequence[Nodes]  # What no other job holds
    running: Sequence[Nodes]
    possible: Sequence[Nodes] = ()  # All that the autoscaler may run, if there is one


def current_cluster() -> Cluster:
    def shape(resources: Mapping[str, float], number: int = 1) -> Nodes:
        return Nodes(resources.get("CPU", 0), resources.get("GPU", 0), number)

    config = state.get_cluster_config()
    return Cluster(
        free=[shape(resources) for resources in available_resources_per_node().values()],
        running=[shape(node["Resources"]) for node in ray.nodes() if node["Alive"]],
        possible=[
            shape(group.resources, UNLIMITED_NODES if group.max_count < 0 else group.max_count)
            for group in (config.node_group_configs if config else [])
        ],
    )


def place(runtime: RuntimeSettings, cluster: Cluster) -> Placement:
    """Refuse what can never be scheduled, since Ray would wait for it for ever."""
    free, running, possible = cluster
    has_gpus = any(nodes.gpus >= 1 and nodes.number for nodes in (*running, *possible))
    if runtime.device == "cuda" and not has_gpus:
        raise InputError(
            "runtime.device is cuda, but there is no GPU that torch can use. Set it to auto or cpu."
        )
    gpu = has_gpus and runtime.device != "cpu"
    workers = runtime.workers or max(1, sum(int(n.gpus) * n.number for n in free) * gpu)

    def capacity(groups: Sequence[Nodes], cpus: float) -> int:
        return sum(
            nodes.number * int(min(nodes.cpus / cpus, nodes.gpus if gpu else workers))
            for nodes in groups
        )

    choices: Sequence[float] = range(MAX_CPUS["cuda" if gpu else "cpu"], 0, -1)
    if runtime.cpus_per_worker:
        choices = [runtime.cpus_per_worker]
    # On busy nodes ask for the least, since other jobs may never let go of everything.
    attempts = [(free, choices, False), (running, choices[-1:], True), (possible, choices, True)]
    for groups, sizes, waits in attempts:
        for cpus in sizes:
            if capacity(groups, cpus) >= workers:
                return Placement(workers, cpus, gpu, waits)

    most = max(capacity(groups, choices[-1]) for groups in (running, possible))
    needs = f"{choices[-1]:g} CPU" + (" and a GPU" if gpu else "")
    other_fix = "runtime.device=cpu" if gpu else "a smaller runtime.cpus_per_worker, such as 0.5"
    raise InputError(
        f"Cannot place {workers} workers: each needs {needs}, so there is room for {most} at most. "
        f"Lower --workers, or --set {other_fix}."
    )
