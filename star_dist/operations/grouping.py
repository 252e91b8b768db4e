"""`groups`: rows in the order in which someone reads them to judge each category."""

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.corpus.columns import free_name
from star_dist.corpus.source import Source
from star_dist.corpus.writer import write_tables
from star_dist.errors import InputError
from star_dist.operations.inputs import open_for_model
from star_dist.operations.outputs import output_file
from star_dist.operations.predicting import edited_model
from star_dist.progress import Progress

ADDED_COLUMNS = ("text", "rank", "size", "typical")
MOST_GROUPED_ROWS = 200_000


def groups(run: str, source: Source, out: str, ends: int, progress: Progress) -> int:
    """Write every row with its text, ranked inside its category. Return the number of rows."""
    if (id := source.id) in ADDED_COLUMNS:
        raise InputError(f"The output has its own column {id!r}. Rename the id column.")
    folder, edited = edited_model(run, progress)
    corpus = open_for_model(folder, source, progress, with_texts=True)
    target = output_file(out, source.paths, run)
    tables, rows = [], 0
    for table in corpus.batches(progress.notice):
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
    later = predicted.select(
        range(predicted.column_names.index("confidence"), len(predicted.schema))
    )
    predicted = predicted.drop(later.column_names)
    predicted = predicted.add_column(0, "row", [np.arange(rows)])
    predicted = predicted.add_column(1, id, whole["id"]) if id else predicted
    ordered = ranked(predicted, ends)
    ordered = ordered.append_column("text", whole["text"].take(ordered["row"]))
    for name in later.column_names:
        column = later[name].take(ordered["row"])
        ordered = ordered.append_column(free_name(name, ordered.column_names), column)
    write_tables(target, ordered.schema, [ordered])
    return rows


def ranked(rows: pa.Table, ends: int) -> pa.Table:
    """Sort by category and falling similarity, with each row's `rank` in its `size`.

    `typical` is "most" or "least" for the `ends` rows at either end of a category. Rows with no
    category come last.
    """
    rows = rows.sort_by([("category", "ascending"), ("similarity", "descending")])
    absent = rows["category"].is_null().to_numpy()
    categories = rows["category"].fill_null(np.iinfo(np.int64).max).to_numpy()
    first, stop = (np.searchsorted(categories, categories, side) for side in ("left", "right"))
    rank, size = np.arange(len(rows)) - first + 1, stop - first
    is_most = rank <= np.minimum(ends, (size + 1) // 2)
    is_neither = absent | ~(is_most | (rank > size - ends))
    return (
        rows.append_column("rank", pa.array(rank, mask=absent))
        .append_column("size", pa.array(size, mask=absent))
        .append_column("typical", pc.if_else(pa.array(is_most, mask=is_neither), "most", "least"))
    )
