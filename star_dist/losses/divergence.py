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

from typing import Any, NamedTuple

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
    return _PairedDivergence.apply(*queries, *keys)


class _PairedDivergence(torch.autograd.Function):
    """The derivatives are written out: autograd's take thrice the passes over [queries, P, G].

    With a query's μ and v, a key's m and u, and g = (m − μ)², 4d = Σ (g + v)/u + (g + u)/v − 2.
    """

    @staticmethod
    def forward(
        ctx: Any, mean: Tensor, variance: Tensor, key_mean: Tensor, key_variance: Tensor
    ) -> Tensor:
        gap, precision = key_mean - mean[:, None], variance.reciprocal()[:, None]
        key_precision = key_variance.reciprocal()
        forwards = torch.addcmul(variance[:, None], gap, gap).mul_(key_precision)
        backwards = torch.addcmul(key_variance, gap, gap).mul_(precision)
        ctx.save_for_backward(gap, precision, key_precision, forwards, backwards)
        return (forwards + backwards).sub_(2).sum(dim=2) / 4

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        gap, precision, key_precision, forwards, backwards = ctx.saved_tensors
        scale = gradient[..., None] / 4
        of_key_mean = (key_precision + precision).mul_(gap).mul_(2 * scale)
        of_key_variance = torch.addcmul(precision, forwards, key_precision, value=-1).mul_(scale)
        of_variance = torch.addcmul(key_precision, backwards, precision, value=-1).mul_(scale)
        return -of_key_mean.sum(dim=1), of_variance.sum(dim=1), of_key_mean, of_key_variance


def _terms(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """a + μ², b, μ/v and c."""
    precision = variance.reciprocal()
    moment = torch.addcmul(variance - 1, mean, mean)
    b = precision - 1
    scaled = mean * precision
    return moment, b, scaled, torch.addcmul(moment + b, mean, scaled).sum(dim=1)
