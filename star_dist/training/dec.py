"""Deep embedded clustering: instance contrast, and centres that sharpen their own assignments."""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from star_dist import collectives
from star_dist.config import Settings
from star_dist.corpus.shard import Shard
from star_dist.discovery.heads import centroids_for
from star_dist.discovery.repair import cluster_means, fill_empty
from star_dist.encoders.base import Encoder
from star_dist.training.batches import Batch
from star_dist.training.dec_objective import HEADS, LOSS_NAMES, DecObjective
from star_dist.training.embeddings import Embeddings
from star_dist.training.history import Metrics
from star_dist.training.loading import load_steps
from star_dist.training.loop import Epoch, TakeStep, Training
from star_dist.training.objective import Step
from star_dist.training.optimizer import Optimizer
from star_dist.training.scoring import Labelled


class DecTraining(Training):
    loss_names = LOSS_NAMES

    def __init__(
        self,
        settings: Settings,
        encoder: Encoder,
        shard: Shard,
        device: torch.device,
        labelled: Labelled | None = None,
    ) -> None:
        super().__init__(settings, encoder, shard, device, labelled)
        self.objective = DecObjective(encoder, settings)
        peak = settings.training.learning_rate * settings.dec.head_rate_scale
        learning_rates = dict.fromkeys(HEADS, peak)
        self.learner = Optimizer(self.objective, settings.training, device, learning_rates)

    def own_centroids(self) -> np.ndarray | None:
        return self._directions() if self.settings.dec.projects else None

    def backward(self, step: Step) -> Tensor:
        """Take the gradient of the global batch's mean loss, and return this rank's losses."""
        return self.learner.backward_mean(step.global_real, step)

    def _before_training(self, untrained: Embeddings) -> None:
        sample, means = self.scorer.sample(untrained), None
        self.scorer.start(sample)
        if sample:
            found = centroids_for(*sample, self.settings, som=self.settings.uses_som)
            means = cluster_means(sample.embeddings, found.vectors)
        means, numbers = collectives.broadcast(means), np.arange(self.settings.category_count)
        self._place(numbers, means[numbers % len(means)])  # Too few texts may be distinct.

    def _steps(self, state: Epoch, batches: list[Batch]) -> Iterator[TakeStep]:
        rows = np.arange(len(self.shard.slots))
        left, no_positives = batches[state.steps_done :], np.empty((len(rows), 0), np.int32)
        for step in load_steps(self.shard, left, rows, no_positives, self.device):
            yield functools.partial(self._step, step)

    def _step(self, step: Step, rate: float) -> Tensor:
        losses = self.backward(step)
        self.learner.step(rate)
        return losses

    def _after_epoch(self, embeddings: Embeddings) -> Metrics:
        """A cluster that no text is nearest to would never get one back, so it is moved."""
        sample, repair = self.scorer.sample(embeddings), None
        if sample:
            directions = self._directions()
            sizes = np.bincount((sample.embeddings @ directions.T).argmax(axis=1))
            filled = fill_empty(sample.embeddings, directions)
            moved = np.flatnonzero((filled != directions).any(axis=1))
            means = cluster_means(sample.embeddings, filled)[moved]
            repair = moved, means, float(sizes.max() / sizes.sum())
        moved, means, largest = collectives.broadcast(repair)
        self._place(moved, means)
        scores = self.scorer.scores(sample, self.own_centroids())
        return {"largest_cluster": largest, "moved_centres": len(moved), **scores}

    def _directions(self) -> np.ndarray:
        return self.objective.clusters.directions().detach().cpu().numpy()

    def _place(self, numbers: np.ndarray, means: np.ndarray) -> None:
        tensors = (torch.from_numpy(array).to(self.device) for array in (numbers, means))
        self.objective.clusters.place(*tensors)
