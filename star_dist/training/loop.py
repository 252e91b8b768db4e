"""The epochs of STAR (sections 4.2 and 4.3), run in step by every rank."""

import time
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from star_dist.config import Settings
from star_dist.corpus.shard import Shard
from star_dist.encoders.base import Encoder
from star_dist.errors import DivergedError
from star_dist.memory import collectives
from star_dist.memory.positives import alpha_at
from star_dist.memory.queue import QueueShard
from star_dist.memory.sampled import SampledQueueShard
from star_dist.memory.variants import Rows, make_variant
from star_dist.neighbors.search import NeighborSearch
from star_dist.training.batches import Batch, epoch_batches, steps_per_epoch
from star_dist.training.checkpoints import Checkpoints, as_history, as_tensor
from star_dist.training.embeddings import Embeddings, OnDemand
from star_dist.training.history import Metrics, is_done, kept_epoch
from star_dist.training.learner import Learner
from star_dist.training.loading import load_steps
from star_dist.training.midpoints import Midpoint, Midpoints
from star_dist.training.objective import LOSS_NAMES, Objective
from star_dist.training.optimizer import rate_factor
from star_dist.training.rounds import Round, epoch_rounds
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

    losses: Tensor  # Summed over the steps so far
    started: float
    steps_done: int = 0
    recalls: list[float] = field(default_factory=list)  # Of each round's index, if approximate
    keys: Tensor | None = None  # Of the round under way, as are the positives
    positives: np.ndarray | None = None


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
        self.variant = make_variant(settings, shard.corpus_rows, search)
        self.device = device
        seed_torch(settings.seed, 1)
        self.learner = Learner(Objective(encoder, label_count, settings.loss), settings, device)
        self.steps = steps_per_epoch(shard.corpus_rows, settings.training.batch_size)
        self.is_large = settings.is_large(shard.corpus_rows)
        self.rounds = settings.round_count(shard.corpus_rows)
        self.history: list[Metrics] = []
        self.scorer = Scorer(settings, encoder, shard, labelled)
        self._is_first = collectives.rank() == 0

    def run(self, checkpoints: Checkpoints, callbacks: Callbacks) -> Embeddings:
        """Train from the latest checkpoint to the end.

        Returns the fp32 embeddings of this rank's rows under the final weights.
        """
        midpoints = Midpoints(checkpoints.folder, self.settings.runtime.checkpoint_minutes)
        saved = collectives.from_first(checkpoints.epochs() if self._is_first else None)
        epoch, embeddings = None, None
        if midpoint := midpoints.latest(after_step=max(saved, default=0) * self.steps):
            epoch = self._continue_epoch(midpoint)
        else:
            if saved:
                self._restore(checkpoints.load(saved[-1]))
            embeddings = self._embeddings(self.learner.bf16)
            if not saved:
                self.scorer.start(embeddings)
        if self.history and self._is_first:
            callbacks.on_epoch(self.history)
        del midpoint

        while not is_done(self.history, self.settings.training):
            epoch = epoch or self._start_epoch(embeddings)
            metrics, started = self._train_epoch(epoch, midpoints, callbacks), epoch.started
            epoch = embeddings = None  # Frees the old queue before the new one is made.
            # For a small corpus, one pass serves both this epoch's score and the next one's queue.
            embeddings = self._embeddings(self.learner.bf16)
            scores = self.scorer.scores(embeddings)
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
        elif embeddings is not None and not self.learner.bf16:
            return embeddings
        return self._embeddings(bf16=False)

    def queue_of(self, keys: Tensor) -> QueueShard:
        """This rank's shard of a round's queue, whose slots run through the ranks in turn."""
        start = sum(collectives.all_gather_objects(len(keys))[: collectives.rank()])
        scale, loss = self.settings.scale, self.settings.loss
        if self.is_large and scale.keys and self.variant.keys_are_rows and not loss.plugin:
            return SampledQueueShard(keys, start, scale.keys, scale.positives)
        return QueueShard(keys, start, self.settings.runtime.loss_memory_mb)

    def _embeddings(self, bf16: bool) -> Embeddings:
        """Those of a large corpus are never all held, so only a few are checked."""
        on_demand = OnDemand(self.encoder, self.shard, bf16)
        first = on_demand[np.arange(1 if self.is_large else len(self.shard.slots))]
        self._require_finite(collectives.sum_over_ranks(first.sum()))
        return on_demand if self.is_large else first

    def _start_epoch(self, embeddings: Embeddings | None) -> _Epoch:
        losses = torch.zeros(len(LOSS_NAMES), dtype=torch.float64, device=self.device)
        keys = embeddings if isinstance(embeddings, Tensor) else None
        return _Epoch(losses, time.perf_counter(), keys=keys)

    def _continue_epoch(self, midpoint: Midpoint) -> _Epoch:
        self._restore(midpoint.shared)
        own = midpoint.own
        return _Epoch(
            own["losses"].to(self.device, copy=True),
            started=time.perf_counter() - own["seconds"].item(),
            steps_done=midpoint.step - len(self.history) * self.steps,
            recalls=own["recalls"].tolist() if "recalls" in own else [],
            keys=own["keys"].to(self.device, copy=True),
            positives=own["positives"].numpy(),
        )

    def _save_midpoint(self, midpoints: Midpoints, step: int, epoch: _Epoch) -> None:
        assert epoch.keys is not None and epoch.positives is not None
        total = epoch.losses + epoch.keys.sum(dtype=torch.float32)
        self._require_finite(collectives.sum_over_ranks(total))
        own = {
            "keys": epoch.keys.cpu(),
            "positives": torch.from_numpy(epoch.positives),
            "losses": epoch.losses.cpu(),
            "seconds": torch.tensor(time.perf_counter() - epoch.started),
        }
        if epoch.recalls:
            own["recalls"] = torch.tensor(epoch.recalls, dtype=torch.float64)
        midpoints.save(step, self._state() if self._is_first else {}, own)

    def _train_epoch(self, state: _Epoch, midpoints: Midpoints, callbacks: Callbacks) -> Metrics:
        settings, training, epoch = self.settings, self.settings.training, len(self.history)
        rows = self.shard.corpus_rows
        batches = list(
            epoch_batches(
                self.shard.lengths,
                corpus_rows=rows,
                batch_size=training.batch_size,
                rank=collectives.rank(),
                world_size=collectives.world_size(),
                seed=settings.seed,
                epoch=epoch,
            )
        )
        for number, part in enumerate(epoch_rounds(batches, self.rounds), epoch * self.rounds):
            alpha = alpha_at(settings.neighbors.alphas, number, training.epochs * self.rounds)
            if part.steps.stop >= state.steps_done:  # Or it ended before the midpoint.
                self._train_round(state, part, batches, alpha, midpoints, callbacks)
                state.keys = state.positives = None
        means = collectives.sum_over_ranks(state.losses) / rows
        self._require_finite(means)
        return {
            "epoch": epoch + 1,
            **dict(zip(LOSS_NAMES, means.tolist(), strict=True)),
            **self.learner.objective.star.metrics(),
            "alpha": alpha,
            **({"recall": float(np.mean(state.recalls))} if state.recalls else {}),
        }

    def _fill_round(self, state: _Epoch, part: Round) -> tuple[QueueShard, np.ndarray]:
        """The round's queue and positives, made unless `state` has them."""
        if state.keys is None:
            on_demand = OnDemand(self.encoder, self.shard, self.learner.bf16, torch.half)
            state.keys = on_demand[part.rows]
            self._require_finite(collectives.sum_over_ranks(state.keys.sum(dtype=torch.float32)))
        if state.positives is None:
            rows = Rows(state.keys, self.shard.labels[part.rows], len(self.history))
            state.keys, state.positives = self.variant.fill(rows)
            if self.search.recall is not None:
                state.recalls.append(self.search.recall)
        return self.queue_of(state.keys), state.positives

    def _train_round(
        self,
        state: _Epoch,
        part: Round,
        batches: list[Batch],
        alpha: float,
        midpoints: Midpoints,
        callbacks: Callbacks,
    ) -> None:
        training = self.settings.training
        queue, positives = self._fill_round(state, part)
        weights = self.variant.weights(alpha, positives.shape[1]).to(self.device)
        left = batches[state.steps_done : part.steps.stop]
        scheduled = self.steps * max(training.epochs, training.schedule_epochs or 0)
        for step in load_steps(self.shard, left, part.rows, positives, self.device):
            number = len(self.history) * self.steps + state.steps_done
            seed_torch(self.settings.seed, 2, number, collectives.rank())
            state.losses += self.learner.backward(step, queue, weights)
            rate = rate_factor(number, scheduled, training.warmup)
            if self.variant.keys_are_rows:
                self.learner.update(step, queue, rate)
            else:
                self.learner.step(rate)
            state.steps_done += 1
            if (number + 1) % STEPS_PER_CHECK == 0:
                self._require_finite(collectives.sum_over_ranks(state.losses))
            looks = (number + 1) % STEPS_PER_LOOK_AT_THE_CLOCK[self.device.type] == 0
            if looks and midpoints.is_due():
                self._save_midpoint(midpoints, number + 1, state)
            if self._is_first:
                callbacks.on_step(number + 1, self.steps * training.epochs)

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
        return {
            **self.learner.state(),
            "history": as_tensor(self.history),
            "untrained_neighbors": torch.from_numpy(self.scorer.untrained_neighbors),
        }

    def _restore(self, state: dict[str, Tensor]) -> None:
        self.learner.restore(state)
        self.history = as_history(state["history"])
        self.scorer.untrained_neighbors = state["untrained_neighbors"].numpy()
