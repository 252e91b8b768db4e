"""A bounded sample of the corpus's embeddings, brought to rank 0 for clustering."""

from typing import NamedTuple

import numpy as np

from star_dist import collectives
from star_dist.corpus.shard import Shard
from star_dist.training.embeddings import Embeddings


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
    slots = np.arange(shard.slots.start, shard.slots.stop)
    chosen = slots * min(size, shard.corpus_rows) % shard.corpus_rows < size
    if per_label:
        for label in np.unique(shard.labels):
            chosen[np.flatnonzero(shard.labels == label)[:per_label]] = True
    rows = np.flatnonzero(chosen)
    parts = collectives.gather_on_rank_0((embeddings[rows].cpu().numpy(), shard.labels[rows]))
    return Sample(*map(np.concatenate, zip(*parts, strict=True))) if parts else None
