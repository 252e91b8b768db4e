"""A loss to copy from, for `loss.plugin`. See docs/research.md.

star-dist fit DATA --out RUN --categories K --set loss.plugin=star_dist.losses.example:MarginLoss
"""

import torch
from torch import Tensor, nn


class MarginLoss(nn.Module):
    """DOWN's loss with a learnt temperature, in which other keys count as `margin` nearer."""

    def __init__(self, dimension: int, temperature: float, margin: float = 0.1) -> None:
        super().__init__()
        self.margin = margin
        self.log_scale = nn.Parameter(-torch.tensor(temperature).log())

    def pairs(self, queries: Tensor, keys: Tensor, weights: Tensor) -> Tensor:
        """[queries, D], some keys [keys, D] and [queries, keys] → [1, queries, keys]."""
        cosines = (queries @ keys.T).to(weights.dtype) + self.margin * (weights == 0)
        return (cosines * self.log_scale.exp())[None]

    def forward(self, log_sums: Tensor, positive_sums: Tensor) -> Tensor:
        """Turn the sums over the whole queue, each [1, queries], into a loss for each query."""
        return log_sums[0] - positive_sums[0]
