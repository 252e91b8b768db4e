"""The `Engine` that runs the stages on a Ray cluster."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import ray

from star_dist.cluster import demand, nodes
from star_dist.cluster.attempt_registry import start_registry
from star_dist.cluster.blocks import RayBlocks
from star_dist.cluster.placement import place, place_copies, worker_memory
from star_dist.cluster.session import session
from star_dist.progress import Progress
from star_dist.sections import RuntimeSettings
from star_dist.stages.engine import Read
from star_dist.storage import Location
from star_dist.training.footprint import Footprint
from star_dist.training.placement import Placement
from star_dist.training.task import Event, Post, TrainingTask


@contextmanager
def ray_engine(
    runtime: RuntimeSettings, progress: Progress, verbose: bool
) -> Iterator["RayEngine"]:
    """Give an engine, and afterwards give up whatever it has asked the cluster for."""
    with session(verbose):
        engine = RayEngine(runtime, progress)
        try:
            yield engine
        finally:
            demand.release(engine.owner)


class RayEngine:
    name: Literal["local", "ray"] = "ray"

    def __init__(self, runtime: RuntimeSettings, progress: Progress) -> None:
        self.runtime = runtime
        self.owner = demand.new_owner()
        self.inventory = nodes.Inventory()
        self._progress = progress
        self._acquired: set[str] = set()

    @functools.cached_property
    def registry(self) -> Any:
        return start_registry()

    def place(self, runtime: RuntimeSettings) -> Placement:
        return place(runtime, self.inventory.cluster())

    def place_copies(
        self, runtime: RuntimeSettings, most: int, is_asked_for: bool
    ) -> tuple[Placement, int]:
        return place_copies(runtime, self.inventory.cluster(), most, is_asked_for)

    def acquire(self, placement: Placement) -> Placement:
        before = nodes.listed_nodes()
        with demand.reserved(placement, self.owner, self.runtime.wait_minutes, self.show) as own:
            demand.keep(own, self._keeper)
        self._acquired = own
        if own <= before.keys():
            return placement
        # New nodes may have more CPUs than were asked for, or GPUs that torch cannot use.
        same = {"workers": placement.workers, "device": "cuda" if placement.gpu else "cpu"}
        adjusted = self.place(self.runtime.model_copy(update=same))
        return placement._replace(cpus=max(placement.cpus, adjusted.cpus))

    def require_shared(self, files: Sequence[Location]) -> None:
        nodes.require_shared(files)

    def require_memory(self, footprint: Footprint, placement: Placement) -> None:
        workers, stated = placement.workers, self.runtime.memory_gb
        if stated:
            return footprint.require_host(workers, placement.gpu, stated * 1e9, stated * 1e9)
        memory = worker_memory(placement, self.inventory.cluster())
        footprint.require_host(workers, placement.gpu, *memory)
        if placement.gpu and (gpus := self.inventory.gpus()):
            footprint.require_device(workers, *max(gpus.values()))

    def read(self, reads: Sequence[Read], feeding: int = 0) -> RayBlocks:
        return RayBlocks.read(reads, self.runtime, self.show, feeding)

    def train(self, task: TrainingTask, post: Post) -> None:
        from star_dist.cluster.train import train

        is_keeping = True

        def follow(event: Event) -> None:
            nonlocal is_keeping
            if is_keeping and event.kind == "step":  # The workers now keep their own nodes.
                demand.release(self._keeper)
                is_keeping = False
            post(event)

        train(task, self.registry, self.owner, follow, self._acquired)

    def dismiss(self, owner: str) -> None:
        """End the workers of a trial, and free what it has reserved."""
        ray.get(self.registry.dismiss.remote(owner))
        demand.release(owner)

    @property
    def _keeper(self) -> str:
        return f"{self.owner}keep-"

    def show(self, event: Event) -> None:
        """Pass on the events of a wait."""
        self._progress.notice(event.value) if event.kind == "notice" else self._progress.tick()
