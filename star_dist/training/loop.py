"""The epochs of STAR-DOWN (sections 4.2 and 4.3), run in step by every rank."""

import json
import time

import numpy as np
import torch
from torch import Tensor

from star_dist.categories.clustering import find_centroids
from star_dist.categories.scores import nearest_rows, neighbor_agreement
from star_dist.config import Settings
from star_dist.corpus.shard import Shard
from star_dist.encoders.base import Encoder, take_inputs, to_device
from star_dist.errors import DivergedError
from star_dist.memory import collectives
from star_dist.memory.positives import alpha_at, find_positives, rank_weights
from star_dist.memory.queue import QueueShard
from star_dist.neighbors.search import NeighborSearch
from star_dist.training.batches import Batch, epoch_batches, steps_per_epoch
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.history import Metrics, is_done, kept_epoch
from star_dist.training.learner import Learner, rate_factor
from star_dist.training.objective import LOSS_NAMES, Objective, Step
from star_dist.training.sample import Sample, gather_sample

# Reading the loss makes the host wait for the device, so it is checked only this often.
STEPS_PER_CHECK = 50
MIN_SCORE_ROWS = 4096
SCORE_ROWS_PER_CATEGORY = 50


class Callbacks:
    """Called on rank 0. These do nothing: override what you need."""

    def on_step(self, done: int, total: int) -> None:
        """After each step, with the counts over the whole run."""

    def on_epoch(self, history: list[Metrics]) -> None:
        """After each checkpoint and on resuming, with the metrics of every epoch so far."""


def seed_torch(*parts: int) -> None:
    """Make torch's next random numbers depend on `parts` alone."""
    seed = int(np.random.SeedSequence(parts).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


class Training:
    """One rank's part in training `encoder`, which is changed in place."""

    def __init__(
        self,
        settings: Settings,
        encoder: Encoder,
        shard: Shard,
        label_count: int,
        search: NeighborSearch,
        device: torch.device,
    ) -> None:
        self.settings = settings
        self.encoder = encoder
        self.shard = shard
        self.search = search
        self.device = device
        seed_torch(settings.seed, 1)
        self.learner = Learner(Objective(encoder, label_count, settings.loss), settings, device)
        self.steps = steps_per_epoch(shard.corpus_rows, settings.training.batch_size)
        self.history: list[Metrics] = []
        self._is_first = collectives.rank() == 0
        self._untrained_neighbors = np.empty(0)  # Of the scored sample, on rank 0.

    def run(self, checkpoints: Checkpoints, callbacks: Callbacks) -> Tensor:
        """Train from the latest checkpoint to the end.

        Returns the fp32 embeddings of this rank's rows under the final weights.
        """
        saved = collectives.from_first(checkpoints.epochs() if self._is_first else None)
        if saved:
            self._restore(checkpoints.load(saved[-1]))
            if self._is_first:
                callbacks.on_epoch(self.history)
        queue = self._fill_queue()
        if not saved and (sample := self._score_sample(queue)):
            self._untrained_neighbors = nearest_rows(sample.embeddings)

        while not is_done(self.history, self.settings.training):
            started = time.perf_counter()
            metrics = self._train_epoch(queue, callbacks)
            # One pass serves both this epoch's score and the next epoch's queue.
            del queue
            queue = self._fill_queue()
            score = self._score(queue)
            seconds = time.perf_counter() - started
            speed = {"seconds": seconds, "rows_per_second": self.shard.corpus_rows / seconds}
            self.history.append(collectives.from_first({**metrics, "score": score, **speed}))
            if self._is_first:
                protect = kept_epoch(self.history, self.settings.training)
                checkpoints.save(len(self.history), self._state(), protect)
                callbacks.on_epoch(self.history)

        if (kept := kept_epoch(self.history, self.settings.training)) < len(self.history):
            self.learner.restore(checkpoints.load(kept))
        elif not self.learner.bf16:
            return queue.keys
        return self.encoder.embed(self.shard.inputs, self.shard.lengths)

    def _fill_queue(self) -> QueueShard:
        with self.learner.autocast():
            keys = self.encoder.embed(self.shard.inputs, self.shard.lengths)
        self._require_finite(collectives.sum_over_ranks(keys.sum()))
        return QueueShard(keys, self.shard.slots.start, self.settings.runtime.loss_memory_mb)

    def _train_epoch(self, queue: QueueShard, callbacks: Callbacks) -> Metrics:
        settings, training, epoch = self.settings, self.settings.training, len(self.history)
        rows, total_steps = self.shard.corpus_rows, self.steps * training.epochs
        k = min(settings.neighbor_count(rows), rows - 1)
        alpha = alpha_at(settings.neighbors.alphas, epoch, training.epochs)
        positives = find_positives(queue, self.search, k)
        weights = rank_weights(alpha, k).to(self.device)
        batches = epoch_batches(
            self.shard.lengths,
            corpus_rows=rows,
            batch_size=training.batch_size,
            rank=collectives.rank(),
            world_size=collectives.world_size(),
            seed=settings.seed,
            epoch=epoch,
        )
        losses = torch.zeros(len(LOSS_NAMES), dtype=torch.float64, device=self.device)
        for number, batch in enumerate(batches, start=epoch * self.steps):
            seed_torch(settings.seed, 2, number, collectives.rank())
            step = load_step(self.shard, batch, positives, self.device)
            losses += self.learner.backward(step, queue, weights)
            self.learner.update(step, queue, rate_factor(number, total_steps, training.warmup))
            if (number + 1) % STEPS_PER_CHECK == 0:
                self._require_finite(collectives.sum_over_ranks(losses))
            if self._is_first:
                callbacks.on_step(number + 1, total_steps)
        means = collectives.sum_over_ranks(losses) / rows
        self._require_finite(means)
        return {
            "epoch": epoch + 1,
            **dict(zip(LOSS_NAMES, means.tolist(), strict=True)),
            "base": self.learner.objective.star.log_base.exp().item(),
            "alpha": alpha,
        }

    def _require_finite(self, values: Tensor) -> None:
        if values.isfinite().all():
            return
        done = len(self.history)
        kept = f"The checkpoint of epoch {done} is kept" if done else "No epoch had finished"
        raise DivergedError(
            f"Training diverged in epoch {done + 1}: the loss is no longer finite. {kept}. "
            "Try a lower training.learning_rate or a higher loss.temperature, with a new --out."
        )

    def _score_sample(self, queue: QueueShard) -> Sample | None:
        size = max(MIN_SCORE_ROWS, SCORE_ROWS_PER_CATEGORY * self.settings.category_count)
        return gather_sample(queue.keys, self.shard, size)

    def _score(self, queue: QueueShard) -> float | None:
        """The label-free score, on rank 0."""
        sample = self._score_sample(queue)
        if sample is None:
            return None
        quick = self.settings.updated({"categories.restarts": 1})
        centroids = find_centroids(*sample, quick.categories, quick.seed)
        categories = (sample.embeddings @ centroids.vectors.T).argmax(axis=1)
        return neighbor_agreement(categories, self._untrained_neighbors)

    def _state(self) -> dict[str, Tensor]:
        history = bytearray(json.dumps(self.history).encode())
        return {
            **self.learner.state(),
            "history": torch.frombuffer(history, dtype=torch.uint8),
            "untrained_neighbors": torch.from_numpy(self._untrained_neighbors),
        }

    def _restore(self, state: dict[str, Tensor]) -> None:
        self.learner.restore(state)
        self.history = json.loads(state["history"].numpy().tobytes())
        self._untrained_neighbors = state["untrained_neighbors"].numpy()


def load_step(shard: Shard, batch: Batch, positives: np.ndarray, device: torch.device) -> Step:
    return Step(
        *take_inputs(shard.inputs, shard.lengths, batch.rows, device),
        labels=to_device(shard.labels[batch.rows], device).long(),
        positives=to_device(positives[batch.rows], device).long(),
        rows=to_device(batch.rows[: batch.real], device),
        global_real=batch.global_real,
    )
