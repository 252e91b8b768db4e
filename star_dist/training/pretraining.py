"""Multi-task pre-training (STAR, section 4.1): coarse cross-entropy and masked language modelling.

It trains on four rows in five, and keeps the epoch with the best coarse accuracy on the fifth.
"""

import time
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from star_dist import collectives
from star_dist.config import Settings
from star_dist.corpus.shard import NO_LABEL, Shard
from star_dist.encoders.base import EMBED_BATCH_ROWS, Encoder, take_inputs, to_device
from star_dist.errors import DivergedError, InputError
from star_dist.losses.coarse import CoarseLoss
from star_dist.training.batches import Batch, epoch_batches, steps_per_epoch
from star_dist.training.checkpoints import Checkpoints, as_history, as_tensor
from star_dist.training.history import Metrics, best_epoch
from star_dist.training.loop import STEPS_PER_LOOK_AT_THE_CLOCK, Callbacks, seed_torch
from star_dist.training.optimizer import Optimizer, rate_factor
from star_dist.training.step_checkpoints import StepCheckpoints

if TYPE_CHECKING:
    from star_dist.encoders.masked import MaskedLanguageModel

HELD_OUT_EVERY = 5
NAME = "pretraining"


class Tasks(nn.Module):
    """Both losses, as the one module that DDP wraps."""

    def __init__(self, encoder: Encoder, labels: int, masked: "MaskedLanguageModel | None") -> None:
        super().__init__()
        self.encoder = encoder
        self.coarse = CoarseLoss(encoder.dimension, labels)
        self.masked = masked

    def forward(self, inputs: Tensor, lengths: Tensor, labels: Tensor, batch: Batch) -> Tensor:
        """This rank's parts of the global batch's two mean losses."""
        embeddings = self.encoder.plain(inputs, lengths).float()
        coarse = self.coarse(embeddings, labels)[: batch.real].sum() / batch.global_real
        if self.masked is None:
            return torch.stack([coarse, torch.zeros_like(coarse)])
        real_lengths = lengths * (torch.arange(len(lengths), device=lengths.device) < batch.real)
        corrupted, targets = self.masked.corrupt(inputs.long(), real_lengths)
        tokens = collectives.sum_over_ranks((targets >= 0).sum()).clamp(min=1)
        return torch.stack([coarse, self.masked(corrupted, lengths, targets) / tokens])


class Pretraining:
    """One rank's part in pre-training `encoder`, which is changed in place."""

    def __init__(
        self,
        settings: Settings,
        encoder: Encoder,
        masked: "MaskedLanguageModel | None",
        shard: Shard,
        label_count: int,
        device: torch.device,
    ) -> None:
        self.settings = settings
        self.shard = shard
        self.device = device
        seed_torch(settings.seed, 3)
        self.tasks = Tasks(encoder, label_count, masked)
        self.optimizer = Optimizer(self.tasks, settings.training, device)
        # By slot, so that a run that resumes on other workers holds out the same rows.
        is_held = np.arange(shard.slots.start, shard.slots.stop) % HELD_OUT_EVERY == 0
        self.held_out = np.flatnonzero(is_held & (shard.labels != NO_LABEL))
        # The ranks must have as many rows, which leaves at most two of each unused.
        each = min(collectives.all_gather_objects(int((~is_held).sum())))
        if not each:
            raise InputError("There are too few texts to pre-train on. Lower --workers.")
        self.rows = np.flatnonzero(~is_held)[:each]
        self.corpus_rows = each * collectives.world_size()
        self.batch_size = settings.batch_rows(shard.corpus_rows)
        self.steps = steps_per_epoch(self.corpus_rows, self.batch_size)
        self.history: list[Metrics] = []
        self._is_rank_0 = collectives.rank() == 0

    def run(self, checkpoints: Checkpoints, callbacks: Callbacks) -> None:
        """Go on from the latest checkpoint to the end, and leave the best epoch's weights."""
        checkpoints = Checkpoints(checkpoints.folder, checkpoints.keep, NAME)
        minutes = self.settings.runtime.checkpoint_minutes
        step_checkpoints = StepCheckpoints(checkpoints.folder, minutes, f"{NAME}-step")
        saved = collectives.broadcast(checkpoints.epochs() if self._is_rank_0 else None)
        done, sums = 0, torch.zeros(3, dtype=torch.float64)
        if partway := step_checkpoints.latest(after_step=max(saved, default=0) * self.steps):
            self._restore(partway.shared)
            done, sums = partway.step - len(self.history) * self.steps, partway.own["sums"]
        elif saved:
            self._restore(checkpoints.load(saved[-1]))
        del partway
        if self.history and self._is_rank_0:
            callbacks.on_epoch(self.history)

        while not self._is_done():
            metrics = self._train_epoch(done, sums, step_checkpoints, callbacks)
            done, sums = 0, torch.zeros_like(sums)
            self.history.append(collectives.broadcast(metrics))
            if self._is_rank_0:
                checkpoints.save(len(self.history), self._state(), protect=self._best())
                callbacks.on_epoch(self.history)
            step_checkpoints.clear()
        if self._best() < len(self.history):
            self.optimizer.restore(checkpoints.load(self._best()))
        self.tasks.zero_grad()

    def backward(self, batch: Batch) -> Tensor:
        """Leave the gradient of the global batch's loss on every rank. Returns this rank's part."""
        inputs = take_inputs(self.shard.inputs, self.shard.lengths, batch.rows, self.device)
        labels = to_device(self.shard.labels[batch.rows].astype(np.int64), self.device)
        self.tasks.zero_grad()
        with self.optimizer.autocast():
            losses = self.optimizer.parallel(*inputs, labels, batch)
        (losses.sum() * collectives.world_size()).backward()  # DDP divides by that.
        return losses.detach()

    def _train_epoch(
        self, done: int, sums: Tensor, step_checkpoints: StepCheckpoints, callbacks: Callbacks
    ) -> Metrics:
        """`sums` holds the two losses and the seconds of the `done` steps."""
        settings, epoch = self.settings, len(self.history)
        total_steps = self.steps * settings.pretraining.epochs
        started, losses = time.perf_counter() - sums[2].item(), sums[:2].to(self.device, copy=True)
        batches = epoch_batches(
            self.shard.lengths[self.rows],
            corpus_rows=self.corpus_rows,
            batch_size=self.batch_size,
            rank=collectives.rank(),
            world_size=collectives.world_size(),
            seed=settings.seed,
            epoch=epoch,
        )
        for number, batch in enumerate(list(batches)[done:], epoch * self.steps + done):
            seed_torch(settings.seed, 4, number, collectives.rank())
            losses += self.backward(batch._replace(rows=self.rows[batch.rows]))
            self.optimizer.step(rate_factor(number, total_steps, settings.training.warmup))
            looks = (number + 1) % STEPS_PER_LOOK_AT_THE_CLOCK[self.device.type] == 0
            if looks and step_checkpoints.is_due():
                self._finite_sum(losses)
                sums = torch.cat([losses.cpu(), torch.tensor([time.perf_counter() - started])])
                step_checkpoints.save(
                    number + 1, self._state() if self._is_rank_0 else {}, {"sums": sums}
                )
            if self._is_rank_0:
                callbacks.on_step(number + 1, total_steps)
        coarse, masked = (self._finite_sum(losses) / self.steps).tolist()
        return {
            "epoch": epoch + 1,
            "coarse_loss": coarse,
            "masked_loss": masked,
            "coarse_accuracy": self._accuracy(),
            "seconds": time.perf_counter() - started,
        }

    @torch.no_grad()
    def _accuracy(self) -> float:
        shard, size, right = self.shard, EMBED_BATCH_ROWS[self.device.type], 0
        ordered = self.held_out[np.argsort(shard.lengths[self.held_out], kind="stable")]
        self.tasks.eval()
        for first in range(0, len(ordered), size):
            rows = ordered[first : first + size]
            inputs = take_inputs(shard.inputs, shard.lengths, rows, self.device)
            with self.optimizer.autocast():
                logits = self.tasks.coarse.classifier(self.tasks.encoder(*inputs))
            right += int((logits.argmax(dim=1).cpu().numpy() == shard.labels[rows]).sum())
        self.tasks.train()
        right, count = np.sum(collectives.all_gather_objects((right, len(ordered))), axis=0)
        return float(100 * right / max(1, count))

    def _best(self) -> int:
        return best_epoch(self.history, "coarse_accuracy")

    def _is_done(self) -> bool:
        chosen, epochs = self.settings.pretraining, len(self.history)
        return epochs >= chosen.epochs or (epochs > 0 and epochs - self._best() >= chosen.patience)

    def _finite_sum(self, losses: Tensor) -> Tensor:
        total = collectives.sum_over_ranks(losses)
        if not total.isfinite().all():
            raise DivergedError(
                f"Pre-training diverged in epoch {len(self.history) + 1}: the loss is no longer "
                "finite. Try a lower training.learning_rate, with a new --out."
            )
        return total

    def _state(self) -> dict[str, Tensor]:
        return {**self.optimizer.state(), "history": as_tensor(self.history)}

    def _restore(self, state: dict[str, Tensor]) -> None:
        self.optimizer.restore(state)
        self.history = as_history(state["history"])
