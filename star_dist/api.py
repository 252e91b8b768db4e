"""The operations behind the commands. Each imports its heavy libraries once its input is sound."""

import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.categories.catalog import PREDICTION_SCHEMA
from star_dist.categories.description import model_id
from star_dist.categories.groups import ADDED_COLUMNS, ranked
from star_dist.categories.shards import Shards
from star_dist.config import Settings
from star_dist.corpus.prepared import Prepared
from star_dist.corpus.reader import Column, Embedding
from star_dist.corpus.writer import write_tables
from star_dist.environment import lasting_output
from star_dist.errors import InputError
from star_dist.inputs import (
    FINE_FIX,
    check_labels,
    checked_settings,
    load_backbone,
    open_corpus,
    open_for_model,
    open_for_training,
    output_file,
    output_folder,
    require_tracker,
)
from star_dist.lock import locked
from star_dist.progress import Progress
from star_dist.run_folder import RunFolder, RunRecord
from star_dist.storage import Location
from star_dist.tuning.options import LabelledTexts, SearchOptions

if TYPE_CHECKING:
    from star_dist.tuning.record import SearchRecord

CLUSTERING_RESTARTS = 20  # The paper's.
MOST_GROUPED_ROWS = 200_000


@dataclass(frozen=True)
class FitResult:
    record: RunRecord
    categories: list[dict[str, Any]]
    history: list[dict[str, Any]]
    estimates: dict[str, Any]


def fit(
    data: Sequence[str], out: str, settings: Settings, progress: Progress, verbose: bool = False
) -> FitResult:
    """Train on `data` into the run folder `out`, or resume the same run there."""
    settings = checked_settings(settings)
    run = RunFolder(output_folder(out, data))
    corpus = open_for_training(data, settings, progress)
    require_tracker(settings)
    record = run.check_settings(settings)
    is_finished = record is not None and record.finished  # Then nothing will be written.
    with nullcontext(run.record_file) if is_finished else locked(run.root, progress) as claim:
        record = run.check_settings(settings)  # Another command may have just let go of it.

        backbone = None
        is_encoded = record and (record.finished or Prepared(run.prepared).manifest.is_file())
        if not (corpus.vector or is_encoded):
            progress.stage("Loading the encoder")
            backbone = load_backbone(settings)
        progress.stage("Starting Ray")
        from star_dist.cluster.fit import fit_on_ray
        from star_dist.cluster.session import session

        with session(verbose):
            return _result(fit_on_ray(corpus, settings, run, claim, backbone, progress), run)


def tune(
    data: Sequence[str],
    out: str,
    settings: Settings,
    options: SearchOptions,
    progress: Progress,
    verbose: bool = False,
) -> tuple[FitResult, "SearchRecord"]:
    """Search for settings, and leave the best trial's run in `out`. Or continue the same search."""
    from star_dist.tuning.record import Plan, check_search
    from star_dist.tuning.space import Space

    settings = checked_settings(settings)
    run = RunFolder(output_folder(out, [*data, *options.labelled]))
    corpus = open_for_training(data, settings, progress)
    require_tracker(settings)
    options.check(settings)
    labelled = None
    if options.labelled:
        fine, text = Column(options.fine, FINE_FIX), settings.columns.text
        vectors = corpus.vector and Embedding(corpus.vector.name, corpus.dimension)
        rows = open_corpus(options.labelled, [] if vectors else text, fine, None, progress, vectors)
        labelled = LabelledTexts.read(rows)
    plan = Plan(
        space=None if options.space is None else Space.load(options.space, settings),
        sample=options.sample,
        labelled=labelled.fingerprint if labelled else None,
    )
    check_search(run, settings, plan)
    with locked(run.root, progress) as claim:
        record = check_search(run, settings, plan)  # Another command may have just let go of it.

        if not corpus.vector:
            progress.stage("Loading the encoder")
        from star_dist.cluster.search import Search
        from star_dist.cluster.session import session

        search = Search(corpus, settings, options, plan, labelled, run, progress)
        encoders = search.encoders()
        progress.stage("Starting Ray")
        with session(verbose):
            record = search.run_on_ray(record, encoders, claim)
        return _result(cast(RunRecord, run.record()), run), record


def recut(run: str, out: str, count: int | str, progress: Progress) -> FitResult:
    """Make a new run from the encoder and the embeddings of `run`, with `count` categories."""
    source, target = RunFolder(Location.parse(run)), RunFolder(lasting_output(out))
    if f"{target.root}/".startswith(f"{source.root}/"):
        raise InputError(f"recut leaves {source.root} as it is. Give a folder outside it as --out.")
    model, record = source.finished_model(), source.record()
    if not (record and record.finished and source.embeddings.files()):
        raise InputError(
            f"{source.root} has no embeddings to cut. Only a whole, finished run has them, and "
            "only with runtime.keep_embeddings on. Fit again with a new --out."
        )
    settings = record.settings.updated({"categories.count": count})
    check_labels(record.data, settings)
    if not settings.estimates_count and settings.category_count > record.data.texts:
        raise InputError(f"Cannot find {count:,} categories in {record.data.texts:,} texts.")
    changes = {"settings": settings, "finished": False, "recut_of": model_id(model)}
    record = record.model_copy(update=changes)
    target.check_recut(record)
    with locked(target.root, progress):
        target.check_recut(record)  # Another command may have just let go of it.
        from star_dist.recut import write_recut

        write_recut(source, target, record, progress)
    return _result(record, target)


def _result(record: RunRecord, run: RunFolder) -> FitResult:
    categories = json.loads(run.categories.read_bytes())
    return FitResult(record, categories, run.read_metrics(), run.read_estimates())


def predict(
    run: str,
    data: Sequence[str],
    out: str,
    text: Sequence[str],
    id: str | None,
    progress: Progress,
    embedding: str | None = None,
) -> tuple[int, int]:
    """Write a prediction for each row. Returns the counts of all rows and of those with no text."""
    folder = RunFolder(Location.parse(run)).finished_model()
    corpus = open_for_model(folder, data, text, embedding, None, id, progress)
    target = output_file(out, corpus)

    progress.stage("Predicting")
    from star_dist.categories.model import Model

    model = Model.load(folder)
    rows = skipped = 0

    def predictions() -> Iterator[pa.Table]:
        nonlocal rows, skipped
        for table in corpus.batches():
            predicted = model.predict(table[model.column].to_pylist())
            yield predicted.add_column(0, id, table["id"]) if id else predicted
            rows, skipped = rows + len(table), skipped + table["text"].null_count

    schema = PREDICTION_SCHEMA.insert(0, pa.field(id, corpus.id_type)) if id else PREDICTION_SCHEMA
    write_tables(target, schema, predictions())
    return rows, skipped


def groups(
    run: str,
    data: Sequence[str],
    out: str,
    text: Sequence[str],
    id: str | None,
    ends: int,
    progress: Progress,
    embedding: str | None = None,
) -> int:
    """Write every row with its text, ranked inside its category. Returns the number of rows."""
    if id in ADDED_COLUMNS:
        raise InputError(f"The output has its own column {id!r}. Rename the id column.")
    folder = RunFolder(Location.parse(run)).finished_model()
    corpus = open_for_model(folder, data, text, embedding, None, id, progress, with_texts=True)
    target = output_file(out, corpus)
    tables, rows = [], 0
    for table in corpus.batches():
        tables.append(table)
        if (rows := rows + len(table)) > MOST_GROUPED_ROWS:
            raise InputError(
                f"groups sorts in memory, and takes at most {MOST_GROUPED_ROWS:,} rows. "
                "Use predict, and sort its output by category and similarity."
            )
    if not rows:
        raise InputError("The corpus is empty: it has no rows. Check the files.")

    progress.stage("Predicting")
    from star_dist.categories.model import Model

    model, whole = Model.load(folder), pa.concat_tables(tables)
    predicted = pa.concat_tables(model.predict(t[model.column].to_pylist()) for t in tables)
    predicted = predicted.add_column(0, "row", [np.arange(rows)])
    predicted = predicted.add_column(1, id, whole["id"]) if id else predicted
    ordered = ranked(predicted, ends)
    ordered = ordered.append_column("text", whole["text"].take(ordered["row"]))
    write_tables(target, ordered.schema, [ordered])
    return rows


def predict_sharded(
    run: str,
    data: Sequence[str],
    out: str,
    text: Sequence[str],
    id: str | None,
    workers: int | None,
    progress: Progress,
    verbose: bool = False,
    embedding: str | None = None,
) -> tuple[int, int]:
    """As `predict`, but on Ray and into a folder of Parquet files. Repeating it fills the gaps."""
    folder, target = RunFolder(Location.parse(run)).finished_model(), output_folder(out, data)
    corpus = open_for_model(folder, data, text, embedding, None, id, progress)
    if target.name.lower().endswith((".csv", ".tsv", ".jsonl", ".arrow", ".feather")):
        raise InputError(f"--sharded writes a folder of Parquet files, so --out cannot be {out}.")
    shards = Shards(target)
    shards.check_model(model_id(folder))
    with locked(target, progress) as claim:
        progress.stage("Starting Ray")
        from star_dist.cluster.predict import predict_on_ray
        from star_dist.cluster.session import session

        with session(verbose):
            manifest = predict_on_ray(corpus, folder, shards, claim, workers, progress)
    return manifest.rows, manifest.skipped


def evaluate(
    run: str,
    data: Sequence[str],
    text: Sequence[str],
    fine: str,
    inference: Literal["centroid", "clustering"],
    progress: Progress,
    embedding: str | None = None,
) -> dict[str, float]:
    """ACC, ARI and NMI against the fine labels, and the number of rows scored."""
    folder = RunFolder(Location.parse(run)).finished_model()
    corpus = open_for_model(folder, data, text, embedding, Column(fine, FINE_FIX), None, progress)

    progress.stage("Scoring")
    from star_dist.categories.clustering import k_means
    from star_dist.categories.model import Model
    from star_dist.categories.scores import supervised_scores

    model = Model.load(folder)
    labels, outputs, left_out = [], [], 0
    for table in corpus.batches():
        usable = table.filter(pc.field("text").is_valid() & pc.field("label").is_valid())
        left_out += len(table) - len(usable)
        labels += usable["label"].to_pylist()
        output = model.embed(usable[model.column].to_pylist())
        if inference == "centroid":
            output = model.catalog.assign(output)["category"].to_numpy()
        outputs.append(output)
    if not labels:
        flag = "--embedding" if corpus.vector else "--text"
        raise InputError(
            f"No row has both a {model.column} and a label in {fine!r}. Check {flag} and --fine."
        )
    if left_out:
        progress.notice(
            f"Rows left out for having no {model.column} or no fine label: {left_out:,}."
        )
    categories = np.concatenate(outputs)
    if inference == "clustering":
        count = len(model.catalog.names)
        if len(labels) < count:
            raise InputError(
                f"{len(labels):,} rows cannot be clustered into {count:,} categories. "
                "Use --inference centroid."
            )
        categories = k_means(categories, count, CLUSTERING_RESTARTS, seed=0).clusters
    return {**supervised_scores(labels, categories), "rows": len(labels)}
