"""Noise on a query's tokens."""

from collections.abc import Collection

import torch
from torch import Tensor, nn


class TokenReplacement(nn.Module):
    """Swaps a share of the ordinary tokens for random ordinary ones, in training mode only."""

    special: Tensor
    ordinary: Tensor

    def __init__(self, share: float, vocabulary: int, special_ids: Collection[int]) -> None:
        super().__init__()
        self.share = share
        special = torch.zeros(vocabulary, dtype=torch.bool)
        special[list(special_ids)] = True
        self.register_buffer("special", special, persistent=False)
        self.register_buffer("ordinary", (~special).nonzero()[:, 0], persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        if not self.training or self.share == 0:
            return tokens
        chosen = torch.rand(tokens.shape, device=tokens.device) < self.share
        drawn = self.ordinary[torch.randint_like(tokens, len(self.ordinary))]
        return torch.where(chosen & ~self.special[tokens], drawn, tokens)
