"""The stages of `fit` that run on Ray. A search starts and ends with the same ones."""

import math
from collections.abc import Iterable
from contextlib import closing
from typing import TYPE_CHECKING

from star_dist.cluster.blocks import read_corpus
from star_dist.cluster.nodes import require_shared
from star_dist.cluster.placement import Placement, current_cluster, place, worker_memory
from star_dist.cluster.reservations import new_owner
from star_dist.cluster.train import train
from star_dist.config import Settings
from star_dist.corpus.labels import merged_counts, merged_labels, note_padded
from star_dist.corpus.reader import Corpus
from star_dist.encoders.limits import choose_limit
from star_dist.encoders.shape import EncoderShape
from star_dist.encoders.writing_systems import script_warning
from star_dist.environment import package_versions
from star_dist.errors import InputError
from star_dist.operations.reporting import publish
from star_dist.progress import Progress
from star_dist.run.folder import MODEL_FILE, RunFolder
from star_dist.run.prepared import Prepared
from star_dist.run.records import DataRecord, Record, RunRecord
from star_dist.stages.assign import write_assignments
from star_dist.stages.encode import prepare
from star_dist.stages.scan import Scan, sample_openings, shuffle, summarise
from star_dist.storage import Location
from star_dist.tracking import Tracker, tracking
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.checks import check_labels
from star_dist.training.footprint import Footprint
from star_dist.training.task import Event, TrainingTask

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone

TRACKED_NAME = "fit"


def fit_on_ray(
    corpus: Corpus,
    settings: Settings,
    run: RunFolder,
    claim: Location,
    backbone: "Backbone | None",
    progress: Progress,
) -> RunRecord:
    """Start or resume the run. Nothing is written until every check has passed.

    `claim` is a file in the run folder. `backbone` is the untrained model, or None if the run has
    no need of it.
    """
    cluster, record, prepared = current_cluster(), run.record(), Prepared(run.prepared)
    placement = place(settings.runtime, cluster)
    if settings.start_from and not (record and record.finished):
        old = RunFolder(Location.parse(settings.start_from))
        require_shared([old.finished_model() / MODEL_FILE])
    scanned, data = read(corpus, settings, record, claim, placement, progress)
    revision, automatic = backbone.revision() if backbone else None, settings.left_to_the_corpus()
    if record:
        record.data.require_same(data, run.root)
        if record.finished:
            progress.notice("This run has already finished.")
            return record
        require_same_encoder(settings.encoder.name, record.encoder_revision, revision, run)
        settings, data = record.continued(settings), record.data
    if backbone:
        settings, data = limit_tokens(scanned, backbone, settings, data, progress)
    shuffled, footprint = None, None
    if not prepared.manifest.is_file():
        shuffled = shuffle(scanned, settings)
        data = data.model_copy(update={"copies": data.texts - shuffled.slots})
    longest = scanned.summary.longest
    del scanned  # Frees the object store.

    placement = placement._replace(workers=min(placement.workers, data.trained))
    if (settings.neighbors.k or 0) > (most := max(1, data.trained - 1)):
        progress.notice(f"neighbors.k is lowered to {most:,}.")
    settings = settings.resolved(data.trained).updated({"runtime.workers": placement.workers})
    shape = backbone.shape() if backbone else prepared.shape()
    if shape := EncoderShape(corpus.dimension) if corpus.dimension else shape:
        footprint = Footprint(
            _with_count(settings, math.isqrt(data.trained)), shape, data.trained, longest
        )
        memory = worker_memory(placement, settings.runtime, cluster)
        footprint.require_host(placement.workers, placement.gpu, *memory)
    if record is None:
        versions = package_versions()
        record = RunRecord(
            settings=settings,
            data=data,
            encoder_revision=revision,
            versions=versions,
            automatic=automatic,
        )
        run.save_record(record)

    with tracking(settings.runtime.tracker, run, progress) as tracker:
        if shuffled:
            prepare(shuffled, prepared, backbone, settings, placement, progress)
        del shuffled
        if saved := Checkpoints(run.checkpoints).epochs():
            progress.notice(f"Resuming after epoch {saved[-1]}.")
        labels = list(data.coarse)
        task = TrainingTask(
            settings, prepared, data.trained, labels, run, placement, footprint=footprint
        )
        record = finish(task, record, tracker, progress)
    run.prepared.delete()
    return record


def read(
    corpus: Corpus,
    settings: Settings,
    begun: Record | None,
    claim: Location,
    placement: Placement,
    progress: Progress,
) -> tuple[Scan, DataRecord]:
    """Scan the corpus, and refuse one that these settings or nodes cannot train on."""
    require_shared([claim, corpus.files[0].location])
    if placement.waits:
        progress.notice("The cluster has no room for the workers yet. The run will wait for it.")
    progress.stage("Reading the corpus")
    dataset = read_corpus(corpus).materialize()
    summary = summarise(dataset)
    if begun and begun.data.coarse == summary.labels:  # Earlier releases merged no labels.
        labels = {value: value for value in summary.labels}
    else:
        labels = merged_labels(summary.labels, corpus.label_names, progress.notice)
    note_padded(summary.padded, progress.notice)
    data = DataRecord(
        files=[str(file.location) for file in corpus.files],
        fingerprint=summary.fingerprint,
        rows=summary.rows.total(),
        skipped=summary.rows.total() - summary.texts.total(),
        unlabelled=summary.texts.total() - summary.labels.total(),
        coarse=merged_counts(summary.labels, labels),
    )
    check_labels(data, settings)
    if placement.workers > data.texts:
        raise InputError(f"{data.texts} texts are too few for {placement.workers} workers.")
    return Scan(dataset, summary, labels), data


def finish(
    task: TrainingTask, record: RunRecord, tracker: Tracker, progress: Progress
) -> RunRecord:
    """Train what is left, write the model and the assignments, and mark the run finished."""
    tracker.start(TRACKED_NAME, task.settings, record.provenance())
    with closing(train(task, new_owner())) as events:
        try:
            _show(events, task.settings.training.epochs, tracker, progress)
        except KeyboardInterrupt:
            progress.notice("Stopping the workers...")
            raise
    progress.stage("Writing the assignments")
    write_assignments(task.prepared, task.run, record.data.rows, task.settings.columns.id)
    record = record.model_copy(update={"finished": True})
    if record.settings.estimates_count:
        trained_with = _with_count(
            record.settings, task.run.read_estimates()["untrained"]["chosen"]
        )
        k = trained_with.neighbor_count(task.texts)
        record.settings = record.settings.updated({"neighbors.k": k})
    publish(task.run, record, progress)
    task.run.save_record(record)
    tracker.end(TRACKED_NAME)
    return record


def _with_count(settings: Settings, estimate: int) -> Settings:
    return (
        settings.updated({"categories.count": estimate}) if settings.estimates_count else settings
    )


def _show(events: Iterable[Event], epochs: int, tracker: Tracker, progress: Progress) -> None:
    seen = 0
    for kind, value in events:
        if kind == "stage":
            progress.stage(value)
        elif kind in ("notice", "pretraining"):
            progress.notice(value)
        elif kind == "step":
            progress.advance(*value)
        elif kind == "epoch" and len(value) > seen:
            progress.epoch(value[-1], epochs)
            for metrics in value[seen:]:
                tracker.log(TRACKED_NAME, metrics["epoch"], metrics)
            seen = len(value)


def require_same_encoder(name: str, then: str | None, now: str | None, run: RunFolder) -> None:
    """Checkpoints that were trained over one revision are of no use over another."""
    if then and now and then != now:
        raise InputError(
            f"{run.root} was started with revision {then} of {name}, which is now at {now}. "
            "Restore that revision, or give another --out."
        )


def limit_tokens(
    scanned: Scan, backbone: "Backbone", settings: Settings, data: DataRecord, progress: Progress
) -> tuple[Settings, DataRecord]:
    """Fix the token limit, also in `backbone`, and record how much it cuts off."""
    sample = sample_openings(scanned)
    if warning := script_warning([text for text, _ in sample], backbone.tokenizer):
        progress.notice(warning)
    limit = choose_limit(backbone, sample, settings.encoder)
    backbone.max_tokens = min(limit.tokens, backbone.max_tokens)
    settings = settings.updated({"encoder.max_tokens": limit.tokens})
    cut = {"texts_cut": limit.texts_cut, "share_cut": limit.share_cut}
    return settings, data.model_copy(update=cut)
