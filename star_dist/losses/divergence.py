"""d_KL of STAR's Eq. 4 (Tian et al. 2024), as one matrix product.

Two heads turn an embedding into a diagonal Gaussian with mean μ and variance v. The divergence of
two embeddings is the mean of the two KL directions:

    d_ij = ¼ Σ [ v_i/v_j + v_j/v_i + (μ_i − μ_j)²·(1/v_i + 1/v_j) − 2 ]

Broadcasting that builds a queries × keys × G tensor. With a = v − 1 and b = 1/v − 1 it factors:

    left_i  = [ a + μ², b,      −2μ, −2μ/v ]        c = Σ (a + b + μ² + μ²/v)
    right_j = [ b,      a + μ², μ/v,  μ    ]        d_ij = ¼ (left_i · right_j + c_i + c_j)

Variances start near 1, so a and b are small. The same product written with v and 1/v subtracts
numbers near 2G to get one near zero, and bf16 loses the answer.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

VARIANCE_FLOOR = 1e-6


class Factors(NamedTuple):
    """One side of the product."""

    matrix: Tensor  # [rows, 4G]
    offset: Tensor  # [rows]


class GaussianHeads(nn.Module):
    """The mean head and the variance head, held as one linear layer."""

    def __init__(self, dimension: int, gaussian_dimension: int) -> None:
        super().__init__()
        self.linear = nn.Linear(dimension, 2 * gaussian_dimension)

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """[..., D] → μ and v, each [..., G]."""
        output = self.linear(F.relu(embeddings)).to(self.linear.weight.dtype)
        mean, raw = output.chunk(2, dim=-1)
        return mean, F.elu(raw) + (1 + VARIANCE_FLOOR)


def query_factors(mean: Tensor, variance: Tensor) -> Factors:
    """¼·left and ¼·c. The ¼ goes here because queries are far fewer than keys."""
    moment, b, scaled, c = _terms(mean, variance)
    return Factors(torch.cat([moment, b, -2 * mean, -2 * scaled], dim=1) / 4, c / 4)


def key_factors(mean: Tensor, variance: Tensor) -> Factors:
    """right and ¼·c."""
    moment, b, scaled, c = _terms(mean, variance)
    return Factors(torch.cat([b, moment, scaled, mean], dim=1), c / 4)


def divergence(queries: Factors, keys: Factors) -> Tensor:
    """d for every pair: [queries, keys]."""
    return queries.matrix @ keys.matrix.T + keys.offset + queries.offset[:, None]


def paired_divergence(queries: tuple[Tensor, Tensor], keys: tuple[Tensor, Tensor]) -> Tensor:
    """d between each query and a few keys of its own, from μ and v: [queries, G], [queries, P, G].

    Nothing is shared between queries here, so factoring would save nothing.
    """
    (mean, variance), (key_mean, key_variance) = (x[:, None] for x in queries), keys
    gap = (key_mean - mean).square()
    return ((gap + variance) / key_variance + (gap + key_variance) / variance - 2).sum(dim=2) / 4


def _terms(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """a + μ², b, μ/v and c."""
    precision = variance.reciprocal()
    moment = torch.addcmul(variance - 1, mean, mean)
    b = precision - 1
    scaled = mean * precision
    return moment, b, scaled, torch.addcmul(moment + b, mean, scaled).sum(dim=1)
