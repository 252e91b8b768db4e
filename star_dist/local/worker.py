"""One worker in this process, with its neighbour search. A search's trials use it too."""

import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from star_dist import devices
from star_dist.corpus.shard import Spool
from star_dist.errors import WorkerError
from star_dist.neighbors.routing import Call
from star_dist.stages.rank import run_rank
from star_dist.training.task import Post, TrainingTask


def train_here(task: TrainingTask, post: Post, rows: Spool | None = None) -> None:
    """Run the only rank of `task`, on its `rows` if they are already loaded.

    On a GPU the neighbours come from torch, since FAISS may bring another CUDA into the process.
    They do so off Linux too, where it brings another OpenMP runtime.
    """
    device = devices.device(task.placement.gpu)
    start_shard = functools.partial(_start_shard, threads=task.placement.threads)
    has_faiss = device.type == "cpu" and sys.platform == "linux"
    try:
        with _apart_from_caller(device):
            run_rank(task, post, device, start_shard if has_faiss else None, rows)
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise WorkerError(
            f"Training ran out of memory: {(str(error) or repr(error)).splitlines()[0]}\n"
            "Repeat the command to resume. docs/scaling.md lists the settings that lower the need."
        ) from None


@contextmanager
def _apart_from_caller(device: torch.device) -> Iterator[None]:
    """Give torch the state that it has in a new process, and the caller's back afterwards."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with (
            torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            yield
    finally:
        torch.set_default_dtype(dtype)


def _start_shard(kind: type, threads: int) -> Callable[[], Call]:
    shard = kind(threads, gpu=False)

    def call(method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        return [getattr(shard, method)(*own) for own in arguments.values()]

    return lambda: call
