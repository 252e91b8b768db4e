"""Noise on a text's tokens."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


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


class WordNoise(nn.Module):
    """Drops some whole words, and moves as many past the next one, in training mode only.

    Special tokens stay where they are, and a text never loses all its words.
    """

    special: Tensor
    starts_word: Tensor

    def __init__(self, share: float, tokenizer: Any) -> None:
        super().__init__()
        self.share = share
        special = torch.zeros(len(tokenizer), dtype=torch.bool)
        special[tokenizer.all_special_ids] = True
        # Tokenizers mark words in different ways, but all of them decode to a space there.
        letter = tokenizer.encode("a", add_special_tokens=False)[-1]
        pairs = tokenizer.batch_decode([[letter, token] for token in range(len(tokenizer))])
        starts_word = torch.tensor([" " in pair.strip() for pair in pairs])
        self.register_buffer("special", special, persistent=False)
        self.register_buffer("starts_word", starts_word, persistent=False)

    def forward(self, tokens: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if not self.training:
            return tokens, lengths
        is_text = torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None]
        is_fixed = self.special[tokens] | ~is_text
        starts = self.starts_word[tokens] | is_fixed | is_fixed.roll(1, dims=1)
        starts[:, 0] = True
        words = starts.cumsum(dim=1) - 1
        draws = torch.rand(tokens.shape, device=tokens.device).gather(1, words)

        dropped = (draws < self.share / 2) & ~is_fixed
        dropped &= ~(dropped | is_fixed).all(dim=1, keepdim=True)
        is_fixed_word = torch.ones_like(is_fixed).scatter(1, words, is_fixed)
        is_last = F.pad(is_fixed_word, (0, 1), value=True).gather(1, words + 1)
        moved = (draws > 1 - self.share / 2) & ~is_fixed & ~is_last
        places = (words + 1.5 * moved).masked_fill(dropped | ~is_text, torch.inf)
        order = places.argsort(dim=1, stable=True)
        return tokens.gather(1, order), lengths - dropped.sum(dim=1, dtype=lengths.dtype)
