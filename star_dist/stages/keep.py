"""Keep: write the whole texts into the run, beside their labels, dates and breakdown columns."""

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
from star_dist.trends.dates import Evidence, choose_order, evidence_of, parse_date


def date_order(scanned: Scan, columns: Columns, notice: Notice) -> str:
    """Return the order of day and month in the column of dates, or refuse one that is unclear."""
    if columns.date is None:
        return columns.date_order
    evidence: Evidence = Counter()
    for table in scanned.blocks.map(_date_evidence).tables():
        evidence.update({(e["kind"], e["example"]): e["count"] for e in table.to_pylist()})
    order, notes = choose_order(evidence, columns.date, columns.date_order)
    for note in notes:
        notice(note)
    return order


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
        order=columns.date_order,
        has_texts=has_texts,
    )
    scanned.blocks.map(write).stored()


def _date_evidence(table: pa.Table) -> pa.Table:
    found = evidence_of(table["date"].filter(table["text"].is_valid()).to_pylist())
    entries = [{"kind": kind, "example": own, "count": n} for (kind, own), n in found.items()]
    schema = pa.schema({"kind": pa.string(), "example": pa.string(), "count": pa.int64()})
    return pa.Table.from_pylist(entries, schema)


def _write(
    table: pa.Table,
    texts: Texts,
    starts: np.ndarray,
    labels: dict[str, str],
    order: str,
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
        days = pa.array([parse_date(value, order) for value in values.to_pylist()], pa.date32())
        kept["date"] = days.take(pc.index_in(table["date"], values))
    firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)  # A block may join distant rows.
    for first, stop in itertools.pairwise([*firsts, len(table)]):
        texts.write(pa.table(kept).slice(first, stop - first))
    return pa.table({"rows": [len(table)]})
