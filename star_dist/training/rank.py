"""Train: what one rank does, from its rows to its results. Both engines run it."""

import functools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import torch

from star_dist import collectives, devices
from star_dist.config import Settings
from star_dist.corpus.shard import Shard, Spool, slot_range
from star_dist.corpus.writer import write_parquet
from star_dist.encoders.adapter import Adapter
from star_dist.encoders.base import Encoder
from star_dist.model.describing import as_described
from star_dist.model.names_file import Edits
from star_dist.model.predictor import save_model
from star_dist.model.results import set_edits_aside
from star_dist.neighbors.exact import ExactSearch
from star_dist.neighbors.faiss_index import FaissShard
from star_dist.neighbors.list_shard import ListShard
from star_dist.neighbors.protocol import NeighborSearch
from star_dist.neighbors.routing import Call
from star_dist.queue.approximate import ApproximateSearch
from star_dist.queue.torch_search import TorchSearch
from star_dist.run.embedded import Embedded
from star_dist.run.prepared import Prepared, row_groups
from star_dist.run.sharing import require_visible
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.counting import with_estimate
from star_dist.training.embeddings import Embeddings, OnDemand, SideBySide
from star_dist.training.finish import (
    Found,
    assignment_tables,
    describe_categories,
    find_catalog,
    predict_shard,
)
from star_dist.training.history import Metrics
from star_dist.training.known import Known
from star_dist.training.loop import Callbacks, seed_torch
from star_dist.training.methods import method_of
from star_dist.training.pretraining import Pretraining
from star_dist.training.refresh import Previous
from star_dist.training.sample import Rows
from star_dist.training.scoring import Labelled
from star_dist.training.task import Event, Post, TrainingTask
from star_dist.training.threads import using_threads

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone

SECONDS_BETWEEN_UPDATES = 0.2

StartShard = Callable[[type], Callable[[], Call]]
"""Starts this rank's FAISS shard, of the given class. Every rank then calls the result."""


class _Reporter(Callbacks):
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


class _PretrainingReporter(_Reporter):
    def on_epoch(self, history: list[Metrics]) -> None:
        self._task.run.save_metrics(history, self._task.run.pretraining)
        line = (
            "Pre-training epoch {epoch}/{epochs}  coarse loss {coarse_loss:.3f}  "
            "masked loss {masked_loss:.3f}  held-out coarse accuracy {coarse_accuracy:.1f}"
        )
        epochs = self._task.settings.pretraining.epochs
        self.send(Event("pretraining", line.format(**history[-1], epochs=epochs)))


def load_rows(task: TrainingTask) -> Spool:
    """Read this rank's slots. Ray Train's own split would drop some rows, and move the others."""
    require_visible(task.prepared.manifest)
    slots = slot_range(task.texts, collectives.rank(), collectives.world_size())
    parts = task.prepared.parts_holding(slots)
    return Spool((table for part in parts for table in row_groups(part)), slots, task.texts)


def run_rank(
    task: TrainingTask,
    post: Post,
    device: torch.device,
    start_shard: StartShard | None,
    rows: Spool | None = None,
) -> None:
    """Train on this rank's `rows`, and write its results. Every rank must call this.

    The neighbours come from FAISS, or from torch if there is no `start_shard`.
    """
    if device.type == "cuda" and task.footprint and not task.settings.runtime.memory_gb:
        task.footprint.require_device(task.placement.workers, *devices.describe_gpu())
    with using_threads(task.placement.threads):
        connect = _start_search(task, device, start_shard)
        _train(task, post, device, connect, rows or load_rows(task))


def _train(
    task: TrainingTask,
    post: Post,
    device: torch.device,
    connect: Callable[[Settings], NeighborSearch],
    spool: Spool,
) -> None:
    settings, run, prepared, shard = task.settings, task.run, task.prepared, spool.shard
    reporter, is_rank_0 = _Reporter(task, post), collectives.rank() == 0
    if is_rank_0:
        run.assigned.delete()  # An earlier attempt may have had more ranks.
        run.embeddings.delete()

    encoder = _untrained_encoder(settings, prepared, shard).to(device)
    is_adapter = isinstance(encoder, Adapter)
    # A sample's slots are its own, so the copies of the whole corpus do not go with them.
    copies = tuple if prepared.is_sample else functools.partial(prepared.copies, shard.slots)
    rows, known = Rows(spool.sources, copies), None
    if prepared.known.is_file():
        known = Known.load(prepared.known)
        codes, met = known.codes_of(rows, shard.slots)
        shard, met = replace(shard, known=codes), set().union(*collectives.all_gather_objects(met))
    previous = Previous.load(task.start_from, settings, encoder, shard) if task.start_from else None
    checkpoints = Checkpoints(run.checkpoints, settings.runtime.keep_checkpoints)
    if task.settings.estimates_count:
        reporter.send(Event("stage", "Estimating the number of categories"))
        # An adapter of `--from` has been trained, and the vectors below it have not.
        untrained = torch.from_numpy(shard.inputs) if is_adapter else OnDemand(encoder, shard)
        settings = with_estimate(settings, untrained, shard, run, "untrained")
    if settings.pretraining.epochs:
        reporter.send(Event("stage", "Pre-training"))
        _pretrain(task, encoder, shard, device, checkpoints, _PretrainingReporter(task, post))
    is_scored = task.is_trial and is_rank_0 and prepared.labelled.is_file()
    labelled = Labelled.load(prepared.labelled) if is_scored else None

    reporter.send(Event("stage", "Training"))
    search = functools.partial(connect, settings)
    method = method_of(settings)
    training = method.training(encoder, shard, len(task.labels), search, device, labelled)
    embeddings = training.run(checkpoints, reporter)

    reporter.send(Event("stage", "Finding the categories"))
    if task.settings.estimates_count:
        settings = with_estimate(settings, embeddings, shard, run, "trained", is_adapter)
    if known and is_rank_0:
        rows = rows._replace(examples=known.examples(encoder, met, is_adapter))
    features = SideBySide(embeddings, shard) if is_adapter else embeddings
    learned = training.own_centroids()
    found = find_catalog(features, shard, task.labels, settings, learned, encoder.dimension, rows)
    if task.is_trial:
        is_uneven = found.sizes.get("assumed") == "uneven"
        scores = training.scorer.final_scores(features, found.catalog, is_uneven)
        reporter.send(Event("scores", scores))
        return
    names = {position: known.names[code] for position, code in found.known.items() if known}
    _write_results(task, encoder, features, spool, found, names, previous)
    if is_rank_0:
        run.save_metrics(training.history)  # A run with no epoch gets the file too.


def _start_search(
    task: TrainingTask, device: torch.device, start_shard: StartShard | None
) -> Callable[[Settings], NeighborSearch]:
    """Start this rank's shard of the index. The result joins it to the others, once k is known."""
    if start_shard is None or not method_of(task.settings).has_queue:
        return lambda _: TorchSearch(device)
    is_approximate = task.settings.is_large(task.texts) and task.settings.scale.recall < 1
    join = start_shard(ListShard if is_approximate else FaissShard)

    def connect(settings: Settings) -> NeighborSearch:
        if not is_approximate:
            return ExactSearch(join(), collectives.rank(), collectives.world_size())
        positives = settings.neighbor_count(task.texts) + 1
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


def _write_results(
    task: TrainingTask,
    encoder: Encoder,
    features: Embeddings,
    spool: Spool,
    found: Found,
    known: dict[int, str],
    previous: Previous | None,
) -> None:
    run, prepared, slots, catalog = task.run, task.prepared, spool.shard.slots, found.catalog
    kept = Embedded(run.embeddings) if task.settings.runtime.keep_embeddings else None
    predictions = predict_shard(catalog, features, spool.shard, kept)
    if kept:
        kept.write_rows(slots.start, spool.sources(), prepared.copies(slots))
    assignments = assignment_tables(spool, prepared.copies(slots), predictions)
    write_parquet(run.assigned / f"rank-{collectives.rank()}.parquet", assignments)
    rows = Rows(spool.sources, functools.partial(prepared.copies, slots))
    categories = describe_categories(catalog, rows, predictions, slots.start, known)
    succession = previous.succeeded_by(catalog, features, spool.shard) if previous else None
    if collectives.rank() == 0:
        if succession:
            categories = succession.inherited(categories, known)
            catalog = replace(catalog, next_id=succession.next_id)
        catalog = as_described(catalog, categories)
        set_edits_aside(run)
        with run.replacing_model() as folder:
            save_model(folder, encoder, catalog, task.settings, prepared)
        run.categories.write_json(categories)
        run.save_sizes(found.sizes)
        if succession:
            Edits(catalog, succession.edited_rows(known)).write(run.names, categories)
            run.changes.write_json(succession.changes(catalog.coarse))


def _untrained_encoder(settings: Settings, prepared: Prepared, shard: Shard) -> Encoder:
    chosen = settings.encoder
    seed_torch(settings.seed, 0)
    if chosen.train == "adapter":
        return Adapter(shard.inputs.shape[1], chosen.adapter_width, chosen.adapter_dropout)

    from star_dist.encoders.backbone import Backbone

    backbone = Backbone.load_saved(prepared.backbone, chosen)
    backbone.freeze_for_training(chosen.train_word_embeddings)
    return backbone
