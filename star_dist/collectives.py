"""All communication between ranks, apart from DDP's. Without a process group there is one rank."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch import distributed as dist

T = TypeVar("T")
Item = TypeVar("Item")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


class _AllGather(torch.autograd.Function):
    """`dist.all_gather` drops the gradient that other ranks hold for this rank's tensor."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        gathered = tensor.new_empty((world_size(), *tensor.shape))
        dist.all_gather(list(gathered.unbind()), tensor.contiguous())
        return gathered

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return sum_over_ranks(gradient)[rank()]


def all_gather(tensor: Tensor) -> Tensor:
    """Every rank's tensor, stacked on a new axis 0. The backward pass sums over ranks."""
    return _AllGather.apply(tensor) if world_size() > 1 else tensor[None]


def sum_over_ranks(tensor: Tensor) -> Tensor:
    """The sum of every rank's tensor, with no gradient."""
    total = tensor.detach().clone(memory_format=torch.contiguous_format)
    if world_size() > 1:
        dist.all_reduce(total)
    return total


def all_gather_objects(value: T) -> list[T]:
    """Every rank's value, on every rank."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def gather_on_rank_0(value: T) -> list[T]:
    """Every rank's value on rank 0, and an empty list elsewhere."""
    if world_size() == 1:
        return [value]
    values = [None] * world_size() if rank() == 0 else None
    dist.gather_object(value, values, dst=0)
    return cast(list[T], values or [])


def exchange(parts: list[T]) -> list[T]:
    """Send `parts[r]` to rank r. Returns what each rank sent to this one."""
    if world_size() == 1:
        return parts
    received: list[Any] = []
    for sender in range(world_size()):
        box = [None]
        dist.scatter_object_list(box, parts if sender == rank() else None, src=sender)
        received += box
    return received


def broadcast(value: T | None) -> T:
    """Rank 0's value, on every rank."""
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
