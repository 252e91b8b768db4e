"""The operations behind the commands. Each imports its heavy libraries once its input is sound."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.categories.catalog import PREDICTION_SCHEMA
from star_dist.categories.description import read_description
from star_dist.config import Settings
from star_dist.corpus.reader import Column, Corpus
from star_dist.corpus.writer import output_format, write_tables
from star_dist.errors import InputError
from star_dist.progress import Progress
from star_dist.run_folder import RunFolder, RunRecord
from star_dist.storage import Location

COARSE_FIX = "Name the coarse label's column with --coarse, or train without one with --no-coarse."
CLUSTERING_RESTARTS = 20  # The paper's.


@dataclass(frozen=True)
class FitResult:
    record: RunRecord
    categories: list[dict[str, Any]]
    history: list[dict[str, Any]]


def fit(
    data: Sequence[str], out: str, settings: Settings, progress: Progress, verbose: bool = False
) -> FitResult:
    """Train on `data` into the run folder `out`, or resume the same run there."""
    columns = settings.columns
    if (folder := Path(settings.encoder.name).expanduser()).is_dir():
        settings = settings.updated({"encoder.name": str(folder.resolve())})
    coarse = None if columns.coarse is None else Column(columns.coarse, COARSE_FIX)
    corpus = _open(data, columns.text, coarse, columns.id, progress)
    _require_texts(corpus, settings.category_count)
    run = RunFolder(Location.parse(out))
    for path in data:
        if f"{run.root}/".startswith(f"{Location.parse(path)}/"):
            raise InputError(f"{out} is inside {path}, and would be read as data. Move --out.")
    record = run.check_settings(settings)

    progress.stage("Loading the encoder")
    from star_dist.cluster.fit import fit_on_ray
    from star_dist.cluster.prepare import Prepared
    from star_dist.cluster.session import session
    from star_dist.encoders.backbone import Backbone

    backbone = None
    if record is None or not (record.finished or Prepared(run.prepared).manifest.is_file()):
        backbone = Backbone.load(settings.encoder.name, settings.encoder)
    progress.stage("Starting Ray")
    with session(verbose):
        record = fit_on_ray(corpus, settings, run, backbone, progress)
    return FitResult(record, json.loads(run.categories.read_bytes()), run.read_metrics())


def predict(
    run: str, data: Sequence[str], out: str, text: Sequence[str], id: str | None, progress: Progress
) -> tuple[int, int]:
    """Write a prediction for each row. Returns the counts of all rows and of those with no text."""
    folder, target = RunFolder(Location.parse(run)).finished_model(), Location.parse(out)
    output_format(target)
    corpus = _open(data, text or read_description(folder).text_columns, None, id, progress)
    if any(_same_file(target, file.location) for file in corpus.files):
        raise InputError(
            f"{out} is one of the inputs, and would be overwritten. Give another --out."
        )

    progress.stage("Predicting")
    from star_dist.categories.model import Model

    model = Model.load(folder)
    rows = skipped = 0

    def predictions() -> Iterator[pa.Table]:
        nonlocal rows, skipped
        for table in corpus.batches():
            predicted = model.predict(table["text"].to_pylist())
            yield predicted.add_column(0, id, table["id"]) if id else predicted
            rows, skipped = rows + len(table), skipped + table["text"].null_count

    schema = PREDICTION_SCHEMA.insert(0, pa.field(id, corpus.id_type)) if id else PREDICTION_SCHEMA
    write_tables(target, schema, predictions())
    return rows, skipped


def evaluate(
    run: str,
    data: Sequence[str],
    text: Sequence[str],
    fine: str,
    inference: Literal["centroid", "clustering"],
    progress: Progress,
) -> dict[str, float]:
    """ACC, ARI and NMI against the fine labels, and the number of rows scored."""
    folder = RunFolder(Location.parse(run)).finished_model()
    label = Column(fine, "Name the fine label's column with --fine.")
    corpus = _open(data, text or read_description(folder).text_columns, label, None, progress)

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
        output = model.embed(usable["text"].to_pylist())
        if inference == "centroid":
            output = model.catalog.assign(output)["category"].to_numpy()
        outputs.append(output)
    if not labels:
        raise InputError(
            f"No row has both a text and a label in {fine!r}. Check --text and --fine."
        )
    if left_out:
        progress.notice(f"Rows left out for having no text or no fine label: {left_out:,}.")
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


def _open(
    data: Sequence[str],
    text: Sequence[str],
    label: Column | None,
    id: str | None,
    progress: Progress,
) -> Corpus:
    if id in ("row", *PREDICTION_SCHEMA.names):
        raise InputError(f"The outputs have their own column {id!r}. Rename the id column.")
    corpus = Corpus.open(data, text, label, id)
    if corpus.ignored:
        progress.notice(
            f"Files not read, as their names do not mark them as data: {len(corpus.ignored):,}, "
            f"such as {corpus.ignored[0]}."
        )
    return corpus


def _require_texts(corpus: Corpus, categories: int) -> None:
    """Read just far enough to see a text for each category."""
    rows = texts = 0
    for table in corpus.batches():
        rows, texts = rows + len(table), texts + len(table) - table["text"].null_count
        if texts >= categories:
            return
    if rows == 0:
        raise InputError("The corpus is empty: it has no rows. Check the files.")
    if texts == 0:
        raise InputError(
            f"The corpus is empty: none of its {rows:,} rows has a text. Check --text."
        )
    raise InputError(
        f"Cannot find {categories:,} categories in {texts:,} rows with a text. Lower --categories."
    )


def _same_file(a: Location, b: Location) -> bool:
    if a.is_local and b.is_local:
        return a.is_file() and Path(a.path).samefile(b.path)
    return str(a) == str(b)
