"""What the training loop asks of a neighbour search, and the merging of shards' answers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np


class NeighborSearch(Protocol):
    """One rank's handle on a search over every rank's keys."""

    recall: float | None
    """The share of the true neighbours that the latest index finds, or None if it is exact."""

    def index(self, keys: np.ndarray, start: int) -> None:
        """Replace this rank's keys: unit vectors [rows, D], in the slots from `start`."""

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        """Return the slots of the k nearest keys over all ranks, best first: [queries, k]."""

    def release(self) -> None:
        """Free this rank's index, whose memory training may need."""


class Matches(NamedTuple):
    """One shard's best keys for each query. A small shard has fewer than were asked for."""

    similarities: np.ndarray
    slots: np.ndarray


def merge_matches(shards: Sequence[Matches], k: int) -> np.ndarray:
    """Return the slots of the k best matches over all shards, best first."""
    similarities = np.concatenate([shard.similarities for shard in shards], axis=1)
    slots = np.concatenate([shard.slots for shard in shards], axis=1)
    best = np.argsort(-similarities, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(slots, best, axis=1)
