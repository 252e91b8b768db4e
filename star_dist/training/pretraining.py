"""Multi-task pre-training (STAR, section 4.1): coarse cross-entropy and masked language modelling.

It trains on four rows in five, and keeps the epoch with the best coarse accuracy on the fifth.
"""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from star_dist import collectives
from star_dist.config import Settings
from star_dist.corpus.shard import NO_LABEL, Shard
from star_dist.encoders.base import EMBED_BATCH_ROWS, Encoder, take_inputs, to_device
from star_dist.errors import InputError
from star_dist.losses.coarse import CoarseLoss
from star_dist.training.batches import Batch
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.history import Metrics, Stopping
from star_dist.training.loop import Callbacks, Epoch, EpochLoop, TakeStep, seed_torch
from star_dist.training.optimizer import Optimizer

if TYPE_CHECKING:
    from star_dist.encoders.masked import MaskedLanguageModel

HELD_OUT_EVERY = 5


class Tasks(nn.Module):
    """The two losses of pre-training, as one module."""

    def __init__(self, encoder: Encoder, labels: int, masked: "MaskedLanguageModel | None") -> None:
        super().__init__()
        self.encoder = encoder
        self.coarse = CoarseLoss(encoder.dimension, labels)
        self.masked = masked

    def forward(self, inputs: Tensor, lengths: Tensor, labels: Tensor, batch: Batch) -> Tensor:
        """Return this rank's parts of the global batch's two mean losses."""
        embeddings = self.encoder.plain(inputs, lengths).float()
        coarse = self.coarse(embeddings, labels)[: batch.real].sum() / batch.global_real
        if self.masked is None:
            return torch.stack([coarse, torch.zeros_like(coarse)])
        real_lengths = lengths * (torch.arange(len(lengths), device=lengths.device) < batch.real)
        corrupted, targets = self.masked.corrupt(inputs.long(), real_lengths)
        tokens = collectives.sum_over_ranks((targets >= 0).sum()).clamp(min=1)
        return torch.stack([coarse, self.masked(corrupted, lengths, targets) / tokens])


class Pretraining(EpochLoop):
    """One rank's part in pre-training `encoder`, which is changed in place."""

    loss_names = ("coarse_loss", "masked_loss")
    title = "Pre-training"
    remedy = "a lower training.learning_rate"
    file_names = ("pretraining", "pretraining-step")
    seed_stream = 4

    def __init__(
        self,
        settings: Settings,
        encoder: Encoder,
        masked: "MaskedLanguageModel | None",
        shard: Shard,
        label_count: int,
        device: torch.device,
    ) -> None:
        seed_torch(settings.seed, 3)
        self.tasks = Tasks(encoder, label_count, masked)
        self.learner = Optimizer(self.tasks, settings.training, device)
        # By slot, so that a run that resumes on other workers holds out the same rows.
        is_held = np.arange(shard.slots.start, shard.slots.stop) % HELD_OUT_EVERY == 0
        self.held_out = np.flatnonzero(is_held & (shard.labels != NO_LABEL))
        # The ranks must have as many rows, which leaves at most two of each unused.
        each = min(collectives.all_gather_objects(int((~is_held).sum())))
        if not each:
            raise InputError("There are too few texts to pre-train on. Lower --workers.")
        self.rows = np.flatnonzero(~is_held)[:each]
        chosen, rows = settings.pretraining, each * collectives.world_size()
        stopping = Stopping(chosen.epochs, chosen.patience, "coarse_accuracy")
        super().__init__(settings, shard, device, shard.lengths[self.rows], rows, stopping)

    def run(self, checkpoints: Checkpoints, callbacks: Callbacks) -> None:
        """Go on from the latest checkpoint to the end, and leave the best epoch's weights."""
        self._run_epochs(checkpoints, callbacks)

    def backward(self, batch: Batch) -> Tensor:
        """Take the gradient of the global batch's loss, and return this rank's part of the loss."""
        inputs = take_inputs(self.shard.inputs, self.shard.lengths, batch.rows, self.device)
        labels = to_device(self.shard.labels[batch.rows].astype(np.int64), self.device)
        return self.learner.backward_sum(torch.sum, *inputs, labels, batch)

    def _steps(self, state: Epoch, batches: list[Batch]) -> Iterator[TakeStep]:
        for batch in batches[state.steps_done :]:
            yield functools.partial(self._step, batch._replace(rows=self.rows[batch.rows]))

    def _step(self, batch: Batch, rate: float) -> Tensor:
        losses = self.backward(batch)
        self.learner.step(rate)
        return losses

    def _epoch_metrics(self, state: Epoch, losses: Tensor) -> Metrics:
        return dict(zip(self.loss_names, (losses / self.steps).tolist(), strict=True))

    def _evaluate(self) -> Metrics:
        return {"coarse_accuracy": self._accuracy()}

    @torch.no_grad()
    def _accuracy(self) -> float:
        shard, size, right = self.shard, EMBED_BATCH_ROWS[self.device.type], 0
        ordered = self.held_out[np.argsort(shard.lengths[self.held_out], kind="stable")]
        self.tasks.eval()
        for first in range(0, len(ordered), size):
            rows = ordered[first : first + size]
            inputs = take_inputs(shard.inputs, shard.lengths, rows, self.device)
            with self.learner.autocast():
                logits = self.tasks.coarse.classifier(self.tasks.encoder(*inputs))
            right += int((logits.argmax(dim=1).cpu().numpy() == shard.labels[rows]).sum())
        self.tasks.train()
        right, count = np.sum(collectives.all_gather_objects((right, len(ordered))), axis=0)
        return float(100 * right / max(1, count))
