"""`fit`: from a corpus to a finished run."""

import json
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from star_dist.config import Settings
from star_dist.corpus.source import Source
from star_dist.encoders.loading import TextEncoder
from star_dist.encoders.shape import EncoderShape
from star_dist.environment import package_versions
from star_dist.errors import InputError
from star_dist.model.taught_file import TAUGHT_FILE
from star_dist.operations.engines import needs_ray, open_engine
from star_dist.operations.initial_answers import InitialAnswers
from star_dist.operations.inputs import open_for_training
from star_dist.operations.outputs import output_folder
from star_dist.operations.pipeline import Pipeline, load_backbone, require_same_encoder
from star_dist.operations.previous import old_run, require_suitable
from star_dist.progress import Progress
from star_dist.run.folder import MODEL_FILE, RunFolder
from star_dist.run.lock import locked
from star_dist.run.migrations.unfinished import start_again
from star_dist.run.prepared import Prepared
from star_dist.run.records import RunRecord
from star_dist.stages.keep import keep_texts
from star_dist.tracking import require_tracker, tracking
from star_dist.training.checks import checked_settings
from star_dist.training.task import TrainingTask


@dataclass(frozen=True)
class FitResult:
    record: RunRecord
    categories: list[dict[str, Any]]
    history: list[dict[str, Any]]
    estimates: dict[str, Any]
    changes: dict[str, Any] = field(default_factory=dict)
    sizes: dict[str, Any] = field(default_factory=dict)
    is_taught: bool = False


def fit(
    source: Source, out: str, settings: Settings, progress: Progress, verbose: bool = False
) -> FitResult:
    """Train on `source` into the run folder `out`, or resume the same run there."""
    old, run = old_run(settings), RunFolder(output_folder(out, source.paths))
    answers, settings = settings.answers, checked_settings(settings)
    corpus = open_for_training(source, settings, progress)
    given = InitialAnswers.read(source, answers, settings, old, progress)
    require_tracker(settings)
    record = run.check_settings(settings)
    is_finished = record is not None and record.finished  # Then nothing will be written.
    if old and not is_finished:
        require_suitable(old, settings, run.root, corpus.dimension)
    with nullcontext(run.record_file) if is_finished else locked(run.root, progress) as claim:
        record = run.check_settings(settings)  # Another command may have just let go of it.
        if record and not (record.finished or record.resumable):
            record = None
        backbones = []  # A list lets `_prepare` take the only reference, and so free the weights.
        is_encoded = record and (record.finished or Prepared(run.prepared).manifest.is_file())
        if not (corpus.vector or is_encoded):
            progress.stage("Loading the encoder")
            backbones.append(load_backbone(record.settings if record else settings, old))
        on_ray = needs_ray(settings.runtime, corpus)
        with open_engine(on_ray, settings.runtime, progress, verbose) as engine:
            pipeline = Pipeline(engine, corpus, run, claim, progress, given)
            if record and record.finished:
                pipeline.read_again(record, needs_rows=False)
                progress.notice("This run has already finished.")
                return read_result(record, run)
            task, record = _prepare(pipeline, settings, record, old, backbones)
            with tracking(settings.runtime.tracker, run, progress) as tracker:
                record = pipeline.finish(task, record, tracker)
        run.prepared.delete()
    return read_result(record, run)


def _prepare(
    pipeline: Pipeline,
    requested: Settings,
    record: RunRecord | None,
    old: RunFolder | None,
    backbones: list[TextEncoder],
) -> tuple[TrainingTask, RunRecord]:
    """Run the stages before training. Nothing is written until every check has passed."""
    from star_dist.training.checkpoints import Checkpoints

    engine, run, prepared = pipeline.engine, pipeline.run, Prepared(pipeline.run.prepared)
    backbone = backbones.pop() if backbones else None
    revision = backbone.revision() if backbone else None
    if record:
        require_same_encoder(requested.encoder.name, record.encoder_revision, revision, run)
    placement = pipeline.acquire(engine.place(requested.runtime))
    if old:
        engine.require_shared([old.finished_model() / MODEL_FILE])

    if record:
        corpus = pipeline.read_again(record, needs_rows=not prepared.manifest.is_file())
    else:
        placed = requested.updated({"runtime.workers": placement.workers})
        corpus = pipeline.read_new(placed, backbone, requested.encoder, placement.gpu)
    if corpus.multilingual:
        backbone, revision = corpus.multilingual, corpus.multilingual.revision()
    data = corpus.data
    if placement.workers > data.texts:
        raise InputError(f"{data.texts} texts are too few for {placement.workers} workers.")
    placement = placement._replace(workers=min(placement.workers, data.trained))
    runtime = requested.runtime.model_copy(update={"workers": placement.workers})
    settings = corpus.settings.on(runtime)
    shape = backbone.shape() if backbone else prepared.shape()
    shape = EncoderShape(pipeline.corpus.dimension) if pipeline.corpus.dimension else shape
    if footprint := corpus.footprint(shape, runtime) if shape else None:
        engine.require_memory(footprint, placement)

    if record is None and run.record_file.is_file():
        start_again(run, pipeline.progress)
    record = record or RunRecord(
        settings=settings,
        requested=requested,
        data=data,
        encoder_revision=revision,
        versions=package_versions(),
    )
    record.engine = engine.name
    run.save_record(record)
    if corpus.shuffled:
        keep_texts(corpus.scanned, run, settings)
        pipeline.encode(corpus.shuffled, prepared, backbone, settings, placement, corpus.release)
    corpus.release()
    if saved := Checkpoints(run.checkpoints).epochs():
        pipeline.progress.notice(f"Resuming after epoch {saved[-1]}.")
    rows, labels = data.trained, list(data.coarse)
    task = TrainingTask(
        settings, prepared, rows, labels, run, placement, footprint=footprint, start_from=old
    )
    return task, record


def read_result(record: RunRecord, run: RunFolder) -> FitResult:
    categories = json.loads(run.categories.read_bytes())
    return FitResult(
        record,
        categories,
        run.read_metrics(),
        run.read_estimates(),
        run.read_changes(),
        run.read_sizes(),
        (run.finished_model() / TAUGHT_FILE).is_file(),
    )
