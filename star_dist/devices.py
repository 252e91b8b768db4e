"""The GPUs that torch can use in this process. Importing this module does not import torch."""

import gc
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import torch


class Gpu(NamedTuple):
    memory: float
    has_bf16: bool


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def device(gpu: bool) -> "torch.device":
    """Return torch's current GPU, or else the CPU."""
    import torch

    return torch.device("cuda", torch.cuda.current_device()) if gpu else torch.device("cpu")


def describe_gpu() -> Gpu:
    """Describe torch's current GPU."""
    import torch

    memory = torch.cuda.get_device_properties(device(gpu=True)).total_memory
    return Gpu(memory, torch.cuda.is_bf16_supported(including_emulation=False))


def free_gpu_memory() -> None:
    """Give the GPU's memory that nothing uses any more back, for the next trial or process."""
    import torch

    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
