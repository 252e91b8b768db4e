"""STAR's epochs (sections 4.2 and 4.3): rounds that each fill a queue, and train against it."""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from star_dist import collectives
from star_dist.config import Settings
from star_dist.corpus.shard import Shard
from star_dist.encoders.base import Encoder
from star_dist.neighbors.protocol import NeighborSearch
from star_dist.queue.answered import with_answers
from star_dist.queue.exact import QueueShard
from star_dist.queue.positives import alpha_at
from star_dist.queue.sampled import SampledQueueShard
from star_dist.queue.variants import Rows, make_variant
from star_dist.training.batches import Batch
from star_dist.training.embeddings import Embeddings, OnDemand
from star_dist.training.history import Metrics
from star_dist.training.learner import Learner
from star_dist.training.loading import load_steps
from star_dist.training.loop import Epoch, TakeStep, Training
from star_dist.training.objective import LOSS_NAMES, Objective, Step
from star_dist.training.rounds import Round, epoch_rounds
from star_dist.training.scoring import Labelled


class StarTraining(Training):
    """An epoch holds the `keys` and `positives` of its round, and the `recalls` of all so far."""

    loss_names = LOSS_NAMES
    learner: Learner

    def __init__(
        self,
        settings: Settings,
        encoder: Encoder,
        shard: Shard,
        label_count: int,
        search: NeighborSearch,
        device: torch.device,
        labelled: Labelled | None = None,
    ) -> None:
        super().__init__(settings, encoder, shard, device, labelled)
        self.search = search
        self.variant = make_variant(settings, shard.corpus_rows, search)
        self.learner = Learner(Objective(encoder, label_count, settings.loss), settings, device)
        self.rounds = self.sizes.rounds

    def queue_of(self, keys: Tensor) -> QueueShard:
        """Return this rank's shard of a queue, whose slots run through the ranks in turn."""
        start = sum(collectives.all_gather_objects(len(keys))[: collectives.rank()])
        scale, loss = self.settings.scale, self.settings.loss
        if self.is_large and scale.keys and self.variant.keys_are_rows and not loss.plugin:
            return SampledQueueShard(keys, start, scale.keys, scale.positives)
        return QueueShard(keys, start, self.settings.runtime.loss_memory_mb)

    def _held_from(self, embeddings: Embeddings) -> dict[str, Tensor]:
        return {"keys": embeddings} if isinstance(embeddings, Tensor) else {}

    def _steps(self, state: Epoch, batches: list[Batch]) -> Iterator[TakeStep]:
        for number, part in enumerate(epoch_rounds(batches, self.rounds)):
            if part.steps.stop >= state.steps_done:  # Or it ended before the step checkpoint.
                left = batches[state.steps_done : part.steps.stop]
                yield from self._round_steps(state.held, part, left, self._alpha(number))
                del state.held["keys"], state.held["positives"]

    def _epoch_metrics(self, state: Epoch, losses: Tensor) -> Metrics:
        recall = {"recall": state.held["recalls"].mean().item()} if "recalls" in state.held else {}
        means, alpha = super()._epoch_metrics(state, losses), self._alpha(self.rounds - 1)
        return {**means, **self.learner.objective.star.metrics(), "alpha": alpha, **recall}

    def _alpha(self, number: int) -> float:
        """Return α for the round with this number in the current epoch."""
        done, total = (
            len(self.history) * self.rounds,
            self.settings.training.epoch_count * self.rounds,
        )
        return alpha_at(self.settings.neighbors.alphas, done + number, total)

    def _round_steps(
        self, held: dict[str, Tensor], part: Round, left: list[Batch], alpha: float
    ) -> Iterator[TakeStep]:
        queue, positives = self._fill_round(held, part)
        weights = self.variant.weights(alpha, positives.shape[1]).to(self.device)
        for step in load_steps(self.shard, left, part.rows, positives, self.device):
            yield functools.partial(self._step, step, queue, weights)

    def _fill_round(self, held: dict[str, Tensor], part: Round) -> tuple[QueueShard, np.ndarray]:
        """Return the round's queue and positives, which are made unless they are `held`."""
        if "keys" not in held:
            on_demand = OnDemand(self.encoder, self.shard, self.learner.bf16, torch.half)
            held["keys"] = on_demand[part.rows]
            self._finite_sum(held["keys"].sum(dtype=torch.float32))
        if "positives" not in held:
            rows = Rows(held["keys"], self.shard.labels[part.rows], len(self.history))
            held["keys"], positives = self.variant.fill(rows)
            if self.shard.known is not None and self.variant.keys_are_rows:
                positives = with_answers(positives, self.shard.known[part.rows])
            held["positives"] = torch.from_numpy(positives)
            if self.search.recall is not None:
                recall = torch.tensor([self.search.recall], dtype=torch.float64)
                held["recalls"] = torch.cat([held.get("recalls", recall[:0]), recall])
        held["keys"] = held["keys"].to(self.device)  # A step checkpoint's are on the host.
        return self.queue_of(held["keys"]), held["positives"].numpy()

    def _step(self, step: Step, queue: QueueShard, weights: Tensor, rate: float) -> Tensor:
        losses = self.learner.backward(step, queue, weights)
        if self.variant.keys_are_rows:
            self.learner.update(step, queue, rate)
        else:
            self.learner.step(rate)
        return losses
