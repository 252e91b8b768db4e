"""How many workers to start and what each reserves, from what the cluster has or can add."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from star_dist.cluster.limits import Nodes
from star_dist.errors import InputError, StarDistError
from star_dist.sections import RuntimeSettings
from star_dist.training.placement import MAX_CPUS, Placement, choose_device

# This is the memory allowed for a worker with its FAISS actor, and for the processes that steer a
# trial of several workers from the head.
WORKER_BYTES, STEERING_BYTES = 2.5e9, 1e9


class Cluster(NamedTuple):
    running: Sequence[Nodes]
    possible: Sequence[Nodes] | None
    """These are all the nodes that may run at once, or None if the limits cannot be read."""
    free: Nodes
    """This is the sum of what no job holds. Ray does not tell on which nodes it lies."""
    driver_memory: float = math.inf
    unusable_gpus: float = 0

    def free_room(self, cpus: float, gpu: bool) -> int:
        """Return how many such workers could start now."""
        return min(capacity(self.running, cpus, gpu), capacity([self.free], cpus, gpu))

    def is_fragmented(self) -> bool:
        """Return whether the free CPUs may be scattered over the nodes."""
        total = sum(nodes.cpus * nodes.number for nodes in self.running)
        return sum(nodes.cpus > 0 for nodes in self.running) > 1 and self.free.cpus < total


def place(runtime: RuntimeSettings, cluster: Cluster) -> Placement:
    """Choose the workers, and refuse what is known to be impossible."""
    gpu, reason = _choose_device(runtime, cluster)
    choices = _cpu_choices(runtime, gpu)
    least = choices[-1]
    workers = runtime.workers or max(1, cluster.free_room(least, gpu) * gpu)
    for cpus in [least] if cluster.is_fragmented() else choices:
        if cluster.free_room(cpus, gpu) >= workers:
            return Placement(workers, cpus, gpu, reason)
    # Ask for the least on busy nodes, which other jobs may never leave, and on unknown ones.
    if cluster.possible is None or capacity(cluster.running, least, gpu) >= workers:
        return Placement(workers, least, gpu, reason)
    for cpus in choices:
        if capacity(cluster.possible, cpus, gpu) >= workers:
            return Placement(workers, cpus, gpu, reason)

    most = max(capacity(groups, least, gpu) for groups in (cluster.running, cluster.possible))
    needs = f"{least:g} CPU" + (" and a GPU" if gpu else "")
    other_fix = "runtime.device=cpu" if gpu else "a smaller runtime.cpus_per_worker, such as 0.5"
    raise InputError(
        f"Cannot place {workers} workers: each needs {needs}, so there is room for {most} at most. "
        f"Lower --workers, or --set {other_fix}."
    )


def place_copies(
    runtime: RuntimeSettings, cluster: Cluster, most: int, is_asked_for: bool
) -> tuple[Placement, int]:
    """Return the placement of a trial or a predictor, and how many, up to `most`, to run at once.

    Many narrow ones use a cluster better than a few wide ones, so CPUs are spread last. A cluster
    with unknown limits is asked for more nodes only if the user asked for `most`.
    """
    runtime = runtime.model_copy(update={"workers": runtime.workers or 1})
    alone = place(runtime, cluster)
    choices = _cpu_choices(runtime, alone.gpu)

    def copies(groups: Sequence[Nodes], cpus: float = choices[-1]) -> int:
        return min(most, capacity(groups, cpus, alone.gpu, WORKER_BYTES) // alone.workers)

    # What other jobs hold counts too: a search is long, and a trial that waits holds nothing.
    groups = max(cluster.running, cluster.possible or [], key=copies)
    count = most if cluster.possible is None and is_asked_for else copies(groups)
    if alone.workers > 1:
        # On a lone machine, the workers and what steers them share one memory.
        is_lone = len(groups) == 1 and groups[0].number == 1
        each = STEERING_BYTES + is_lone * alone.workers * WORKER_BYTES
        count = int(min(count, cluster.driver_memory / each))
    if count <= 1:
        return alone, 1
    is_busy = cluster.free.cpus < sum(nodes.cpus * nodes.number for nodes in cluster.running)
    cpus = next((c for c in choices if not is_busy and copies(groups, c) >= count), choices[-1])
    return alone._replace(cpus=cpus), count


def worker_memory(placement: Placement, cluster: Cluster) -> tuple[float, float]:
    """Return the bytes that a worker has if the workers are spread out, and if it were alone."""
    shape = placement.cpus, placement.gpu
    is_running = capacity(cluster.running, *shape) >= placement.workers
    groups = cluster.running if is_running else cluster.possible or []
    if not (usable := [nodes for nodes in groups if capacity([nodes], *shape)]):
        return math.inf, math.inf
    most = max(nodes.memory + nodes.store for nodes in usable)
    return most / math.ceil(placement.workers / sum(nodes.number for nodes in usable)), most


def shrink(wanted: Placement, cluster: Cluster) -> Placement:
    """Return as much of a placement as there is room for after a node is lost, or one worker."""
    choices = [wanted.cpus, *range(math.ceil(wanted.cpus) - 1, 0, -1)]
    least, gpu = choices[-1], wanted.gpu
    if workers := min(wanted.workers, cluster.free_room(least, gpu)):
        cpus = next(c for c in choices if cluster.free_room(c, gpu) >= workers)
        return wanted._replace(workers=workers, cpus=least if cluster.is_fragmented() else cpus)
    if capacity(cluster.running, least, gpu):
        return wanted._replace(workers=1, cpus=least)
    if cluster.possible is None or capacity(cluster.possible, wanted.cpus, gpu):
        return wanted._replace(workers=1)
    raise StarDistError(
        "No node that could run a worker is left, and the cluster cannot add one. Add a node, "
        "then repeat the command to resume."
    )


def capacity(groups: Sequence[Nodes], cpus: float, gpu: bool, memory: float = 1) -> int:
    """Return how many workers the nodes hold."""
    return sum(
        n.number * int(min(n.cpus / cpus, n.gpus if gpu else math.inf, max(1, n.memory / memory)))
        for n in groups
    )


def _choose_device(runtime: RuntimeSettings, cluster: Cluster) -> tuple[bool, str]:
    is_running, can_come = (
        any(nodes.gpus >= 1 and nodes.number for nodes in groups)
        for groups in (cluster.running, cluster.possible or [])
    )
    if runtime.device == "cpu" or is_running:
        return choose_device(runtime, is_running, "the cluster")
    if can_come and cluster.unusable_gpus:
        raise InputError(
            "The cluster's nodes have GPUs that their torch cannot use. Install a build of torch "
            "that suits their driver, or train without them with --set runtime.device=cpu."
        )
    if can_come:
        return True, "the cluster can add a GPU"
    if cluster.possible is not None or cluster.unusable_gpus:
        return choose_device(runtime, False, "the cluster")
    if runtime.device == "cuda":
        return True, "runtime.device is cuda"
    return False, (
        "no running node has a GPU, and the cluster's limits cannot be read "
        "(runtime.device=cuda would wait for one)"
    )


def _cpu_choices(runtime: RuntimeSettings, gpu: bool) -> Sequence[float]:
    """Return what a worker might reserve, from most to least."""
    if runtime.cpus_per_worker:
        return [runtime.cpus_per_worker]
    return range(MAX_CPUS["cuda" if gpu else "cpu"], 0, -1)
