"""The loop of epochs and checkpoints that every rank runs, in training and in pre-training."""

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
from star_dist.sizes import Sizes
from star_dist.training.batches import Batch, epoch_batches, steps_per_epoch
from star_dist.training.checkpoints import Checkpoints, as_history, as_tensor
from star_dist.training.embeddings import Embeddings, OnDemand
from star_dist.training.history import Metrics, Stopping
from star_dist.training.optimizer import Optimizer, rate_factor
from star_dist.training.scoring import Labelled, Scorer
from star_dist.training.step_checkpoints import StepCheckpoint, StepCheckpoints

# Reading the loss makes the host wait for the device, so it is checked only this often.
STEPS_PER_CHECK = 50


class Callbacks:
    """The loop calls these on rank 0. They do nothing, so override what you need."""

    def on_step(self, done: int, total: int) -> None:
        """Take note of a finished step. The counts are over the whole run."""

    def on_epoch(self, history: list[Metrics]) -> None:
        """Take note of every epoch's metrics so far, after a checkpoint and on resuming."""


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


class EpochLoop(ABC):
    """One rank's part in running epochs, saving checkpoints and resuming from them.

    Args:
        lengths: the length of each row that this rank trains on.
        rows: how many rows all ranks train on.
        stopping: the rule that ends the epochs and chooses one of them.
    """

    loss_names: tuple[str, ...]
    learner: Optimizer
    title: str  # What an error calls this stage
    remedy: str  # What to try if it diverges
    file_names: tuple[str, str]  # How the names of its epoch and step checkpoints start
    seed_stream: int  # Keeps the random numbers of its steps apart from the other stage's

    def __init__(
        self,
        settings: Settings,
        shard: Shard,
        device: torch.device,
        lengths: np.ndarray,
        rows: int,
        stopping: Stopping,
    ) -> None:
        self.settings = settings
        self.shard = shard
        self.device = device
        self.sizes = Sizes(settings, shard.corpus_rows)
        self.batch_size = self.sizes.batch
        self.steps = steps_per_epoch(rows, self.batch_size)
        self.history: list[Metrics] = []
        self._lengths, self._rows = lengths, rows
        self._stopping, self._scheduled_epochs = stopping, stopping.epochs
        self._is_rank_0 = collectives.rank() == 0
        collectives.stop_gloo_preempting()

    @abstractmethod
    def _steps(self, state: Epoch, batches: list[Batch]) -> Iterator[TakeStep]:
        """Yield the steps that are left of the epoch's `batches`."""

    @abstractmethod
    def _evaluate(self) -> Metrics:
        """Measure the weights that an epoch has left."""

    @abstractmethod
    def _epoch_metrics(self, state: Epoch, losses: Tensor) -> Metrics:
        """Return what an epoch records of its steps, given their `losses` summed over ranks."""

    def _before_first_epoch(self) -> None:  # noqa: B027
        """Prepare a run that has no checkpoint."""

    def _held_at_start(self) -> dict[str, Tensor]:
        """Return the tensors that a new epoch starts with."""
        return {}

    def _run_epochs(self, checkpoints: Checkpoints, callbacks: Callbacks) -> None:
        """Train from the latest checkpoint to the end, and leave the kept epoch's weights."""
        folder, (epoch_name, step_name) = checkpoints.folder, self.file_names
        checkpoints = Checkpoints(folder, checkpoints.keep, epoch_name)
        inside = StepCheckpoints(folder, self.settings.runtime.checkpoint_minutes, step_name)
        epoch, stopping = self._resume(checkpoints, inside), self._stopping
        if self.history and self._is_rank_0:
            callbacks.on_epoch(self.history)

        while not stopping.is_done(self.history):
            epoch = epoch or self._start_epoch()
            metrics, started = self._train_epoch(epoch, inside, callbacks), epoch.started
            epoch = None  # This frees the old queue before the new one is made.
            metrics |= self._evaluate()
            seconds = time.perf_counter() - started
            metrics |= {"seconds": seconds, "rows_per_second": self._rows / seconds}
            self.history.append(collectives.broadcast(metrics))
            self._save_epoch(checkpoints, protect=stopping.kept_epoch(self.history))
            if self._is_rank_0:
                callbacks.on_epoch(self.history)
            inside.clear()

        if (kept := stopping.kept_epoch(self.history)) < len(self.history):
            self.learner.restore(checkpoints.load(kept))

    def _resume(self, checkpoints: Checkpoints, inside: StepCheckpoints) -> Epoch | None:
        """Restore the latest checkpoint. If that lies inside an epoch, return the epoch."""
        saved = collectives.broadcast(checkpoints.epochs() if self._is_rank_0 else None)
        if partway := inside.latest(after_step=max(saved, default=0) * self.steps):
            return self._continue_epoch(partway)
        if saved:
            self._restore(checkpoints.load(saved[-1]))
        else:
            self._before_first_epoch()
        return None

    def _start_epoch(self) -> Epoch:
        losses = torch.zeros(len(self.loss_names), dtype=torch.float64, device=self.device)
        return Epoch(losses, time.perf_counter(), self._held_at_start())

    def _continue_epoch(self, partway: StepCheckpoint) -> Epoch:
        self._restore(partway.shared)
        held = {name: tensor.clone() for name, tensor in partway.own.items()}
        losses, seconds = held.pop("losses").to(self.device), held.pop("seconds").item()
        steps_done = partway.step - len(self.history) * self.steps
        return Epoch(losses, time.perf_counter() - seconds, held, steps_done)

    def _train_epoch(self, state: Epoch, inside: StepCheckpoints, callbacks: Callbacks) -> Metrics:
        settings, epoch = self.settings, len(self.history)
        batches = epoch_batches(
            self._lengths,
            corpus_rows=self._rows,
            batch_size=self.batch_size,
            rank=collectives.rank(),
            world_size=collectives.world_size(),
            seed=settings.seed,
            epoch=epoch,
        )
        scheduled = self.steps * self._scheduled_epochs
        scale = self.sizes.learning_rate_scale
        for take_step in self._steps(state, list(batches)):
            number = epoch * self.steps + state.steps_done
            seed_torch(settings.seed, self.seed_stream, number, collectives.rank())
            rate = scale * rate_factor(number, scheduled, settings.training.warmup)
            state.losses += take_step(rate)
            del take_step  # It holds the queue, which should go before the next is made.
            state.steps_done += 1
            if (number + 1) % STEPS_PER_CHECK == 0:
                self._finite_sum(state.losses)
            if inside.is_due():
                self._save_inside_epoch(inside, number + 1, state)
            if self._is_rank_0:
                callbacks.on_step(number + 1, self.steps * self._stopping.epochs)
        return {"epoch": epoch + 1, **self._epoch_metrics(state, self._finite_sum(state.losses))}

    def _save_epoch(self, checkpoints: Checkpoints, protect: int) -> None:
        state = self._state()
        if self._is_rank_0:
            checkpoints.save(len(self.history), state, protect)

    def _save_inside_epoch(self, inside: StepCheckpoints, step: int, epoch: Epoch) -> None:
        seconds = torch.tensor(time.perf_counter() - epoch.started)
        own = {name: t.cpu() for name, t in {**epoch.held, "losses": epoch.losses}.items()}
        sums = [t.sum(dtype=torch.float32) for t in own.values() if t.is_floating_point()]
        self._finite_sum(torch.stack(sums).sum().to(self.device))
        inside.save(step, self._state(), {**own, "seconds": seconds})

    def _finite_sum(self, values: Tensor) -> Tensor:
        """Return the sum of `values` over ranks. Every rank raises if it is not finite."""
        total, done = collectives.sum_over_ranks(values), len(self.history)
        if total.isfinite().all():
            return total
        kept = f"The checkpoint of epoch {done} is kept" if done else "No epoch had finished"
        raise DivergedError(
            f"{self.title} diverged in epoch {done + 1}: the loss is no longer finite. {kept}. "
            f"Try {self.remedy}, with a new --out."
        )

    def _state(self) -> dict[str, Tensor]:
        """Return the content of a checkpoint. Every rank must call this."""
        return {**self.learner.state(), "history": as_tensor(self.history)}

    def _restore(self, state: dict[str, Tensor]) -> None:
        self.learner.restore(state)
        self.history = as_history(state["history"])


class Training(EpochLoop):
    """One rank's part in training `encoder`, which is changed in place. A method subclasses it."""

    title = "Training"
    remedy = "a lower training.learning_rate or a higher loss.temperature"
    file_names = ("epoch", "step")
    seed_stream = 2

    def __init__(
        self,
        settings: Settings,
        encoder: Encoder,
        shard: Shard,
        device: torch.device,
        labelled: Labelled | None,
    ) -> None:
        stopping = Stopping.of(settings.training)
        super().__init__(settings, shard, device, shard.lengths, shard.corpus_rows, stopping)
        self.encoder = encoder
        self.is_large = self.sizes.is_large
        self.scorer = Scorer(settings, encoder, shard, labelled)
        self._scheduled_epochs = max(stopping.epochs, settings.training.schedule_epochs or 0)
        # For a small corpus, one pass serves both an epoch's score and the next one's queue.
        self._scored: Embeddings | None = None
        seed_torch(settings.seed, 1)  # The method draws its own weights next.

    def run(self, checkpoints: Checkpoints, callbacks: Callbacks) -> Embeddings:
        """Train to the end, and return the fp32 embeddings of this rank's rows."""
        self._run_epochs(checkpoints, callbacks)
        scored, self._scored = self._scored, None
        keeps_last = self._stopping.kept_epoch(self.history) == len(self.history)
        if scored is not None and keeps_last and not self.learner.bf16:
            return scored
        return self._embeddings(bf16=False)

    def own_centroids(self) -> np.ndarray | None:
        """Return the centroids that the method has learned, or None to leave them to clustering."""
        return None

    def _before_training(self, untrained: Embeddings) -> None:
        self.scorer.start(self.scorer.sample(untrained))

    def _held_from(self, embeddings: Embeddings) -> dict[str, Tensor]:
        """Return what an epoch starts with, given the embeddings under the current weights."""
        return {}

    def _after_epoch(self, embeddings: Embeddings) -> Metrics:
        return self.scorer.scores(self.scorer.sample(embeddings))

    def _before_first_epoch(self) -> None:
        self._scored = self._embeddings(self.learner.bf16)
        self._before_training(self._scored)

    def _held_at_start(self) -> dict[str, Tensor]:
        scored, self._scored = self._scored, None
        return self._held_from(self._embeddings(self.learner.bf16) if scored is None else scored)

    def _epoch_metrics(self, state: Epoch, losses: Tensor) -> Metrics:
        return dict(zip(self.loss_names, (losses / self._rows).tolist(), strict=True))

    def _evaluate(self) -> Metrics:
        self._scored = self._embeddings(self.learner.bf16)
        return self._after_epoch(self._scored)

    def _embeddings(self, bf16: bool) -> Embeddings:
        """Embed this rank's rows. A large corpus is embedded on demand, so one row is checked."""
        on_demand = OnDemand(self.encoder, self.shard, bf16)
        first = on_demand[np.arange(1 if self.is_large else len(self.shard.slots))]
        self._finite_sum(first.sum())
        return on_demand if self.is_large else first

    def _state(self) -> dict[str, Tensor]:
        neighbors = torch.from_numpy(self.scorer.untrained_neighbors)
        return {**super()._state(), "untrained_neighbors": neighbors}

    def _restore(self, state: dict[str, Tensor]) -> None:
        super()._restore(state)
        self.scorer.untrained_neighbors = state["untrained_neighbors"].numpy()
