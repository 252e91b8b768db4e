"""Keep: write the whole texts into the run, beside their labels, dates and breakdown columns."""

import datetime
import functools
import itertools
from collections import Counter

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.config import Settings
from star_dist.corpus.reader import Notice
from star_dist.run.folder import RunFolder
from star_dist.run.texts import Texts
from star_dist.sections import Columns
from star_dist.stages.scan import Scan
from star_dist.trends.dates import Dates, count_days, day_part, read_dates


def date_order(scanned: Scan, columns: Columns, notice: Notice) -> str:
    """Return the order of day, month and year, or refuse a column that is not all dates."""
    if columns.date is None:
        return columns.date_order
    dates = _dates(scanned, columns.date, columns.date_order)
    for note in dates.notes:
        notice(note)
    return dates.order


def keep_texts(scanned: Scan, run: RunFolder, settings: Settings) -> None:
    """Write every row of the input. The settings may say to leave the texts themselves out."""
    run.texts.delete()
    has_texts, columns = settings.runtime.keep_embeddings, settings.columns
    if not (has_texts or columns.date or columns.by):
        return
    rows = scanned.summary.rows
    write = functools.partial(
        _write,
        texts=Texts(run.texts),
        starts=np.cumsum([0, *(rows[file] for file in range(max(rows) + 1))]),
        labels=scanned.labels,
        days=_dates(scanned, columns.date, columns.date_order).days if columns.date else {},
        has_texts=has_texts,
    )
    scanned.blocks.map(write).stored()


def _dates(scanned: Scan, column: str, order: str) -> Dates:
    counts = Counter[str]()
    for table in scanned.blocks.map(_day_counts).tables():
        for entry in table.to_pylist():
            counts[entry["day"]] += entry["count"]
    return read_dates(counts, column, order)


def _day_counts(table: pa.Table) -> pa.Table:
    counts = count_days(table["date"].filter(table["text"].is_valid()).to_pylist())
    schema = pa.schema({"day": pa.string(), "count": pa.int64()})
    return pa.table([list(counts), list(counts.values())], schema=schema)


def _write(
    table: pa.Table,
    texts: Texts,
    starts: np.ndarray,
    labels: dict[str, str],
    days: dict[str, datetime.date],
    has_texts: bool,
) -> pa.Table:
    rows = starts[table["file"].to_numpy()] + table["file_row"].to_numpy()
    places = pc.index_in(table["label"], pa.array(list(labels), table["label"].type))
    kept = {
        "row": rows,
        "text": table["text"] if has_texts else pa.nulls(len(table), table["text"].type),
        "coarse": pa.array(labels.values(), pa.string()).take(places),
        **{name: table[name] for name in table.column_names if name.startswith("by-")},
    }
    if "date" in table.column_names:
        values = table["date"].unique()
        found = [days.get(day_part(value or "")) for value in values.to_pylist()]
        kept["date"] = pa.array(found, pa.date32()).take(pc.index_in(table["date"], values))
    firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)  # A block may join distant rows.
    for first, stop in itertools.pairwise([*firsts, len(table)]):
        texts.write(pa.table(kept).slice(first, stop - first))
    return pa.table({"rows": [len(table)]})
