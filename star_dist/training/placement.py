"""How many workers a run has, and what each of them gets."""

from typing import NamedTuple

from star_dist.errors import InputError
from star_dist.sections import RuntimeSettings

# More threads than this gain a worker little, and would crowd a shared cluster.
MAX_CPUS = {"cpu": 16, "cuda": 4}


class Placement(NamedTuple):
    workers: int
    cpus: float  # Each worker has this many.
    gpu: bool  # If this is set, each worker has a GPU.
    reason: str = ""  # Why the workers have this device, as a clause for the user.

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def resources(self) -> dict[str, float]:
        """Return what one worker reserves, under Ray's names."""
        return {"CPU": self.cpus, "GPU": 1} if self.gpu else {"CPU": self.cpus}

    def __str__(self) -> str:
        return f"{self.workers} {'GPU' if self.gpu else 'CPU'} worker{'s' * (self.workers > 1)}"


def choose_device(runtime: RuntimeSettings, has_gpu: bool, where: str) -> tuple[bool, str]:
    """Return whether the workers take GPUs, and why. `has_gpu` tells what is known of `where`."""
    if runtime.device == "cpu":
        return False, "runtime.device is cpu"
    if has_gpu:
        return True, f"{where} has a GPU"
    if runtime.device == "cuda":
        raise InputError(
            f"runtime.device is cuda, but {where} has no GPU that torch can use. "
            "Set it to auto or cpu."
        )
    return False, f"{where} has no GPU that torch can use"
