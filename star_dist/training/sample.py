"""A bounded sample of the corpus's embeddings, brought to rank 0 for clustering."""

from typing import NamedTuple

import numpy as np

from star_dist import collectives
from star_dist.corpus.shard import Shard
from star_dist.training.embeddings import Embeddings, on_host


class Sample(NamedTuple):
    embeddings: np.ndarray
    labels: np.ndarray


def gather_sample(
    embeddings: Embeddings, shard: Shard, size: int, per_label: int = 0
) -> Sample | None:
    """About `size` rows on rank 0, and None elsewhere. Every rank must call this.

    Slots are already shuffled, so evenly spaced ones are a random sample, and the same one for any
    number of ranks. Each rank adds up to `per_label` rows of every label, so that none is missed.
    """
    rows = np.flatnonzero(is_sampled(shard, size, per_label))
    parts = collectives.gather_on_rank_0((on_host(embeddings, shard, rows), shard.labels[rows]))
    return Sample(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def is_sampled(shard: Shard, size: int, per_label: int) -> np.ndarray:
    """Return which of this rank's slots are in the sample."""
    slots = np.arange(shard.slots.start, shard.slots.stop)
    chosen = slots * min(size, shard.corpus_rows) % shard.corpus_rows < size
    for label in np.unique(shard.labels) if per_label else ():
        chosen[np.flatnonzero(shard.labels == label)[:per_label]] = True
    return chosen
