"""How many workers to start and what each reserves, from what the cluster has or can add."""

from collections.abc import Sequence
from typing import NamedTuple

import ray
from ray._private.state import state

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

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


def cluster_nodes() -> tuple[list[Nodes], list[Nodes]]:
    """The nodes that are up, and all that the autoscaler may run (none, without one)."""
    running = [
        Nodes(node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0))
        for node in ray.nodes()
        if node["Alive"]
    ]
    config = state.get_cluster_config()
    possible = [
        Nodes(
            group.resources.get("CPU", 0),
            group.resources.get("GPU", 0),
            UNLIMITED_NODES if group.max_count < 0 else group.max_count,
        )
        for group in (config.node_group_configs if config else [])
    ]
    return running, possible


def place(
    runtime: RuntimeSettings, running: Sequence[Nodes], possible: Sequence[Nodes]
) -> Placement:
    """Refuse what can never be scheduled, since Ray would wait for it for ever."""
    has_gpus = any(nodes.gpus >= 1 and nodes.number for nodes in (*running, *possible))
    if runtime.device == "cuda" and not has_gpus:
        raise InputError(
            "runtime.device is cuda, but there is no GPU that torch can use. Set it to auto or cpu."
        )
    gpu = has_gpus and runtime.device != "cpu"
    workers = runtime.workers or max(1, sum(int(n.gpus) * n.number for n in running) * gpu)

    def capacity(cluster: Sequence[Nodes], cpus: float) -> int:
        return sum(
            nodes.number * int(min(nodes.cpus / cpus, nodes.gpus if gpu else workers))
            for nodes in cluster
        )

    choices: Sequence[float] = range(MAX_CPUS["cuda" if gpu else "cpu"], 0, -1)
    if runtime.cpus_per_worker:
        choices = [runtime.cpus_per_worker]
    for cluster in (running, possible):
        for cpus in choices:
            if capacity(cluster, cpus) >= workers:
                return Placement(workers, cpus, gpu)

    most = max(capacity(cluster, choices[-1]) for cluster in (running, possible))
    needs = f"{choices[-1]:g} CPU" + (" and a GPU" if gpu else "")
    raise InputError(
        f"Cannot place {workers} workers: each needs {needs}, so there is room for {most} at most. "
        "Lower --workers or runtime.cpus_per_worker, or use a larger cluster."
    )
