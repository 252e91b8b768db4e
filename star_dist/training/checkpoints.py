"""Checkpoints: one safetensors file for each finished epoch, the same for any number of workers."""

import json
import re
from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

from star_dist.errors import InputError
from star_dist.storage import PARTIAL_SUFFIX, Location
from star_dist.training.history import Metrics

FORMAT_VERSION = 1


class Checkpoints:
    def __init__(self, folder: Location, keep: int = 1, name: str = "epoch") -> None:
        self.folder = folder
        self.keep = keep
        self.name = name

    def epochs(self) -> list[int]:
        """Return the epochs, counted from 1, that have a whole checkpoint."""
        pattern = rf"{self.name}-(\d+)\.safetensors"
        names = (re.fullmatch(pattern, file.name) for file in self.folder.files())
        return sorted(int(name[1]) for name in names if name)

    def save(self, epoch: int, state: Mapping[str, Tensor], protect: int | None = None) -> None:
        """Write a checkpoint, and only then drop the older ones, bar that of epoch `protect`."""
        write_tensors(self._file(epoch), state)
        for old in self.epochs()[: -self.keep]:
            if old != protect:
                self._file(old).delete()
        for file in self.folder.files():
            if file.name.endswith(PARTIAL_SUFFIX):  # Left by a worker that was killed.
                file.delete()

    def load(self, epoch: int) -> dict[str, Tensor]:
        return read_tensors(self._file(epoch), self._file(epoch))

    def _file(self, epoch: int) -> Location:
        return self.folder / f"{self.name}-{epoch:04d}.safetensors"


def as_tensor(history: list[Metrics]) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(history).encode()), dtype=torch.uint8)


def as_history(tensor: Tensor) -> list[Metrics]:
    return json.loads(tensor.numpy().tobytes())


def write_tensors(file: Location, state: Mapping[str, Tensor]) -> None:
    tensors = {**state, "format_version": torch.tensor(FORMAT_VERSION)}
    file.write_bytes(safetensors.torch.save(tensors))


def read_tensors(file: Location, checkpoint: Location) -> dict[str, Tensor]:
    """Read a file that is a `checkpoint`, or is part of one."""
    try:
        state = safetensors.torch.load(file.read_bytes())
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise InputError(
            f"The checkpoint {checkpoint} is damaged ({error}). Delete it to resume without it."
        ) from None
    if int(state.pop("format_version")) > FORMAT_VERSION:
        raise InputError(f"{file} comes from a newer star-dist. Upgrade to resume it.")
    return state
