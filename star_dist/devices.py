"""The GPUs that torch can use in this process. Importing this module does not import torch."""

import gc
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import torch


class Gpu(NamedTuple):
    memory: float
    has_bf16: bool


def gpu_count() -> int:
    """Return how many GPUs there are, or 0 if this build of torch has no kernels for them."""
    import torch

    if not torch.cuda.is_available():
        return 0
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        if "no kernel image" in str(error):  # Any other error shows when the GPU is used.
            return 0
    return torch.cuda.device_count()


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
