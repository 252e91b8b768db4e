"""The epochs of a training, with their scores and checkpoints, run in step by every rank."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from star_dist import collectives
from star_dist.config import Settings
from star_dist.corpus.shard import Shard
from star_dist.encoders.base import Encoder
from star_dist.errors import DivergedError
from star_dist.training.batches import Batch, epoch_batches, steps_per_epoch
from star_dist.training.checkpoints import Checkpoints, as_history, as_tensor
from star_dist.training.embeddings import Embeddings, OnDemand
from star_dist.training.history import Metrics, is_done, kept_epoch
from star_dist.training.optimizer import Optimizer, rate_factor
from star_dist.training.scoring import Labelled, Scorer
from star_dist.training.step_checkpoints import StepCheckpoint, StepCheckpoints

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
class Epoch:
    """This rank's part in the epoch under way."""

    losses: Tensor  # Summed over the steps so far
    started: float
    held: dict[str, Tensor]  # What the method needs to go on from a step checkpoint
    steps_done: int = 0


TakeStep = Callable[[float], Tensor]
"""Moves the weights at a share of the peak rates, and returns this rank's summed losses."""


def seed_torch(*parts: int) -> None:
    """Make torch's next random numbers depend on `parts` alone."""
    seed = int(np.random.SeedSequence(parts).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


class Training(ABC):
    """One rank's part in training `encoder`, which is changed in place. A method subclasses it."""

    loss_names: tuple[str, ...]
    learner: Optimizer

    def __init__(
        self,
        settings: Settings,
        encoder: Encoder,
        shard: Shard,
        device: torch.device,
        labelled: Labelled | None,
    ) -> None:
        self.settings = settings
        self.encoder = encoder
        self.shard = shard
        self.device = device
        self.batch_size = settings.batch_rows(shard.corpus_rows)
        self.steps = steps_per_epoch(shard.corpus_rows, self.batch_size)
        self.is_large = settings.is_large(shard.corpus_rows)
        self.history: list[Metrics] = []
        self.scorer = Scorer(settings, encoder, shard, labelled)
        self._is_rank_0 = collectives.rank() == 0
        seed_torch(settings.seed, 1)  # For the method's own weights.

    @abstractmethod
    def _steps(self, state: Epoch, batches: list[Batch]) -> Iterator[TakeStep]:
        """The steps that are left of the epoch's `batches`."""

    def _before_training(self, untrained: Embeddings) -> None:
        self.scorer.start(self.scorer.sample(untrained))

    def _held_from(self, embeddings: Embeddings | None) -> dict[str, Tensor]:
        """What an epoch starts with, given the embeddings under the current weights."""
        return {}

    def _method_metrics(self, state: Epoch) -> Metrics:
        return {}

    def _after_epoch(self, embeddings: Embeddings) -> Metrics:
        return self.scorer.scores(self.scorer.sample(embeddings))

    def own_centroids(self) -> np.ndarray | None:
        """Those that the method has learned, if the categories are not to come from clustering."""
        return None

    def run(self, checkpoints: Checkpoints, callbacks: Callbacks) -> Embeddings:
        """Train from the latest checkpoint to the end.

        Returns the fp32 embeddings of this rank's rows under the final weights.
        """
        step_checkpoints = StepCheckpoints(
            checkpoints.folder, self.settings.runtime.checkpoint_minutes
        )
        saved = collectives.broadcast(checkpoints.epochs() if self._is_rank_0 else None)
        epoch, embeddings = None, None
        if partway := step_checkpoints.latest(after_step=max(saved, default=0) * self.steps):
            epoch = self._continue_epoch(partway)
        else:
            if saved:
                self._restore(checkpoints.load(saved[-1]))
            embeddings = self._embeddings(self.learner.bf16)
            if not saved:
                self._before_training(embeddings)
        if self.history and self._is_rank_0:
            callbacks.on_epoch(self.history)
        del partway

        while not is_done(self.history, self.settings.training):
            epoch = epoch or self._start_epoch(embeddings)
            metrics, started = self._train_epoch(epoch, step_checkpoints, callbacks), epoch.started
            epoch = embeddings = None  # Frees the old queue before the new one is made.
            # For a small corpus, one pass serves both this epoch's score and the next one's queue.
            embeddings = self._embeddings(self.learner.bf16)
            scores = self._after_epoch(embeddings)
            seconds = time.perf_counter() - started
            speed = {"seconds": seconds, "rows_per_second": self.shard.corpus_rows / seconds}
            self.history.append(collectives.broadcast({**metrics, **scores, **speed}))
            if self._is_rank_0:
                protect = kept_epoch(self.history, self.settings.training)
                checkpoints.save(len(self.history), self._state(), protect)
                callbacks.on_epoch(self.history)
            step_checkpoints.clear()

        if (kept := kept_epoch(self.history, self.settings.training)) < len(self.history):
            self.learner.restore(checkpoints.load(kept))
        elif embeddings is not None and not self.learner.bf16:
            return embeddings
        return self._embeddings(bf16=False)

    def _embeddings(self, bf16: bool) -> Embeddings:
        """Those of a large corpus are never all held, so only a few are checked."""
        on_demand = OnDemand(self.encoder, self.shard, bf16)
        first = on_demand[np.arange(1 if self.is_large else len(self.shard.slots))]
        self._require_finite(collectives.sum_over_ranks(first.sum()))
        return on_demand if self.is_large else first

    def _start_epoch(self, embeddings: Embeddings | None) -> Epoch:
        losses = torch.zeros(len(self.loss_names), dtype=torch.float64, device=self.device)
        return Epoch(losses, time.perf_counter(), self._held_from(embeddings))

    def _continue_epoch(self, partway: StepCheckpoint) -> Epoch:
        self._restore(partway.shared)
        held = {name: tensor.clone() for name, tensor in partway.own.items()}
        losses, seconds = held.pop("losses").to(self.device), held.pop("seconds").item()
        steps_done = partway.step - len(self.history) * self.steps
        return Epoch(losses, time.perf_counter() - seconds, held, steps_done)

    def _save_inside_epoch(
        self, step_checkpoints: StepCheckpoints, step: int, epoch: Epoch
    ) -> None:
        seconds = torch.tensor(time.perf_counter() - epoch.started)
        own = {name: t.cpu() for name, t in {**epoch.held, "losses": epoch.losses}.items()}
        total = torch.stack(
            [t.sum(dtype=torch.float32) for t in own.values() if t.is_floating_point()]
        )
        self._require_finite(collectives.sum_over_ranks(total.sum().to(self.device)))
        step_checkpoints.save(
            step, self._state() if self._is_rank_0 else {}, {**own, "seconds": seconds}
        )

    def _train_epoch(
        self, state: Epoch, step_checkpoints: StepCheckpoints, callbacks: Callbacks
    ) -> Metrics:
        settings, training, epoch = self.settings, self.settings.training, len(self.history)
        batches = epoch_batches(
            self.shard.lengths,
            corpus_rows=self.shard.corpus_rows,
            batch_size=self.batch_size,
            rank=collectives.rank(),
            world_size=collectives.world_size(),
            seed=settings.seed,
            epoch=epoch,
        )
        scheduled = self.steps * max(training.epochs, training.schedule_epochs or 0)
        for take_step in self._steps(state, list(batches)):
            number = epoch * self.steps + state.steps_done
            seed_torch(settings.seed, 2, number, collectives.rank())
            state.losses += take_step(rate_factor(number, scheduled, training.warmup))
            del take_step  # It holds the queue, which should go before the next is made.
            state.steps_done += 1
            if (number + 1) % STEPS_PER_CHECK == 0:
                self._require_finite(collectives.sum_over_ranks(state.losses))
            looks = (number + 1) % STEPS_PER_LOOK_AT_THE_CLOCK[self.device.type] == 0
            if looks and step_checkpoints.is_due():
                self._save_inside_epoch(step_checkpoints, number + 1, state)
            if self._is_rank_0:
                callbacks.on_step(number + 1, self.steps * training.epochs)
        means = collectives.sum_over_ranks(state.losses) / self.shard.corpus_rows
        self._require_finite(means)
        losses = dict(zip(self.loss_names, means.tolist(), strict=True))
        return {"epoch": epoch + 1, **losses, **self._method_metrics(state)}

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
