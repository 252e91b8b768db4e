"""All communication between ranks. Without a process group there is one rank."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch import distributed as dist

T = TypeVar("T")
Item = TypeVar("Item")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def stop_gloo_preempting() -> None:
    """On Linux, make gloo's threads wait for a free core when they wake.

    Its socket thread would preempt the thread that holds its lock, and then spin on that lock. With
    every core busy, that costs a millisecond or more in each collective.
    """
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # A thread may have ended, or a sandbox may refuse.
            if b"gloo" in name.read_bytes():
                os.sched_setscheduler(int(name.parent.name), os.SCHED_BATCH, os.sched_param(0))


class _AllGather(torch.autograd.Function):
    """`dist.all_gather` drops the gradient that other ranks hold for this rank's tensor."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        gathered = tensor.new_empty((world_size(), *tensor.shape))
        dist.all_gather(list(gathered.unbind()), tensor.contiguous())
        return gathered

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        # This is a reduce-scatter in a fixed order. gloo's own is a whole all-reduce.
        received = torch.empty_like(gradient := gradient.contiguous())
        dist.all_to_all_single(received, gradient)
        return received.sum(dim=0)


def all_gather(tensor: Tensor) -> Tensor:
    """Stack every rank's tensor on a new axis 0. The backward pass sums over ranks."""
    return _AllGather.apply(tensor) if world_size() > 1 else tensor[None]


def concatenated_over_ranks(*tensors: Tensor) -> Sequence[Tensor]:
    """Return every rank's rows of each matrix, with no gradient. They travel in one message."""
    if world_size() == 1:
        return tensors
    own = [tensor.detach().contiguous().view(torch.uint8) for tensor in tensors]
    parts = all_gather(torch.cat(own, dim=1)).flatten(0, 1).split([t.shape[1] for t in own], dim=1)
    copies = (part.clone(memory_format=torch.contiguous_format) for part in parts)
    return [copy.view(tensor.dtype) for copy, tensor in zip(copies, tensors, strict=True)]


def sum_over_ranks(tensor: Tensor) -> Tensor:
    """Return the sum of every rank's tensor, with no gradient."""
    total = tensor.detach().clone(memory_format=torch.contiguous_format)
    if world_size() > 1:
        dist.all_reduce(total)
    return total


def sum_arrays(array: np.ndarray) -> np.ndarray:
    """Return the sum of every rank's array. It travels through the GPU where NCCL needs that."""
    is_nccl = world_size() > 1 and "nccl" in dist.get_backend() and torch.cuda.is_initialized()
    return sum_over_ranks(torch.from_numpy(array).to("cuda" if is_nccl else "cpu")).cpu().numpy()


def data_parallel(module: nn.Module) -> nn.Module:
    """Return the module with rank 0's weights, and with gradients that are summed over ranks."""
    if world_size() == 1:
        return module
    # Told to look for unused weights, DDP keeps its first buckets. So the first step after a resume
    # adds the gradients in the same order as any other.
    shared = nn.parallel.DistributedDataParallel(
        module, broadcast_buffers=False, find_unused_parameters=True, gradient_as_bucket_view=True
    )
    shared.register_comm_hook(None, _sum_bucket)
    return shared


def _sum_bucket(_: None, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    summing = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
    return summing.then(lambda summed: summed.value()[0])


def all_gather_objects(value: T) -> list[T]:
    """Return every rank's value, on every rank."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def gather_on_rank_0(value: T) -> list[T]:
    """Return every rank's value on rank 0, and an empty list elsewhere."""
    if world_size() == 1:
        return [value]
    values = [None] * world_size() if rank() == 0 else None
    dist.gather_object(value, values, dst=0)
    return cast(list[T], values or [])


def exchange(parts: list[T]) -> list[T]:
    """Send `parts[r]` to rank r. Return what each rank sent to this one."""
    if world_size() == 1:
        return parts
    received: list[Any] = []
    for sender in range(world_size()):
        box = [None]
        dist.scatter_object_list(box, parts if sender == rank() else None, src=sender)
        received += box
    return received


def broadcast(value: T | None) -> T:
    """Return rank 0's value, on every rank."""
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box, src=0)
    return cast(T, box[0])


def shared_map(work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """Return `work` of each item on every rank. All pass the same items, and each does a share."""
    ranks = world_size()
    shares = all_gather_objects([work(item) for item in items[rank() :: ranks]])
    return [shares[number % ranks][number // ranks] for number in range(len(items))]


def barrier() -> None:
    if world_size() > 1:
        dist.barrier()
