"""The `Engine` of one worker in this process."""

import itertools
import sys
from collections.abc import Sequence
from typing import Literal

from star_dist import devices
from star_dist.errors import InputError
from star_dist.local import machine
from star_dist.local.blocks import LocalBlocks
from star_dist.progress import Progress
from star_dist.sections import RuntimeSettings
from star_dist.stages.engine import Read
from star_dist.storage import Location
from star_dist.training.footprint import Footprint
from star_dist.training.placement import MAX_CPUS, Placement, choose_device
from star_dist.training.task import Post, TrainingTask


def in_process_group() -> bool:
    """Return whether the calling program has ranks, which the local worker would take for ours."""
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


class LocalEngine:
    name: Literal["local", "ray"] = "local"

    def __init__(self, runtime: RuntimeSettings, progress: Progress) -> None:
        self._runtime = runtime
        self._progress = progress

    def place(self, runtime: RuntimeSettings) -> Placement:
        if (runtime.workers or 1) > 1:
            raise InputError(
                f"runtime.engine=local runs one worker, not {runtime.workers}. Leave out "
                "--workers, or set the engine to auto or ray."
            )
        if in_process_group():
            raise InputError(
                "runtime.engine=local cannot run inside a process group of torch.distributed. "
                "Set the engine to auto or ray."
            )
        gpu, reason = choose_device(runtime, devices.gpu_count() > 0, "this machine")
        most = MAX_CPUS["cuda" if gpu else "cpu"]
        return Placement(1, runtime.cpus_per_worker or min(machine.cpu_count(), most), gpu, reason)

    def place_copies(
        self, runtime: RuntimeSettings, most: int, is_asked_for: bool
    ) -> tuple[Placement, int]:
        return self.place(runtime), 1

    def acquire(self, placement: Placement) -> Placement:
        return placement

    def require_shared(self, files: Sequence[Location]) -> None:
        """The worker is this process, so it sees what this process does."""

    def require_memory(self, footprint: Footprint, placement: Placement) -> None:
        stated = self._runtime.memory_gb
        memory = stated * 1e9 if stated else machine.memory_bytes()
        footprint.require_host(1, placement.gpu, memory, memory)
        if placement.gpu and not stated:
            footprint.require_device(1, *devices.describe_gpu())

    def read(self, reads: Sequence[Read], feeding: int = 0) -> LocalBlocks:
        return LocalBlocks(
            lambda: itertools.chain.from_iterable(read() for read in reads), self._progress.tick
        )

    def train(self, task: TrainingTask, post: Post) -> None:
        from star_dist.local.worker import train_here

        train_here(task, post)
