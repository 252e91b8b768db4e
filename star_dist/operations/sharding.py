"""`predict --sharded`: a run's categories on many rows, in a folder that can be resumed."""

import itertools
from dataclasses import replace

from star_dist.categories.catalog import Catalog
from star_dist.categories.thresholds import NEVER, Thresholds
from star_dist.corpus.source import Source
from star_dist.corpus.summary import Summary
from star_dist.errors import InputError
from star_dist.model.description import hosted_encoder, read_cleaner
from star_dist.model.layout import Layout, require_top
from star_dist.operations.engines import open_engine
from star_dist.operations.inputs import open_for_model
from star_dist.operations.outputs import output_folder
from star_dist.operations.pipeline import describe_workers
from star_dist.progress import Progress
from star_dist.run.folder import MODEL_FILE, RunFolder
from star_dist.run.lock import locked
from star_dist.run.sharded_predictions import Manifest, Shards
from star_dist.sections import RuntimeSettings
from star_dist.stages.engine import Engine
from star_dist.stages.predict import PartPredictor, Parts, write_empty
from star_dist.stages.scan import give_notes, read_corpus, summarise
from star_dist.storage import Location
from star_dist.taxonomy.record import read_edits
from star_dist.training.placement import Placement


def predict_sharded(
    run: str,
    source: Source,
    out: str,
    runtime: RuntimeSettings,
    progress: Progress,
    verbose: bool = False,
    top: int = 1,
    threshold: float | Thresholds | None = None,
) -> tuple[int, int]:
    """Predict into a folder of Parquet files. Repeating the call fills the gaps.

    `runtime.workers` is the most predictors to run at once.
    """
    require_top(top)
    trained, target = RunFolder(Location.parse(run)), output_folder(out, source.paths, run)
    model, edits = trained.finished_model(), read_edits(trained, progress)
    if target.name.lower().endswith((".csv", ".tsv", ".xlsx", ".jsonl", ".arrow", ".feather")):
        raise InputError(f"--sharded writes a folder of Parquet files, so --out cannot be {out}.")
    shards, model_id = Shards(target), edits.version()
    shards.check_model(model_id)
    corpus = open_for_model(model, source, progress, is_audited=isinstance(threshold, Thresholds))
    catalog = replace(edits.catalog, least_confidence=threshold)
    layout = Layout.of(corpus, catalog, top)
    most, runtime = runtime.workers, runtime.model_copy(update={"workers": 1})
    with (
        locked(target, progress) as claim,
        open_engine(runtime.engine != "local", runtime, progress, verbose) as engine,
    ):
        # The predictors are independent, so the work starts as soon as there is room for one.
        first = engine.place_copies(runtime, most or len(corpus.files), bool(most))[0]
        progress.notice(f"Predicting, starting with {describe_workers(first, engine)}.")
        engine.acquire(first)
        engine.require_shared([claim, model / MODEL_FILE, corpus.files[0].location])
        progress.stage("Reading the corpus")
        summary = summarise(read_corpus(engine, corpus, read_cleaner(model).non_answers))
        give_notes(summary, corpus, progress.notice)
        if isinstance(threshold, Thresholds):
            threshold = _one_threshold(threshold, catalog, corpus.label_names, summary)
            catalog = replace(catalog, least_confidence=threshold)
        rows = summary.rows.total()
        manifest = shards.start(
            Manifest(
                model_id=model_id,
                fingerprint=summary.fingerprint,
                id=corpus.id.name if corpus.id else None,
                rows=rows,
                skipped=rows - summary.texts.total(),
                kept=layout.kept.names,
                top=top,
                threshold=threshold,
            ),
            progress,
        )
        layout = replace(layout, starts_with_row=True)
        parts = Parts.of(corpus, summary, shards, manifest.part_rows)
        count, total = sum(map(len, parts.missing)), sum(map(len, parts.files))
        if count < total:
            progress.notice(f"Files already written: {total - count:,} of {total:,}.")
        if count:
            shards.marker.delete()
            pool = _pool(engine, runtime, most, count)
            progress.stage("Predicting")
            hosted = own.for_workers() if (own := hosted_encoder(model)) else None
            predictor = PartPredictor(model, catalog, shards, manifest, layout, pool.gpu, hosted)
            blocks = engine.read(parts.reads(corpus, layout.kept), feeding=pool.workers)
            done = 0
            for table in blocks.map_on_workers(predictor, pool).tables():
                done += len(table)
                progress.advance(done, count)
        elif not rows:
            write_empty(shards, manifest, layout)
        shards.finish(manifest)
    return manifest.rows, manifest.skipped


def _one_threshold(
    thresholds: Thresholds, catalog: Catalog, label_names: dict[str, str], summary: Summary
) -> float:
    """Return the threshold that holds for all the rows, since a folder records only one."""
    is_held = catalog.holds([label_names.get(label, label) for label in summary.labels])
    held = sum(itertools.compress(summary.labels.values(), is_held))
    counts = held, summary.texts.total() - held
    threshold = max(itertools.compress(thresholds, counts), default=min(thresholds))
    if threshold == NEVER:
        kind = "with" if held and thresholds.labelled == NEVER else "without"
        raise InputError(
            f"The audited rows cannot vouch for that precision in the rows {kind} a coarse label. "
            "Leave those rows out, ask for less, or give --threshold."
        )
    return threshold


def _pool(engine: Engine, runtime: RuntimeSettings, most: int | None, parts: int) -> Placement:
    each, at_once = engine.place_copies(runtime, min(parts, most or parts), bool(most))
    return each._replace(workers=at_once)
