"""One rank's training, from an untrained encoder to the embeddings of its rows."""

import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import torch

from star_dist import collectives
from star_dist.config import Settings
from star_dist.corpus.shard import Shard
from star_dist.encoders.adapter import Adapter, Projection
from star_dist.encoders.base import Encoder
from star_dist.encoders.shape import WORD_PLACES
from star_dist.encoders.words import WordTable
from star_dist.neighbors.exact import ExactSearch
from star_dist.neighbors.faiss_index import FaissShard
from star_dist.neighbors.list_shard import ListShard
from star_dist.neighbors.protocol import NeighborSearch
from star_dist.neighbors.routing import Call
from star_dist.queue.approximate import ApproximateSearch
from star_dist.queue.torch_search import TorchSearch
from star_dist.run.prepared import Prepared
from star_dist.sections import EncoderSettings
from star_dist.sizes import Sizes
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.embeddings import Embeddings, frozen_vectors
from star_dist.training.history import Metrics
from star_dist.training.loop import Callbacks, Training, seed_torch
from star_dist.training.methods import method_of
from star_dist.training.pretraining import Pretraining
from star_dist.training.sample import gather_sample
from star_dist.training.scoring import Labelled
from star_dist.training.task import Event, Post, TrainingTask

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone

SECONDS_BETWEEN_UPDATES = 0.2
PROJECTION_ROWS, VOCABULARY_ROWS = 20_000, 200_000

StartShard = Callable[[type], Callable[[], Call]]
"""Starts this rank's FAISS shard, of the given class. Every rank then calls the result."""


class Reporter(Callbacks):
    def __init__(self, task: TrainingTask, post: Post) -> None:
        self._task = task
        self._post = post
        self._last_update = 0.0

    def send(self, event: Event) -> None:
        if collectives.rank() == 0:
            self._post(event)

    def on_step(self, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._last_update > SECONDS_BETWEEN_UPDATES:
            self._last_update = time.monotonic()
            self.send(Event("step", (done, total)))

    def on_epoch(self, history: list[Metrics]) -> None:
        self._task.run.save_metrics(history)
        self.send(Event("epoch", history))


class _PretrainingReporter(Reporter):
    def on_epoch(self, history: list[Metrics]) -> None:
        self._task.run.save_metrics(history, self._task.run.pretraining)
        line = (
            "Pre-training epoch {epoch}/{epochs}  coarse loss {coarse_loss:.3f}  "
            "masked loss {masked_loss:.3f}  held-out coarse accuracy {coarse_accuracy:.1f}"
        )
        epochs = self._task.settings.pretraining.epochs
        self.send(Event("pretraining", line.format(**history[-1], epochs=epochs)))


def train(
    task: TrainingTask,
    settings: Settings,
    encoder: Encoder,
    shard: Shard,
    device: torch.device,
    connect: Callable[[Settings], NeighborSearch],
    post: Post,
) -> tuple[Training, Embeddings]:
    """Train `encoder` from the last checkpoint, and return the embeddings of this rank's rows.

    The `settings` are the task's, with K as a number. Every rank must call this.
    """
    reporter, prepared, is_rank_0 = Reporter(task, post), task.prepared, collectives.rank() == 0
    checkpoints = Checkpoints(task.run.checkpoints, settings.runtime.keep_checkpoints)
    if settings.pretraining.epochs:
        reporter.send(Event("stage", "Pre-training"))
        _pretrain(task, encoder, shard, device, checkpoints, _PretrainingReporter(task, post))
    is_scored = task.is_trial and is_rank_0 and prepared.labelled.is_file()
    labelled = Labelled.load(prepared.labelled) if is_scored else None

    reporter.send(Event("stage", "Training"))
    search = functools.partial(connect, settings)
    method = method_of(settings)
    training = method.training(encoder, shard, len(task.labels), search, device, labelled)
    return training, training.run(checkpoints, reporter)


def start_search(
    task: TrainingTask, device: torch.device, start_shard: StartShard | None
) -> Callable[[Settings], NeighborSearch]:
    """Start this rank's shard of the index. The result joins it to the others, once k is known."""
    if start_shard is None or not method_of(task.settings).has_queue:
        return lambda _: TorchSearch(device)
    is_approximate = Sizes(task.settings, task.texts).is_large and task.settings.scale.recall < 1
    join = start_shard(ListShard if is_approximate else FaissShard)

    def connect(settings: Settings) -> NeighborSearch:
        if not is_approximate:
            return ExactSearch(join(), collectives.rank(), collectives.world_size())
        positives = Sizes(settings, task.texts).neighbors + 1
        return ApproximateSearch(join(), positives, settings.scale.recall)

    return connect


def _pretrain(
    task: TrainingTask,
    encoder: Encoder,
    shard: Shard,
    device: torch.device,
    checkpoints: Checkpoints,
    reporter: Callbacks,
) -> None:
    settings, masked = task.settings, None
    if settings.masks_tokens:
        from star_dist.encoders.masked import MaskedLanguageModel

        with task.prepared.masked_model.downloaded() as folder:
            share = settings.pretraining.masked_share
            masked = MaskedLanguageModel(cast("Backbone", encoder), folder, share)
    Pretraining(settings, encoder, masked, shard, len(task.labels), device).run(
        checkpoints, reporter
    )


def untrained_encoder(settings: Settings, prepared: Prepared, shard: Shard) -> Encoder:
    chosen = settings.encoder
    seed_torch(settings.seed, 0)
    if chosen.train == "adapter":
        return untrained_adapter(chosen, shard)

    from star_dist.encoders.backbone import Backbone

    backbone = Backbone.load_saved(prepared.backbone, chosen)
    backbone.freeze_for_training(chosen.train_word_embeddings)
    return backbone


def untrained_adapter(settings: EncoderSettings, shard: Shard) -> Adapter:
    """Return an adapter with the corpus's principal axes and words. Every rank must call this."""
    vectors, hashes = frozen_vectors(shard), shard.inputs[:, -WORD_PLACES:]
    projection = words = None
    dimension = min(settings.adapter_dimension or vectors.shape[1], vectors.shape[1])
    if settings.adapter_dimension:
        sample = gather_sample(torch.from_numpy(vectors), shard, PROJECTION_ROWS)
        projection = Projection.of(sample.embeddings, dimension) if sample else None
    if settings.words:
        sample = gather_sample(torch.from_numpy(hashes), shard, VOCABULARY_ROWS)
        words = WordTable.of(sample.embeddings, dimension) if sample else None
    parts = collectives.broadcast((projection, words))
    return Adapter(vectors.shape[1], settings.adapter_width, settings.adapter_dropout, *parts)
