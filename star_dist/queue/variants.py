"""DOWN, DNA and PPNet: three sources of keys and positives for the same loss.

The paper defines STAR-DNA and STAR-PPNet in an appendix that we lack, so those two are our reading.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from sklearn.preprocessing import normalize
from torch import Tensor

from star_dist import collectives
from star_dist.config import Settings
from star_dist.corpus.shard import NO_LABEL, slot_range
from star_dist.discovery.clustering import k_means
from star_dist.errors import InputError
from star_dist.neighbors.protocol import NeighborSearch
from star_dist.queue.exact import NO_SLOT, QueueShard
from star_dist.queue.positives import find_positives, rank_weights
from star_dist.sizes import Sizes

SHARED_DIMENSIONS = 5
ROWS_PER_PRODUCT = 4096


class Rows(NamedTuple):
    """This rank's rows in a round."""

    embeddings: Tensor
    labels: np.ndarray
    epoch: int  # From 0


class Variant(Protocol):
    keys_are_rows: bool
    """If so, a step renews its rows' keys, and a large queue may be sampled."""

    def fill(self, rows: Rows) -> tuple[Tensor, np.ndarray]:
        """Return this rank's keys, and the slots of each row's positives.

        Every rank must call this.
        """

    def weights(self, alpha: float, positives: int) -> Tensor:
        """Return the weight of each place in a row's list of positives."""


def make_variant(settings: Settings, corpus_rows: int, search: NeighborSearch) -> Variant:
    k = Sizes(settings, corpus_rows).neighbors
    variants: dict[str, Variant] = {
        "down": Down(search, k, settings.neighbors.same_coarse),
        "dna": Dna(search, k),
        "ppnet": Ppnet(settings.category_count, settings.clustered_rows, settings.seed),
    }
    return variants[settings.neighbors.method]


@dataclass
class Down:
    """A row and its k nearest neighbours, weighted by rank (An et al. 2024)."""

    search: NeighborSearch
    k: int
    same_coarse: bool
    keys_are_rows = True

    def fill(self, rows: Rows) -> tuple[Tensor, np.ndarray]:
        positives = _neighbors(rows, self.search, self.k)
        if self.same_coarse:
            positives[~_share_label(rows.labels, positives)] = NO_SLOT
        return rows.embeddings, positives

    def weights(self, alpha: float, positives: int) -> Tensor:
        return rank_weights(alpha, positives - 1)


@dataclass
class Dna:
    """The neighbours that have the row's coarse label and list it in turn (An et al. 2023)."""

    search: NeighborSearch
    k: int
    keys_are_rows = True

    def fill(self, rows: Rows) -> tuple[Tensor, np.ndarray]:
        positives = _neighbors(rows, self.search, self.k)
        kept = _share_label(rows.labels, positives) & is_reciprocal(positives)
        if rows.epoch == 0:
            largest = _largest_dimensions(rows.embeddings)
            kept &= _of_all_ranks(largest)[positives] == largest[:, None]
        return rows.embeddings, np.where(kept, positives, NO_SLOT)

    def weights(self, alpha: float, positives: int) -> Tensor:
        return rank_weights(1, positives - 1)


@dataclass
class Ppnet:
    """K prototypes from k-means are the keys, and a row's own is its positive (Ji et al. 2020)."""

    count: int
    sample_rows: int
    seed: int
    keys_are_rows = False

    def fill(self, rows: Rows) -> tuple[Tensor, np.ndarray]:
        rank, ranks = collectives.rank(), collectives.world_size()
        own = rows.embeddings[: math.ceil(self.sample_rows / ranks)]  # Slots are shuffled.
        parts = collectives.gather_on_rank_0(own.float().cpu().numpy())
        found = collectives.broadcast(self._prototypes(np.concatenate(parts)) if parts else None)
        if len(found) < ranks:
            raise InputError(
                f"PPNet's {len(found)} prototypes are too few for {ranks} workers. Lower --workers."
            )
        prototypes = torch.from_numpy(found).to(rows.embeddings.device)
        blocks = rows.embeddings.split(ROWS_PER_PRODUCT)
        nearest = torch.cat([(block.float() @ prototypes.T).argmax(dim=1) for block in blocks])
        slots = slot_range(len(prototypes), rank, ranks)
        return prototypes[slots.start : slots.stop], nearest[:, None].int().cpu().numpy()

    def weights(self, alpha: float, positives: int) -> Tensor:
        return torch.ones(1)

    def _prototypes(self, sample: np.ndarray) -> np.ndarray:
        clusters = k_means(sample, self.count, restarts=1, seed=self.seed).clusters
        return normalize(np.stack([sample[clusters == c].mean(0) for c in np.unique(clusters)]))


def is_reciprocal(positives: np.ndarray) -> np.ndarray:
    """Return whether each positive lists the row too. A row's first positive is its own slot.

    Each pair is sent once, to the rank that owns its second row. No rank sees another's lists.
    """
    ends = np.cumsum(collectives.all_gather_objects(len(positives)))
    own, others = positives[:, :1].astype(np.int64), positives.astype(np.int64)
    backwards = np.sort(others * ends[-1] + own, axis=None)
    parts = np.split(backwards, np.searchsorted(backwards, ends[:-1] * ends[-1]))
    return np.isin(own * ends[-1] + others, np.concatenate(collectives.exchange(parts)))


def _neighbors(rows: Rows, search: NeighborSearch, k: int) -> np.ndarray:
    counts = collectives.all_gather_objects(len(rows.labels))
    queue = QueueShard(rows.embeddings, sum(counts[: collectives.rank()]), math.inf)
    return find_positives(queue, search, min(k, sum(counts) - 1))


def _share_label(labels: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """Return whether each positive has its row's label. A row with no label may have any."""
    own, theirs = labels[:, None], _of_all_ranks(labels)[positives]
    return (own == theirs) | (own == NO_LABEL) | (theirs == NO_LABEL)


def _largest_dimensions(embeddings: Tensor) -> np.ndarray:
    """Return a number for each row that stands for the set of its largest dimensions."""
    largest = embeddings.topk(min(SHARED_DIMENSIONS, embeddings.shape[1])).indices.sort().values
    return largest.cpu().numpy() @ embeddings.shape[1] ** np.arange(largest.shape[1])


def _of_all_ranks(values: np.ndarray) -> np.ndarray:
    """Return a value for each slot of the round."""
    return np.concatenate(collectives.all_gather_objects(values))
