"""The operations that put a run's categories on rows."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.categories.catalog import PREDICTION_SCHEMA, Catalog
from star_dist.categories.groups import ADDED_COLUMNS, ranked
from star_dist.corpus.files import DEFAULT_ENCODING
from star_dist.corpus.labels import merged_values
from star_dist.corpus.reader import Column, Corpus
from star_dist.corpus.writer import write_tables
from star_dist.errors import InputError
from star_dist.model.results import edited_id, read_edits
from star_dist.operations.inputs import (
    FINE_FIX,
    open_for_model,
    output_file,
    output_folder,
)
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.run.lock import locked
from star_dist.run.sharded_predictions import Shards
from star_dist.storage import Location

CLUSTERING_RESTARTS = 20  # The paper's.
MOST_GROUPED_ROWS = 200_000


def known(coarse: str | None) -> Column | None:
    fix = "Name the coarse label's column with --coarse, or leave that out."
    return None if coarse is None else Column(coarse, fix)


def labelled_batches(corpus: Corpus, catalog: Catalog, progress: Progress) -> Iterator[pa.Table]:
    """With a notice at the end about labels that cannot restrict a prediction."""
    unknown: set[str] = set()
    for table in corpus.named_batches():
        unknown |= catalog.unknown(table["label"].unique().to_pylist())
        yield table
    note_unknown(unknown, progress)


def note_unknown(unknown: set[str], progress: Progress) -> None:
    if unknown:
        progress.notice(
            f"Coarse labels that have no category, so that their rows may get any: "
            f"{len(unknown):,}, such as {min(unknown)!r}."
        )


def _edited_model(run: str) -> tuple[Location, Catalog]:
    folder = RunFolder(Location.parse(run))
    return folder.finished_model(), read_edits(folder).applied()


def predict(
    run: str,
    data: Sequence[str],
    out: str,
    text: Sequence[str],
    id: str | None,
    progress: Progress,
    embedding: str | None = None,
    encoding: str = DEFAULT_ENCODING,
    coarse: str | None = None,
) -> tuple[int, int]:
    """Write a prediction for each row. Returns the counts of all rows and of those with no text."""
    folder, edited = _edited_model(run)
    corpus = open_for_model(folder, data, text, embedding, known(coarse), id, progress, encoding)
    target = output_file(out, corpus)

    progress.stage("Predicting")
    from star_dist.model.predictor import Predictor

    model = Predictor.load(folder, edited)
    rows = skipped = 0

    def predictions() -> Iterator[pa.Table]:
        nonlocal rows, skipped
        for table in labelled_batches(corpus, edited, progress):
            predicted = model.predict_table(table)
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
    encoding: str = DEFAULT_ENCODING,
) -> int:
    """Write every row with its text, ranked inside its category. Returns the number of rows."""
    if id in ADDED_COLUMNS:
        raise InputError(f"The output has its own column {id!r}. Rename the id column.")
    folder, edited = _edited_model(run)
    corpus = open_for_model(
        folder, data, text, embedding, None, id, progress, encoding, with_texts=True
    )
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
    from star_dist.model.predictor import Predictor

    model, whole = Predictor.load(folder, edited), pa.concat_tables(tables)
    predicted = pa.concat_tables(map(model.predict_table, tables))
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
    encoding: str = DEFAULT_ENCODING,
    coarse: str | None = None,
) -> tuple[int, int]:
    """As `predict`, but on Ray and into a folder of Parquet files. Repeating it fills the gaps."""
    source, target = RunFolder(Location.parse(run)), output_folder(out, data)
    folder, edits = source.finished_model(), read_edits(source)
    corpus = open_for_model(folder, data, text, embedding, known(coarse), id, progress, encoding)
    if target.name.lower().endswith((".csv", ".tsv", ".xlsx", ".jsonl", ".arrow", ".feather")):
        raise InputError(f"--sharded writes a folder of Parquet files, so --out cannot be {out}.")
    shards, model_id = Shards(target), edited_id(source, edits)
    shards.check_model(model_id)
    with locked(target, progress) as claim:
        progress.stage("Starting Ray")
        from star_dist.cluster.predict import predict_on_ray
        from star_dist.cluster.session import session

        with session(verbose):
            manifest = predict_on_ray(
                corpus, folder, edits.applied(), model_id, shards, claim, workers, progress
            )
    return manifest.rows, manifest.skipped


def evaluate(
    run: str,
    data: Sequence[str],
    text: Sequence[str],
    fine: str,
    inference: Literal["centroid", "clustering"],
    progress: Progress,
    embedding: str | None = None,
    encoding: str = DEFAULT_ENCODING,
) -> dict[str, float]:
    """ACC, ARI and NMI against the fine labels, and the number of rows scored."""
    folder, edited = _edited_model(run)
    corpus = open_for_model(
        folder, data, text, embedding, Column(fine, FINE_FIX), None, progress, encoding
    )

    progress.stage("Scoring")
    from star_dist.categories.clustering import k_means
    from star_dist.categories.scores import supervised_scores
    from star_dist.model.predictor import Predictor

    model = Predictor.load(folder, edited)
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
        count = len(set(edited.ids))
        if len(labels) < count:
            raise InputError(
                f"{len(labels):,} rows cannot be clustered into {count:,} categories. "
                "Use --inference centroid."
            )
        categories = k_means(categories, count, CLUSTERING_RESTARTS, seed=0).clusters
    return {
        **supervised_scores(merged_values(labels, progress.notice), categories),
        "rows": len(labels),
    }
