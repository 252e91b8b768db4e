"""What the sharded queue asks of a loss.

A loss is made of log-sum-exps over the queue and of weighted sums over a query's positives. Both
can be taken over parts of the queue and merged exactly. So it comes in steps, and the caller
decides where the parts live: `prepare` the queries, `score` each part, `merge` the scores, and take
the `terms`.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Terms(NamedTuple):
    """For each query. The loss is `contrast` + γ · `divergence`."""

    contrast: Tensor
    divergence: Tensor


class QueueLoss(nn.Module, ABC):
    @abstractmethod
    def floats_per_key(self, queries: int) -> int:
        """About how many numbers `score` and its backward pass hold at once for each key."""

    @abstractmethod
    def prepare(self, queries: Tensor) -> Any:
        """Return what every part of the queue needs from unit queries, [queries, D]."""

    @abstractmethod
    def score(self, queries: Any, keys: Tensor, positives: Tensor, weights: Tensor) -> Tensor:
        """Score one part of the queue.

        Args:
            keys: unit vectors without gradient, [keys, D].
            positives: indices into `keys`, [queries, P]. One out of range is in another part.
            weights: [P] or [queries, P].

        Returns:
            [2, sums, queries]: the log-sum-exps, then the positives' weighted sums.
        """

    @staticmethod
    def merge(scores: Tensor) -> Tensor:
        """Return the score of the union of several parts, from their scores stacked on axis 0."""
        return torch.stack([scores[:, 0].logsumexp(dim=0), scores[:, 1].sum(dim=0)])

    @abstractmethod
    def terms(self, score: Tensor) -> Terms:
        """Return the loss, from the score of the whole queue."""

    def metrics(self) -> dict[str, float]:
        """Return what an epoch's metrics record of the loss's own parameters."""
        return {}
