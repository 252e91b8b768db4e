"""What one rank does, from its rows to its results. Both engines run it."""

import functools
from collections.abc import Callable
from dataclasses import replace

import torch

from star_dist import collectives, devices
from star_dist.categories.catalog import Catalog
from star_dist.config import Settings
from star_dist.corpus.shard import Spool, slot_range
from star_dist.corpus.writer import write_parquet
from star_dist.encoders.adapter import Adapter
from star_dist.encoders.base import Encoder
from star_dist.encoders.embedding import local_embedding
from star_dist.model.predictor import save_model
from star_dist.neighbors.protocol import NeighborSearch
from star_dist.run.embedded import Embedded
from star_dist.run.prepared import row_groups
from star_dist.run.sharing import require_visible
from star_dist.stages.categorize import (
    assignment_tables,
    describe_categories,
    find_catalog,
    predict_shard,
    write_found,
)
from star_dist.stages.compare import leave_partition, with_stability
from star_dist.stages.estimate import with_estimate
from star_dist.stages.inherit import inherit, start_from
from star_dist.stages.known import Known
from star_dist.stages.sample import Rows
from star_dist.storage import Location
from star_dist.taxonomy.inheritance import Inheritance
from star_dist.training.embeddings import Embeddings, OnDemand, SideBySide, frozen_vectors
from star_dist.training.rank import Reporter, StartShard, start_search, train, untrained_encoder
from star_dist.training.task import Event, Post, TrainingTask
from star_dist.training.threads import using_threads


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
        connect = start_search(task, device, start_shard)
        _run_stages(task, post, device, connect, rows or load_rows(task))


def _run_stages(
    task: TrainingTask,
    post: Post,
    device: torch.device,
    connect: Callable[[Settings], NeighborSearch],
    spool: Spool,
) -> None:
    settings, run, prepared, shard = task.settings, task.run, task.prepared, spool.shard
    reporter, is_rank_0 = Reporter(task, post), collectives.rank() == 0
    if is_rank_0:
        run.assigned.delete()  # An earlier attempt may have had more ranks.
        run.embeddings.delete()

    encoder = untrained_encoder(settings, prepared, shard).to(device)
    is_adapter = isinstance(encoder, Adapter)
    # A sample's slots are its own, so the copies of the whole corpus do not go with them.
    copies = tuple if prepared.is_sample else functools.partial(prepared.copies, shard.slots)
    rows, known = Rows(spool.sources, copies), None
    if prepared.known.is_file():
        known = Known.load(prepared.known)
        codes, met = known.codes_of(rows.sources, rows.copies, shard.slots)
        shard, met = replace(shard, known=codes), set().union(*collectives.all_gather_objects(met))
    old_features = (
        start_from(task.start_from, settings, encoder, shard) if task.start_from else None
    )
    if task.settings.estimates_count:
        reporter.send(Event("stage", "Estimating the number of categories"))
        # An adapter of `--from` has been trained, and the vectors below it have not.
        untrained: Embeddings = OnDemand(encoder, shard)
        untrained = torch.from_numpy(frozen_vectors(shard)) if is_adapter else untrained
        settings = with_estimate(settings, untrained, shard, run, "untrained")
    training, embeddings = train(task, settings, encoder, shard, device, connect, post)

    reporter.send(Event("stage", "Finding the categories"))
    if task.settings.estimates_count:
        settings = with_estimate(settings, embeddings, shard, run, "trained", is_adapter)
    if known and is_rank_0:
        rows = rows._replace(examples=known.examples(encoder, met))
    features = SideBySide(embeddings, shard) if is_adapter else embeddings
    learned = training.own_centroids()
    found = find_catalog(features, shard, task.labels, settings, learned, encoder.dimension, rows)
    if task.is_trial and task.partitions:
        leave_partition(found.catalog, features, shard, task.labels, task.partitions, run.root.name)
        reporter.send(Event("complete", training.scorer.accuracy(found.catalog)))
        return
    names = {position: known.names[code] for position, code in found.known.items() if known}
    inherited = inherit(
        task.predecessor, old_features, found.catalog, names, features, shard, task.labels, settings
    )
    if task.partitions:
        compared = features, shard, task.labels, task.partitions, task.rivals
        inherited = inherited._replace(catalog=with_stability(inherited.catalog, *compared))
    _write_results(task, encoder, features, spool, inherited)
    if is_rank_0:
        run.save_sizes(found.sizes)
        run.save_metrics(training.history)  # A run with no epoch gets the file too.


def _write_results(
    task: TrainingTask, encoder: Encoder, features: Embeddings, spool: Spool, inherited: Inheritance
) -> None:
    run, prepared, slots = task.run, task.prepared, spool.shard.slots
    kept = Embedded(run.embeddings) if task.settings.runtime.keep_embeddings else None
    predictions = predict_shard(inherited.catalog, features, spool.shard, task.labels, kept)
    if kept:
        kept.write_rows(slots.start, spool.sources(), prepared.copies(slots))
    assignments = assignment_tables(spool, prepared.copies(slots), predictions)
    write_parquet(run.assigned / f"rank-{collectives.rank()}.parquet", assignments)
    rows = Rows(spool.sources, functools.partial(prepared.copies, slots))
    embed = local_embedding(prepared.backbone, task.settings.encoder, encoder)
    categories = describe_categories(inherited, rows, features, predictions, spool.shard, embed)

    def save(folder: Location, catalog: Catalog) -> None:
        save_model(folder, encoder, catalog, task.settings, prepared)

    if collectives.rank() == 0:
        write_found(run, inherited, categories, save)
