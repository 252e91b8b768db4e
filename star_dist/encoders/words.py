"""A trainable vector for each of a corpus's own words, which are known only by their hashes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from star_dist.encoders.shape import MOST_WORDS, NO_WORD

FEWEST_TEXTS = 2  # A word of one text cannot bring two together.


class Bags(NamedTuple):
    """The words of some texts, as a step has read them."""

    rows: Tensor  # In the table: [texts, places]
    weights: Tensor  # 0 where there is no known word: [texts, places]
    sums: Tensor  # [texts, dimension]


class WordTable(nn.Module):
    """Sums the vectors of a text's words, weighted by their inverse document frequencies.

    A step touches few of the rows, so the table takes no gradient itself. Training finds that of
    the sums in `last`, and moves only the rows that they were made of.
    """

    hashes: Tensor  # Rising
    rarities: Tensor
    vectors: Tensor

    def __init__(self, words: int, dimension: int) -> None:
        super().__init__()
        self.register_buffer("hashes", torch.zeros(words))
        self.register_buffer("rarities", torch.zeros(words))
        self.register_buffer("vectors", torch.zeros(words, dimension))
        self.last: Bags | None = None

    @classmethod
    def of(cls, hashes: np.ndarray, dimension: int) -> "WordTable | None":
        """Return zeros for the commonest words in `hashes`, [texts, places], if texts share any."""
        words, counts = np.unique(hashes[hashes != NO_WORD], return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[:MOST_WORDS])
        if not len(kept := kept[counts[kept] >= FEWEST_TEXTS]):
            return None
        table = cls(len(kept), dimension)
        table.hashes.copy_(torch.from_numpy(words[kept]))
        table.rarities.copy_(torch.from_numpy(np.log(len(hashes) / counts[kept])))
        return table

    def take_over(self, old: "WordTable") -> None:
        """Start from the vectors that `old` has for the same words."""
        rows, is_known = old._find(self.hashes)
        self.vectors.copy_(old.vectors[rows] * is_known[:, None])

    def forward(self, hashes: Tensor, dropout: float = 0.0) -> Bags:
        """Read the `hashes` of some texts, [texts, places], less a random share of them."""
        if hashes.is_cpu:  # Most places are empty. A GPU would have to be waited for to tell.
            hashes = hashes[:, : max(1, int(hashes.any(dim=0).sum()))]
        rows, is_known = self._find(hashes)
        weights = self.rarities[rows] * is_known
        if dropout:
            weights = weights * (torch.rand_like(weights) >= dropout)
        weights = F.normalize(weights, dim=1)
        sums = F.embedding_bag(rows, self.vectors, per_sample_weights=weights, mode="sum")
        if self.training and torch.is_grad_enabled():
            self.last = Bags(rows, weights, sums.requires_grad_())
        return Bags(rows, weights, sums)

    def _find(self, hashes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the row of each hash, and whether the table has it at all."""
        rows = torch.searchsorted(self.hashes, hashes.contiguous()).clamp(max=len(self.hashes) - 1)
        return rows, self.hashes[rows] == hashes
