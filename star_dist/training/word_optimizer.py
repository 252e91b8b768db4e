"""Adagrad for a table of words, with one sum of squares for each row (Duchi et al. 2011)."""

import torch
from torch.nn import functional as F

from star_dist import collectives
from star_dist.encoders.shape import WORD_PLACES
from star_dist.encoders.words import WordTable

LEAST_SQUARES = 1e-20


class WordOptimizer:
    """Moves only the words of a step's texts. Every rank must make each call.

    The ranks exchange the gradients of their texts' sums, which are far smaller than the table, and
    then all take the same step.
    """

    def __init__(self, table: WordTable, learning_rate: float) -> None:
        self.table = table
        self.learning_rate = learning_rate
        self.squares = torch.zeros_like(table.rarities)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradient of the last backward pass, at `rate` times the peak learning rate."""
        bags, self.table.last = self.table.last, None
        assert bags is not None and bags.sums.grad is not None
        padding = (0, WORD_PLACES - bags.rows.shape[1])
        rows, weights, gradients = collectives.concatenated_over_ranks(
            F.pad(bags.rows, padding), F.pad(bags.weights, padding), bags.sums.grad
        )
        # Most places are empty. A GPU would have to be waited for to tell which.
        places = torch.arange(rows.numel(), device=rows.device)
        places = places[weights.flatten() > 0] if rows.is_cpu else places
        texts, rows, weights = places // WORD_PLACES, rows.take(places), weights.take(places)
        self.squares.index_add_(0, rows, weights.square() * gradients.square().mean(dim=1)[texts])
        scales = -rate * self.learning_rate * weights * (self.squares[rows] + LEAST_SQUARES).rsqrt()
        self.table.vectors.index_add_(0, rows, gradients.index_select(0, texts) * scales[:, None])
