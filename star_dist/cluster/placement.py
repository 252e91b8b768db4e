"""How many workers to start and what each reserves, from what the cluster has or can add."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import ray
from ray._private.state import available_resources_per_node, state

from star_dist.config import RuntimeSettings
from star_dist.errors import InputError, StarDistError

# More threads than this gain a worker little, and would crowd a shared cluster.
MAX_CPUS = {"cpu": 16, "cuda": 4}
UNLIMITED_NODES = 2**20
# The memory allowed for a worker with its FAISS actor, and for the processes that steer a trial
# from the driver's node.
WORKER_BYTES, STEERING_BYTES = 2.5e9, 1e9


class Nodes(NamedTuple):
    """Some nodes of one shape."""

    cpus: float
    gpus: float
    number: int = 1
    memory: float = math.inf
    store: float = 0  # The memory set aside for Ray's objects, which training leaves nearly empty


class Placement(NamedTuple):
    workers: int
    cpus: float  # For each worker
    gpu: bool  # One for each worker
    waits: bool = False  # For other jobs to end, or for new nodes

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": 1} if self.gpu else {"CPU": self.cpus}

    def fits(self, groups: Sequence[Nodes]) -> bool:
        return _capacity(groups, self.cpus, self.gpu) >= self.workers


class Cluster(NamedTuple):
    free: Sequence[Nodes]  # What no other job holds
    running: Sequence[Nodes]
    possible: Sequence[Nodes] = ()  # All that the autoscaler may run, if there is one
    driver_memory: float = math.inf


def current_cluster() -> Cluster:
    def shape(resources: Mapping[str, float], number: int = 1) -> Nodes:
        memory = resources.get("memory", math.inf), resources.get("object_store_memory", 0)
        return Nodes(resources.get("CPU", 0), resources.get("GPU", 0), number, *memory)

    config = state.get_cluster_config()
    alive = {node["NodeID"]: shape(node["Resources"]) for node in ray.nodes() if node["Alive"]}
    return Cluster(
        free=[shape(resources) for resources in available_resources_per_node().values()],
        running=list(alive.values()),
        possible=[
            shape(group.resources, UNLIMITED_NODES if group.max_count < 0 else group.max_count)
            for group in (config.node_group_configs if config else [])
        ],
        driver_memory=alive[ray.get_runtime_context().get_node_id()].memory,
    )


def place(runtime: RuntimeSettings, cluster: Cluster) -> Placement:
    """Refuse what can never be scheduled, since Ray would wait for it for ever."""
    free, running, possible = cluster.free, cluster.running, cluster.possible
    has_gpus = any(nodes.gpus >= 1 and nodes.number for nodes in (*running, *possible))
    if runtime.device == "cuda" and not has_gpus:
        raise InputError(
            "runtime.device is cuda, but there is no GPU that torch can use. Set it to auto or cpu."
        )
    gpu = has_gpus and runtime.device != "cpu"
    workers = runtime.workers or max(1, sum(int(n.gpus) * n.number for n in free) * gpu)
    choices = _cpu_choices(runtime, gpu)
    # On busy nodes ask for the least, since other jobs may never let go of everything.
    attempts = [(free, choices, False), (running, choices[-1:], True), (possible, choices, True)]
    for groups, sizes, waits in attempts:
        for cpus in sizes:
            if _capacity(groups, cpus, gpu) >= workers:
                return Placement(workers, cpus, gpu, waits)

    most = max(_capacity(groups, choices[-1], gpu) for groups in (running, possible))
    needs = f"{choices[-1]:g} CPU" + (" and a GPU" if gpu else "")
    other_fix = "runtime.device=cpu" if gpu else "a smaller runtime.cpus_per_worker, such as 0.5"
    raise InputError(
        f"Cannot place {workers} workers: each needs {needs}, so there is room for {most} at most. "
        f"Lower --workers, or --set {other_fix}."
    )


def place_many(
    runtime: RuntimeSettings, cluster: Cluster, most: int, steering_bytes: float = STEERING_BYTES
) -> tuple[Placement, int]:
    """The placement of a trial or a predictor, and how many, up to `most`, to run at once.

    Many narrow ones use a cluster better than a few wide ones, so CPUs are spread last.
    """
    runtime = runtime.model_copy(update={"workers": runtime.workers or 1})
    alone = place(runtime, cluster)
    choices = _cpu_choices(runtime, alone.gpu)

    def trials(groups: Sequence[Nodes], cpus: float) -> int:
        return _capacity(groups, cpus, alone.gpu, WORKER_BYTES) // alone.workers

    def room(groups: Sequence[Nodes]) -> int:
        return min(most, trials(groups, choices[-1]))

    # What other jobs hold counts too: a search is long, and a trial that waits holds nothing.
    groups = max(cluster.free, cluster.running, cluster.possible, key=room)
    # On a lone machine, the workers and what steers them share one memory.
    is_lone = len(cluster.running) == 1 and not cluster.possible
    steerable = cluster.driver_memory / (steering_bytes + is_lone * alone.workers * WORKER_BYTES)
    count = int(min(room(groups), steerable))
    if count <= 1:
        return alone, 1
    sized_by = cluster.free if groups is cluster.running else groups
    cpus = next((cpus for cpus in choices if trials(sized_by, cpus) >= count), choices[-1])
    return alone._replace(cpus=cpus), count


def worker_memory(
    placement: Placement, runtime: RuntimeSettings, cluster: Cluster
) -> tuple[float, float]:
    """The bytes that a worker has if the workers are spread out, and that it would have alone."""
    if runtime.memory_gb:
        return runtime.memory_gb * 1e9, runtime.memory_gb * 1e9
    groups = cluster.running if placement.fits(cluster.running) else cluster.possible
    usable = [nodes for nodes in groups if _capacity([nodes], placement.cpus, placement.gpu)]
    most = max(nodes.memory + nodes.store for nodes in usable)
    return most / math.ceil(placement.workers / sum(nodes.number for nodes in usable)), most


def widen(trial: Placement, runtime: RuntimeSettings, cluster: Cluster) -> Placement:
    """A worker for each GPU that is free now, if that is more than a trial has."""
    workers = _capacity(cluster.free, _cpu_choices(runtime, gpu=True)[-1], gpu=True)
    if workers <= trial.workers:
        return trial
    return place(runtime.model_copy(update={"workers": workers}), cluster)


def shrink(wanted: Placement, cluster: Cluster) -> Placement:
    """As much of a placement as the cluster has room for, after it has lost a node."""
    choices = [wanted.cpus, *range(math.ceil(wanted.cpus) - 1, 0, -1)]
    for groups, most in (
        (cluster.free, wanted.workers),
        (cluster.running, 1),
        (cluster.possible, 1),
    ):
        if workers := min(most, _capacity(groups, choices[-1], wanted.gpu)):
            cpus = next(c for c in choices if _capacity(groups, c, wanted.gpu) >= workers)
            return Placement(workers, cpus, wanted.gpu, waits=groups is not cluster.free)
    raise StarDistError(
        "No node that could run a worker is left, and the cluster cannot add one. Add a node, "
        "then repeat the command to resume."
    )


def _cpu_choices(runtime: RuntimeSettings, gpu: bool) -> Sequence[float]:
    """What a worker might reserve, from most to least."""
    if runtime.cpus_per_worker:
        return [runtime.cpus_per_worker]
    return range(MAX_CPUS["cuda" if gpu else "cpu"], 0, -1)


def _capacity(groups: Sequence[Nodes], cpus: float, gpu: bool, memory: float = 1) -> int:
    """How many workers the nodes hold."""
    return sum(
        n.number * int(min(n.cpus / cpus, n.gpus if gpu else math.inf, max(1, n.memory / memory)))
        for n in groups
    )
