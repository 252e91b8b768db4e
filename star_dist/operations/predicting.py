"""`predict`: a run's categories on new rows, in one file or in shards."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from star_dist.categories.catalog import Catalog
from star_dist.categories.thresholds import Thresholds
from star_dist.corpus.reader import Corpus
from star_dist.corpus.source import Source
from star_dist.corpus.writer import output_format, write_tables
from star_dist.errors import InputError
from star_dist.model.layout import Layout, require_top
from star_dist.model.totals import Totals
from star_dist.operations.inputs import open_for_model
from star_dist.operations.outputs import output_file
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from star_dist.taxonomy.record import read_edits


def labelled_batches(corpus: Corpus, catalog: Catalog, progress: Progress) -> Iterator[pa.Table]:
    """Yield the rows, and then give a notice of labels that cannot restrict a prediction."""
    unknown: set[str] = set()
    for table in corpus.named_batches(progress.notice):
        unknown |= catalog.unknown(table["label"].unique().to_pylist())
        yield table
    note_unknown(unknown, progress)


def note_unknown(unknown: set[str], progress: Progress) -> None:
    if unknown:
        progress.notice(
            f"Coarse labels that have no category, so that their rows may get any: "
            f"{len(unknown):,}, such as {min(unknown)!r}."
        )


def edited_model(run: str, progress: Progress | None = None) -> tuple[Location, Catalog]:
    """Return the folder of a run's model, and its categories under the user's names and merges."""
    folder = RunFolder(Location.parse(run))
    return folder.finished_model(), read_edits(folder, progress).catalog


def predict(
    run: str,
    source: Source,
    out: str,
    progress: Progress,
    top: int = 1,
    threshold: float | Thresholds | None = None,
) -> tuple[int, int]:
    """Write a prediction for each row. Return the counts of all rows and of those with none."""
    require_top(top)
    folder, edited = edited_model(run, progress)
    edited = replace(edited, least_confidence=threshold)
    corpus = open_for_model(folder, source, progress, is_audited=isinstance(threshold, Thresholds))
    target = output_file(out, source.paths, run)
    layout = Layout.of(corpus, edited, top, reads_spelling=output_format(target) == "xlsx")

    progress.stage("Predicting")
    from star_dist.model.predictor import Predictor

    model, totals = Predictor.load(folder, edited), Totals(edited)
    rows = skipped = 0

    def predictions() -> Iterator[pa.Table]:
        nonlocal rows, skipped
        for table in labelled_batches(corpus, edited, progress):
            predicted = model.predict_table(table, top)
            totals.add(predicted)
            yield layout.arranged(table, predicted, rows)
            rows, skipped = rows + len(table), skipped + predicted["category"].null_count
        if not rows and target.is_file():
            raise InputError(f"The input has no rows, so {target} is left as it is.")

    write_tables(target, layout.schema, predictions(), totals.sheets)
    return rows, skipped
