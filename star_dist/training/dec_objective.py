"""The loss of deep embedded clustering (its Eq. 14), as one module with all its weights."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from star_dist import collectives
from star_dist.config import Settings
from star_dist.encoders.augmentation import WordNoise
from star_dist.encoders.base import Encoder
from star_dist.losses.clustering import ClusteringHead
from star_dist.losses.instance import instance_loss
from star_dist.training.objective import Step

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone

LOSS_NAMES = ("loss", "contrast_loss", "clustering_loss")
HEADS = ("contrast.", "clusters.")


class DecObjective(nn.Module):
    def __init__(self, encoder: Encoder, settings: Settings) -> None:
        super().__init__()
        self.settings, chosen, width = settings, settings.dec, encoder.dimension
        self.encoder = encoder
        self.contrast = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, chosen.contrast_dimension)
        )
        self.clusters = ClusteringHead(settings.category_count, width, chosen.projects)
        self.noise = None
        if chosen.views == "words":
            self.noise = WordNoise(chosen.word_noise, cast("Backbone", encoder).tokenizer)
        self._encode: Callable[[Tensor, Tensor], Tensor] = encoder.plain
        if settings.runtime.compile:
            self._encode = torch.compile(encoder.plain, dynamic=True)

    def forward(self, step: Step) -> Tensor:
        """Return the losses in `LOSS_NAMES`, each summed over this rank's real rows."""
        rows, real = len(step.inputs), len(step.rows)
        embeddings = F.normalize(self._encode(*self._versions(step)).float(), dim=1)
        embeddings = embeddings.unflatten(0, (-1, rows))
        views = self.contrast(self.clusters.radius * embeddings[-2:]).float()

        # Distances are differences of large terms, which bf16 would round away.
        with torch.autocast(views.device.type, enabled=False):
            views = collectives.all_gather(F.normalize(views, dim=-1)).transpose(0, 1).flatten(1, 2)
            is_real = collectives.all_gather((torch.arange(rows, device=views.device) < real).int())
            own = slice(collectives.rank() * rows, (collectives.rank() + 1) * rows)
            temperature = self.settings.loss.temperature
            contrast = instance_loss(views, is_real.flatten().bool(), own, temperature)

            log_q = self.clusters.assignments(embeddings[0])
            sizes = collectives.sum_over_ranks(log_q[:real].exp().sum(dim=0))
            clustering = self.clusters.loss(embeddings[0], log_q, sizes)
        total = contrast + self.settings.dec.clustering_weight * clustering
        return torch.stack([total, contrast, clustering])[:, :real].sum(dim=1)

    def _versions(self, step: Step) -> tuple[Tensor, Tensor]:
        """Return the batch several times over: first as it is, and last as its two views.

        Views that differ only by dropout are the texts as they are, so two versions serve.
        """
        inputs, lengths = step.inputs.repeat(2, 1), step.lengths.repeat(2)
        if self.noise is None:
            return inputs, lengths
        inputs, lengths = self.noise(inputs.long(), lengths)
        return torch.cat([step.inputs.long(), inputs]), torch.cat([step.lengths, lengths])
