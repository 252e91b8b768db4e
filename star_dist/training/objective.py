"""L_train of STAR's Eq. 5, as one module with all the trainable weights."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from star_dist.encoders.base import Encoder
from star_dist.losses.base import QueueLoss
from star_dist.losses.coarse import CoarseLoss
from star_dist.losses.plugin import PluginLoss
from star_dist.losses.star import StarLoss
from star_dist.queue.exact import QueueShard
from star_dist.sections import LossSettings

LOSS_NAMES = ("loss", "contrast_loss", "divergence_loss", "coarse_loss")


class Step(NamedTuple):
    """One rank's part of a step, on its device. Padding rows come last."""

    inputs: Tensor
    lengths: Tensor
    labels: Tensor
    positives: Tensor  # Slots: [rows, k + 1]
    rows: Tensor  # The real rows' positions in the queue's shard
    global_real: int


class Objective(nn.Module):
    def __init__(self, encoder: Encoder, label_count: int, settings: LossSettings) -> None:
        super().__init__()
        self.settings = settings
        self.encoder = encoder
        kind = PluginLoss if settings.plugin else StarLoss
        self.star: QueueLoss = kind(encoder.dimension, settings)
        supervised = label_count > 1 and settings.coarse_weight > 0
        self.coarse = CoarseLoss(encoder.dimension, label_count) if supervised else None
        self._encode: Callable[[Tensor, Tensor], Tensor] = encoder.forward

    def compile_encoder(self) -> None:
        """Compile it for steps alone, so that categories are assigned as after a reload."""
        self._encode = torch.compile(self.encoder.forward, dynamic=True)

    def forward(self, step: Step, queue: QueueShard, weights: Tensor) -> Tensor:
        """Return the losses in `LOSS_NAMES`, each summed over this rank's real rows."""
        embeddings = self._encode(step.inputs, step.lengths).to(weights.dtype)
        queries = F.normalize(embeddings, dim=1)
        contrast, divergence = queue.loss(self.star, queries, step.positives, weights)
        coarse = self.coarse(embeddings, step.labels) if self.coarse else torch.zeros_like(contrast)
        total = contrast + self.settings.gamma * divergence + self.settings.coarse_weight * coarse
        return torch.stack([total, contrast, divergence, coarse])[:, : len(step.rows)].sum(dim=1)
