"""A plain STAR-DOWN in one process, run the way the method's authors run theirs.

It is in fp32, pads every text to the token limit, broadcasts the divergence and the cosine over
chunks of the queue, and fills a dense mask of positives in a Python loop.
"""

import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.loss import both_directions
from star_dist.config import Settings
from star_dist.training.objective import Objective

KEYS_PER_CHUNK = 1024


class Baseline:
    """Takes copies of the product's modules, so that both sides train the same weights."""

    def __init__(
        self, objective: Objective, settings: Settings, queue: Tensor, positives: np.ndarray
    ) -> None:
        self.encoder, self.star, self.coarse = (
            copy.deepcopy(part) for part in (objective.encoder, objective.star, objective.coarse)
        )
        self.momentum = copy.deepcopy(self.encoder).eval().requires_grad_(False)
        self.settings, self.queue, self.positives = settings, queue.float().clone(), positives
        modules = torch.nn.ModuleList([self.encoder, self.star, self.coarse])
        self.weights = [weight for weight in modules.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(self.weights, settings.training.learning_rate)

    def loss(self, tokens: Tensor, lengths: Tensor, labels: Tensor, rows: np.ndarray) -> Tensor:
        embeddings = self.encoder(tokens, lengths)
        queries, tau = F.normalize(embeddings, dim=1), self.settings.loss.temperature
        own = [part[:, None] for part in self.star.heads(queries)]
        d_chunks, s_chunks = [], []
        for keys in self.queue.split(KEYS_PER_CHUNK):
            d_chunks.append(both_directions(*own, *(part[None] for part in self.star.heads(keys))))
            s_chunks.append(F.cosine_similarity(queries[:, None], keys[None], dim=2) / tau)
        d, s = torch.cat(d_chunks, dim=1), torch.cat(s_chunks, dim=1)

        mask, alpha = np.zeros(d.shape, np.float32), self.settings.neighbors.alphas[0]
        for place, row in enumerate(rows):
            for rank, slot in enumerate(self.positives[row]):
                mask[place, slot] = alpha ** (-rank / (self.positives.shape[1] - 1))
        weights = F.normalize(torch.from_numpy(mask).to(d.device), p=1, dim=1)

        by_divergence = -(weights * (-d / tau).log_softmax(dim=1)).sum(dim=1)
        by_cosine = (s + d * self.star.log_base).logsumexp(dim=1) - (weights * s).sum(dim=1)
        coarse = self.coarse(embeddings, labels)
        return (coarse + self.settings.loss.gamma * by_divergence + by_cosine).mean()

    def step(self, tokens: Tensor, lengths: Tensor, labels: Tensor, rows: np.ndarray) -> float:
        self.optimizer.zero_grad()
        loss = self.loss(tokens, lengths, labels, rows)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.weights, self.settings.training.clip_norm)
        self.optimizer.step()
        with torch.no_grad():
            self.queue[rows] = F.normalize(self.momentum(tokens, lengths), dim=1)
            m = self.settings.encoder.momentum
            for key, query in zip(
                self.momentum.parameters(), self.encoder.parameters(), strict=True
            ):
                if query.requires_grad:
                    key.copy_(m * key + (1 - m) * query)
        return loss.item()
