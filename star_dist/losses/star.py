"""The contrastive loss of STAR-DOWN: Eq. 4 of Tian et al. 2024, arXiv 2406.13103.

With s_j = q·h_j/τ, d_j = d_KL(q, h_j), the queue Q, and positives P whose weights w sum to 1:

    L = γ·[ logsumexp_Q(−d/τ) + Σ_P w·d/τ ] + [ logsumexp_Q(s + d·ln B) − Σ_P w·s ]

γ = 0 and B = 1 give DOWN (Eq. 3). Each bracket is a log-sum-exp less a weighted sum.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from star_dist.losses.base import QueueLoss, Terms
from star_dist.losses.divergence import (
    Factors,
    GaussianHeads,
    divergence,
    key_factors,
    paired_divergence,
    query_factors,
)
from star_dist.sections import LossSettings


class Queries(NamedTuple):
    """What every part of the queue needs from a batch of queries."""

    scaled: Tensor  # q/τ: [queries, D]
    gaussians: tuple[Tensor, Tensor] | None
    factors: Factors | None


class KeySample(NamedTuple):
    """Keys that stand for one part of the queue."""

    shared: Tensor  # For every query: [S, D]
    own: Tensor  # Each query's positives: [queries, P, D]
    log_counts: Tensor  # How many keys each of those stands for in a denominator: [queries, S + P]
    weights: Tensor  # Of each of `own` in the positives' sum: [queries, 1]


class StarLoss(QueueLoss):
    def __init__(self, dimension: int, settings: LossSettings) -> None:
        super().__init__()
        self.settings = settings
        self.dimension = dimension
        is_down = settings.gamma == 0 and settings.base == 1
        self.heads = None if is_down else GaussianHeads(dimension, settings.gaussian_dimension)
        # B = 1 + exp(excess). The loss rises with B, so training only lowers it, and a start
        # at 1 has nowhere to go.
        trainable = settings.train_base and settings.base > 1
        excess = math.log(settings.base - 1) if settings.base > 1 else -math.inf
        self.excess = nn.Parameter(torch.tensor(excess), requires_grad=trainable)

    @property
    def log_base(self) -> Tensor:
        return F.softplus(self.excess)

    def floats_per_key(self, queries: int) -> int:
        if self.heads is None:
            return 5 * queries
        return 9 * queries + self.dimension + 20 * self.settings.gaussian_dimension

    def prepare(self, queries: Tensor) -> Queries:
        gaussians = self.heads(queries) if self.heads else None
        factors = query_factors(*gaussians) if gaussians else None
        return Queries(queries / self.settings.temperature, gaussians, factors)

    def score(self, queries: Queries, keys: Tensor, positives: Tensor, weights: Tensor) -> Tensor:
        inside = positives.clamp(0, len(keys) - 1)
        weights = weights * (inside == positives)

        def weighted(values: Tensor) -> Tensor:
            return (values.gather(1, inside) * weights).sum(dim=1)

        # Under autocast the product is bf16, which is too coarse to exponentiate and sum.
        s = (queries.scaled @ keys.T).to(self.excess.dtype)
        if self.heads is None or queries.factors is None:
            return torch.stack([s.logsumexp(dim=1), weighted(s)])[:, None]
        d = divergence(queries.factors, key_factors(*self.heads(keys)))
        scale = -1 / self.settings.temperature
        denominators = [torch.addcmul(s, d, self.log_base).logsumexp(1), (d * scale).logsumexp(1)]
        numerators = [weighted(s), weighted(d) * scale]
        return torch.stack([torch.stack(denominators), torch.stack(numerators)])

    def score_sample(self, queries: Queries, sample: KeySample) -> Tensor:
        """Return an estimate of `score`, at a cost that does not depend on the size of the part."""
        own_s = (queries.scaled[:, None] @ sample.own.mT)[:, 0].to(self.excess.dtype)
        s = torch.cat([(queries.scaled @ sample.shared.T).to(own_s.dtype), own_s], dim=1)
        s = s + sample.log_counts
        attraction = (own_s * sample.weights).sum(dim=1)
        if self.heads is None or queries.gaussians is None or queries.factors is None:
            return torch.stack([s.logsumexp(dim=1), attraction])[:, None]
        own_d = paired_divergence(queries.gaussians, self.heads(sample.own))
        shared_d = divergence(queries.factors, key_factors(*self.heads(sample.shared)))
        d, scale = torch.cat([shared_d, own_d], dim=1), -1 / self.settings.temperature
        denominators = [
            torch.addcmul(s, d, self.log_base).logsumexp(dim=1),
            sample.log_counts.add(d, alpha=scale).logsumexp(dim=1),
        ]
        numerators = [attraction, (own_d * sample.weights).sum(dim=1) * scale]
        return torch.stack([torch.stack(denominators), torch.stack(numerators)])

    def terms(self, score: Tensor) -> Terms:
        contrast, *rest = score[0] - score[1]
        return Terms(contrast, rest[0] if rest else torch.zeros_like(contrast))

    def metrics(self) -> dict[str, float]:
        return {"base": self.log_base.exp().item()}
