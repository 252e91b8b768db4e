"""The epochs of STAR-DOWN (sections 4.2 and 4.3), run in step by every rank."""

import itertools
import json
import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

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
from star_dist.training.midpoints import Midpoint, Midpoints
from star_dist.training.objective import LOSS_NAMES, Objective, Step
from star_dist.training.scoring import Labelled, Scorer

# Reading the loss makes the host wait for the device, so it is checked only this often.
STEPS_PER_CHECK = 50
STEPS_PER_LOOK_AT_THE_CLOCK = {"cpu": 1, "cuda": STEPS_PER_CHECK}  # That is a collective.


class Callbacks:
    """Called on rank 0. These do nothing: override what you need."""

    def on_step(self, done: int, total: int) -> None:
        """After each step, with the counts over the whole run."""

    def on_epoch(self, history: list[Metrics]) -> None:
        """After each checkpoint and on resuming, with the metrics of every epoch so far."""


@dataclass
class _Epoch:
    """This rank's part in the epoch under way."""

    queue: QueueShard
    positives: np.ndarray
    losses: Tensor  # Summed over the steps so far
    steps_done: int
    started: float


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
        labelled: Labelled | None = None,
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
        self.scorer = Scorer(settings, encoder, shard, labelled)
        self._is_first = collectives.rank() == 0

    def run(self, checkpoints: Checkpoints, callbacks: Callbacks) -> Tensor:
        """Train from the latest checkpoint to the end.

        Returns the fp32 embeddings of this rank's rows under the final weights.
        """
        midpoints = Midpoints(checkpoints.folder, self.settings.runtime.checkpoint_minutes)
        saved = collectives.from_first(checkpoints.epochs() if self._is_first else None)
        epoch = None
        if midpoint := midpoints.latest(after_step=max(saved, default=0) * self.steps):
            epoch = self._continue_epoch(midpoint)
        elif saved:
            self._restore(checkpoints.load(saved[-1]))
        queue = epoch.queue if epoch else self._fill_queue()
        if not (saved or midpoint):
            self.scorer.start(queue.keys)
        if self.history and self._is_first:
            callbacks.on_epoch(self.history)
        del midpoint

        while not is_done(self.history, self.settings.training):
            epoch = epoch or self._start_epoch(queue)
            metrics, started = self._train_epoch(epoch, midpoints, callbacks), epoch.started
            # One pass serves both this epoch's score and the next epoch's queue.
            epoch = None
            del queue
            queue = self._fill_queue()
            scores = self.scorer.scores(queue.keys)
            seconds = time.perf_counter() - started
            speed = {"seconds": seconds, "rows_per_second": self.shard.corpus_rows / seconds}
            self.history.append(collectives.from_first({**metrics, **scores, **speed}))
            if self._is_first:
                protect = kept_epoch(self.history, self.settings.training)
                checkpoints.save(len(self.history), self._state(), protect)
                callbacks.on_epoch(self.history)
            midpoints.clear()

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

    def _start_epoch(self, queue: QueueShard) -> _Epoch:
        started = time.perf_counter()
        k = min(self.settings.neighbor_count(self.shard.corpus_rows), self.shard.corpus_rows - 1)
        losses = torch.zeros(len(LOSS_NAMES), dtype=torch.float64, device=self.device)
        return _Epoch(queue, find_positives(queue, self.search, k), losses, 0, started)

    def _continue_epoch(self, midpoint: Midpoint) -> _Epoch:
        self._restore(midpoint.shared)
        keys, losses = (
            midpoint.own[name].to(self.device, copy=True) for name in ("keys", "losses")
        )
        return _Epoch(
            QueueShard(keys, self.shard.slots.start, self.settings.runtime.loss_memory_mb),
            midpoint.own["positives"].numpy(),
            losses,
            steps_done=midpoint.step - len(self.history) * self.steps,
            started=time.perf_counter() - midpoint.own["seconds"].item(),
        )

    def _save_midpoint(self, midpoints: Midpoints, step: int, epoch: _Epoch) -> None:
        self._require_finite(collectives.sum_over_ranks(epoch.losses + epoch.queue.keys.sum()))
        own = {
            "keys": epoch.queue.keys.cpu(),
            "positives": torch.from_numpy(epoch.positives),
            "losses": epoch.losses.cpu(),
            "seconds": torch.tensor(time.perf_counter() - epoch.started),
        }
        midpoints.save(step, self._state() if self._is_first else {}, own)

    def _train_epoch(self, state: _Epoch, midpoints: Midpoints, callbacks: Callbacks) -> Metrics:
        settings, training, epoch = self.settings, self.settings.training, len(self.history)
        rows, total_steps = self.shard.corpus_rows, self.steps * training.epochs
        queue, positives, losses = state.queue, state.positives, state.losses
        alpha = alpha_at(settings.neighbors.alphas, epoch, training.epochs)
        weights = rank_weights(alpha, positives.shape[1] - 1).to(self.device)
        batches = epoch_batches(
            self.shard.lengths,
            corpus_rows=rows,
            batch_size=training.batch_size,
            rank=collectives.rank(),
            world_size=collectives.world_size(),
            seed=settings.seed,
            epoch=epoch,
        )
        numbered = enumerate(batches, start=epoch * self.steps)
        for number, batch in itertools.islice(numbered, state.steps_done, None):
            seed_torch(settings.seed, 2, number, collectives.rank())
            step = load_step(self.shard, batch, positives, self.device)
            losses += self.learner.backward(step, queue, weights)
            self.learner.update(step, queue, rate_factor(number, total_steps, training.warmup))
            if (number + 1) % STEPS_PER_CHECK == 0:
                self._require_finite(collectives.sum_over_ranks(losses))
            looks = (number + 1) % STEPS_PER_LOOK_AT_THE_CLOCK[self.device.type] == 0
            if looks and midpoints.is_due():
                self._save_midpoint(midpoints, number + 1, state)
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

    def _state(self) -> dict[str, Tensor]:
        history = bytearray(json.dumps(self.history).encode())
        return {
            **self.learner.state(),
            "history": torch.frombuffer(history, dtype=torch.uint8),
            "untrained_neighbors": torch.from_numpy(self.scorer.untrained_neighbors),
        }

    def _restore(self, state: dict[str, Tensor]) -> None:
        self.learner.restore(state)
        self.history = json.loads(state["history"].numpy().tobytes())
        self.scorer.untrained_neighbors = state["untrained_neighbors"].numpy()


def load_step(shard: Shard, batch: Batch, positives: np.ndarray, device: torch.device) -> Step:
    return Step(
        *take_inputs(shard.inputs, shard.lengths, batch.rows, device),
        labels=to_device(shard.labels[batch.rows], device).long(),
        positives=to_device(positives[batch.rows], device).long(),
        rows=to_device(batch.rows[: batch.real], device),
        global_real=batch.global_real,
    )
