"""From a batch's row numbers to its tensors on the device."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from star_dist.corpus.shard import Shard
from star_dist.encoders.base import take_inputs, to_device
from star_dist.training.batches import Batch
from star_dist.training.objective import Step


def load_step(
    shard: Shard, batch: Batch, queued: np.ndarray, positives: np.ndarray, device: torch.device
) -> Step:
    """Load a batch. `queued` lists the shard's queued rows, rising, and `positives` follows it."""
    places = np.searchsorted(queued, batch.rows)
    return Step(
        *take_inputs(shard.inputs, shard.lengths, batch.rows, device),
        labels=to_device(shard.labels[batch.rows].astype(np.int64), device),
        positives=to_device(positives[places].astype(np.int64), device),
        rows=to_device(places[: batch.real], device),
        global_real=batch.global_real,
    )


def load_steps(
    shard: Shard,
    batches: Sequence[Batch],
    queued: np.ndarray,
    positives: np.ndarray,
    device: torch.device,
) -> Iterator[Step]:
    """Each step is read, pinned and sent by another thread while the one before it trains."""
    # A new thread starts on GPU 0, where pinning would open a context of its own.
    with ThreadPoolExecutor(1, initializer=_select, initargs=(device,)) as thread:
        ahead = None
        for batch in batches:
            ready, ahead = ahead, thread.submit(load_step, shard, batch, queued, positives, device)
            if ready:
                yield ready.result()
        if ahead:
            yield ahead.result()


def _select(device: torch.device) -> None:
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
