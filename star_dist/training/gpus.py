"""What a GPU offers to training."""

from typing import NamedTuple

import torch


class Gpu(NamedTuple):
    memory: float
    has_bf16: bool


def describe_gpu() -> Gpu:
    """Describe torch's current GPU."""
    memory = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
    return Gpu(memory, torch.cuda.is_bf16_supported(including_emulation=False))
