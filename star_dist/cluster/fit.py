"""The stages of `fit` that run on Ray."""

from typing import TYPE_CHECKING

from star_dist.cluster.assignments import write_assignments
from star_dist.cluster.placement import current_cluster, place
from star_dist.cluster.prepare import Prepared, prepare, scan
from star_dist.cluster.train import train
from star_dist.config import Settings
from star_dist.corpus.reader import Corpus
from star_dist.corpus.summary import Summary
from star_dist.errors import InputError
from star_dist.progress import Progress
from star_dist.run_folder import DataRecord, RunFolder, RunRecord
from star_dist.training.checkpoints import Checkpoints

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone


def fit_on_ray(
    corpus: Corpus,
    settings: Settings,
    run: RunFolder,
    backbone: "Backbone | None",
    progress: Progress,
) -> RunRecord:
    """Start or resume the run. Nothing is written until every check has passed.

    `backbone` is the untrained model, or None if the run has no more need of it.
    """
    placement = place(settings.runtime, current_cluster())
    if placement.waits:
        progress.notice("The cluster has no room for the workers yet. The run will wait for it.")
    progress.stage("Reading the corpus")
    dataset, summary = scan(corpus)
    data = _describe(corpus, summary)
    _check_labels(data, settings)
    if placement.workers > data.texts:
        raise InputError(f"{data.texts} texts are too few for {placement.workers} workers.")
    if (settings.neighbors.k or 0) > settings.neighbor_count(data.texts):
        progress.notice(f"neighbors.k is lowered to {settings.neighbor_count(data.texts):,}.")
    settings = settings.resolved(data.texts).updated({"runtime.workers": placement.workers})
    if record := run.record():
        run.check_data(record, data)
        if record.finished:
            progress.notice("This run has already finished.")
            return record
    else:
        record = RunRecord(settings=settings, data=data)
        run.save_record(record)

    prepared = Prepared(run.prepared)
    if backbone is not None:
        progress.stage(
            "Embedding the texts" if settings.encoder.train == "adapter" else "Tokenising"
        )
        prepared.folder.delete()
        with prepared.backbone.uploading() as folder:
            backbone.save(folder)
        prepare(dataset, summary, prepared, settings, placement, progress)
    del dataset  # Frees the object store.

    if saved := Checkpoints(run.checkpoints).epochs():
        progress.notice(f"Resuming after epoch {saved[-1]}.")
    kind = "GPU" if placement.gpu else "CPU"
    progress.stage(f"Starting {placement.workers} {kind} worker{'s' * (placement.workers > 1)}")
    train(settings, data, run, placement, progress)
    progress.stage("Writing the assignments")
    write_assignments(prepared, run.assignments, data.rows, settings.columns.id)
    record = record.model_copy(update={"finished": True})
    run.save_record(record)
    prepared.folder.delete()
    return record


def _describe(corpus: Corpus, summary: Summary) -> DataRecord:
    return DataRecord(
        files=[str(file.location) for file in corpus.files],
        fingerprint=summary.fingerprint,
        rows=summary.rows.total(),
        skipped=summary.rows.total() - summary.texts.total(),
        unlabelled=summary.texts.total() - summary.labels.total(),
        coarse=dict(sorted(summary.labels.items())),
    )


def _check_labels(data: DataRecord, settings: Settings) -> None:
    column, count = settings.columns.coarse, settings.category_count
    if column is not None and not data.coarse:
        raise InputError(
            f"The column {column!r} is empty in every row that has a text. Name another with "
            "--coarse, or train without labels with --no-coarse."
        )
    if count < len(data.coarse):
        raise InputError(
            f"Cannot find {count:,} categories: the column {column!r} has {len(data.coarse):,} "
            f"coarse labels, and each needs one. Give --categories {len(data.coarse)} or more."
        )
