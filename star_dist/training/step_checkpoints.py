"""Checkpoints from inside an epoch, which also hold every rank's part of the queue.

A step checkpoint is a folder: a file from each rank, and then one of the weights, which marks it
whole. It serves only the number of workers that wrote it. Others start its epoch again.
"""

import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from star_dist import collectives
from star_dist.storage import Location
from star_dist.training.checkpoints import read_tensors, write_tensors

SHARED_FILE = "state.safetensors"
MOST_STEPS_PER_LOOK = 50


class StepCheckpoint(NamedTuple):
    step: int  # How many steps of the run were done
    shared: dict[str, Tensor]
    own: dict[str, Tensor]


class StepCheckpoints:
    """Every rank must make each call."""

    def __init__(self, folder: Location, minutes: float, name: str = "step") -> None:
        self._name = name
        self._folder = folder
        self._seconds = minutes * 60
        self._last_saved = self._last_look = time.monotonic()
        self._steps_per_look = self._steps_to_look = 1

    def is_due(self) -> bool:
        """Say after a step whether it is time for a checkpoint, by rank 0's clock.

        Sharing the clock is a collective, so each look puts off the next for half the time left.
        """
        self._steps_to_look -= 1
        if self._steps_to_look:
            return False
        now = time.monotonic()
        left = self._seconds - (now - self._last_saved)
        steps_left = self._steps_per_look * left / max(now - self._last_look, 1e-6)
        steps = int(max(1, min(steps_left / 2, MOST_STEPS_PER_LOOK)))
        is_due, self._steps_per_look = collectives.broadcast((left <= 0, steps))
        self._last_look, self._steps_to_look = now, self._steps_per_look
        return is_due

    def save(self, step: int, shared: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> None:
        """Write a step checkpoint, and only then drop the older ones. `shared` is rank 0's."""
        folder = self._folder_of(step)
        write_tensors(folder / _own_file(), own)
        collectives.barrier()
        if collectives.rank() == 0:
            write_tensors(folder / SHARED_FILE, shared)
        self.clear(keep=folder.name)

    def clear(self, keep: str = "") -> None:
        """Drop the step checkpoints that a newer checkpoint has made useless."""
        if collectives.rank() == 0:
            for folder in self._folder.children():
                if folder.name.startswith(f"{self._name}-") and folder.name != keep:
                    (folder / SHARED_FILE).delete()
                    folder.delete()
        collectives.barrier()
        self._last_saved = time.monotonic()

    def latest(self, after_step: int) -> StepCheckpoint | None:
        step = collectives.broadcast(self._latest_step() if collectives.rank() == 0 else None)
        if step <= after_step:
            return None
        folder = self._folder_of(step)
        shared, own = (read_tensors(folder / name, folder) for name in (SHARED_FILE, _own_file()))
        return StepCheckpoint(step, shared, own)

    def _latest_step(self) -> int:
        pattern = rf"{self._name}-(\d+)-workers-{collectives.world_size()}"
        whole = (file.parent for file in self._folder.files() if file.name == SHARED_FILE)
        names = (re.fullmatch(pattern, folder.name) for folder in whole)
        return max((int(name[1]) for name in names if name), default=0)

    def _folder_of(self, step: int) -> Location:
        return self._folder / f"{self._name}-{step:09d}-workers-{collectives.world_size()}"


def _own_file() -> str:
    return f"rank-{collectives.rank()}.safetensors"
