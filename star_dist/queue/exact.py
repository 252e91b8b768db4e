"""The queue Q (STAR, section 4.2): one key for each row, held by the rank that owns the row."""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from star_dist import collectives
from star_dist.losses.base import QueueLoss, Terms

NO_SLOT = -1


class QueueShard:
    """The keys of the slots from `start`, as unit vectors: [rows, D]."""

    def __init__(self, keys: Tensor, start: int, memory_mb: float) -> None:
        self.keys = keys
        self.start = start
        self.memory_mb = memory_mb

    def write(self, rows: Tensor, keys: Tensor) -> None:
        """Replace the keys of distinct rows, given by their position in this shard."""
        self.keys.index_copy_(0, rows, keys.to(self.keys.dtype))

    def loss(self, loss: QueueLoss, queries: Tensor, positives: Tensor, weights: Tensor) -> Terms:
        """Return the loss of this rank's queries against every rank's keys.

        The queries travel and the keys stay, so traffic does not depend on the queue's length.
        Every rank must call this with as many queries, and then run the backward pass.

        Args:
            queries: unit vectors, [batch, D].
            positives: slots anywhere in the queue, or after the first `NO_SLOT`: [batch, P].
            weights: [P]. Each query's are scaled to sum to 1 over the positives that it has.
        """
        all_queries = collectives.all_gather(queries).flatten(0, 1)
        all_positives = collectives.all_gather(positives.int()).flatten(0, 1).long()
        weights = weights * (all_positives != NO_SLOT)
        weights = weights / weights.sum(dim=1, keepdim=True)
        shard_score = self._score(loss, all_queries, all_positives - self.start, weights)
        score = loss.merge(collectives.all_gather(shard_score))
        return loss.terms(score.narrow(-1, collectives.rank() * len(queries), len(queries)))

    def _score(
        self, loss: QueueLoss, queries: Tensor, positives: Tensor, weights: Tensor
    ) -> Tensor:
        """Score this shard a tile at a time, holding one tile's activations at most."""
        prepared = loss.prepare(queries)
        bytes_per_key = loss.floats_per_key(len(queries)) * queries.element_size()
        tile = max(1, int(self.memory_mb * 2**20 // bytes_per_key))

        def score(first: int) -> Tensor:
            keys = self.keys[first : first + tile].to(queries.dtype)
            return loss.score(prepared, keys, positives - first, weights)

        # The backward pass starts with the last tile, so that one need not be recomputed.
        *earlier, last = range(0, len(self.keys), tile)
        scores = [
            checkpoint(score, first, use_reentrant=False, preserve_rng_state=False)
            for first in earlier
        ]
        return loss.merge(torch.stack([*scores, score(last)]))
