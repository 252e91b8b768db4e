"""A queue whose loss looks at a fixed number of keys, however many it holds."""

import math

import torch
from torch import Tensor

from star_dist import collectives
from star_dist.losses.base import QueueLoss
from star_dist.losses.star import KeySample, StarLoss
from star_dist.queue.exact import QueueShard


class SampledQueueShard(QueueShard):
    """Each rank draws its share of the keys and of every query's positives from its own shard.

    So shapes are fixed, and no key travels.
    """

    def __init__(self, keys: Tensor, start: int, key_count: int, positive_count: int) -> None:
        super().__init__(keys, start, math.inf)
        ranks = collectives.world_size()
        self._key_count = min(math.ceil(key_count / ranks), len(keys))
        self._positive_count = math.ceil(positive_count / ranks)

    def _score(
        self, loss: QueueLoss, queries: Tensor, positives: Tensor, weights: Tensor
    ) -> Tensor:
        assert isinstance(loss, StarLoss)
        return loss.score_sample(loss.prepare(queries), self.draw(positives, weights))

    @torch.no_grad()
    def draw(self, positives: Tensor, weights: Tensor) -> KeySample:
        """Draw random keys for all queries, and positives for each in proportion to their weight.

        Random keys alone would miss the near ones, which make up most of a denominator. So both
        kinds count there, each as 1 ÷ the times it is expected to be drawn. That keeps the sum
        unbiased.

        Args:
            positives: positions in this shard, [queries, P]. One out of range is in another.
            weights: [P] or [queries, P].
        """
        size, device = len(self.keys), self.keys.device
        keys, drawn = self._key_count, self._positive_count
        inside = positives.clamp(0, size - 1)
        weights = weights * (inside == positives)
        rising = weights.cumsum(dim=1)
        held = rising[:, -1:]
        draws = drawn * torch.where(held > 0, weights / held, 0)

        # Evenly spaced points with one random offset vary less than independent draws.
        points = torch.arange(1, drawn + 1, device=device) - torch.rand_like(held)
        chosen = torch.searchsorted(rising, (points / drawn * held).clamp(max=held))
        own_draws = draws.gather(1, chosen) + keys / size

        # Slots are shuffled, so a run of them is a random sample.
        first = torch.randint(size, (1,), device=device)
        places = ((inside - first) % size).clamp(max=keys)  # The last column takes the rest.
        shared_draws = draws.new_full((len(draws), keys + 1), keys / size)
        shared_draws.scatter_add_(1, places, draws)
        return KeySample(
            shared=self._take((first + torch.arange(keys, device=device)) % size, weights.dtype),
            own=self._take(inside.gather(1, chosen), weights.dtype),
            log_counts=torch.cat([1 / shared_draws[:, :keys], (held > 0) / own_draws], 1).log(),
            weights=held / drawn,
        )

    def _take(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        """Return those keys in `dtype`, or under autocast in the type that their products take."""
        if torch.is_autocast_enabled(rows.device.type):
            dtype = torch.get_autocast_dtype(rows.device.type)
        return self.keys.index_select(0, rows.flatten()).unflatten(0, rows.shape).to(dtype)
