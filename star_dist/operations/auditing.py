"""`audit`: how right a run is, and from which confidence its texts need no person."""

from typing import Any

import numpy as np
import pyarrow as pa

from star_dist.auditing.bounds import MOST_ROWS
from star_dist.auditing.judging import Audit, require_precision
from star_dist.auditing.sample import audit_edits, draw, taken_share
from star_dist.auditing.wording import taken_lines
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.model.rows import RunRows
from star_dist.operations.outputs import output_file
from star_dist.operations.publishing import editing, finished_run, publish
from star_dist.operations.teaching import answers_in, blank_form, hand_out, listed_rows
from star_dist.progress import Progress
from star_dist.taxonomy.edits import Audited, TakeBack
from star_dist.taxonomy.matching import matched
from star_dist.taxonomy.state import Taxonomy

DEFAULT_ROWS, SHOWN_NAMES = 200, 10


def draw_audit(run: str, out: str | None, count: int | None, progress: Progress) -> pa.Table:
    """Return random rows with an empty answer, and write them to `out` if it is given."""
    if count is not None and not 1 <= count <= MOST_ROWS:
        raise InputError(f"--count takes a number from 1 to {MOST_ROWS:,}, not {count:,}.")
    rows, target = finished_run(run), None if out is None else output_file(out, [], run)
    with editing(rows, progress) as edits:
        rows.require_kept("audit")
        drawn = draw(rows, edits.taxonomy, count or DEFAULT_ROWS)
        table = blank_form(rows.take(drawn)).drop("coarse")
        hand_out(table, target, rows, edits)
        rows.run.drawn.write_json(table["row"].to_pylist())
        total = len(edits.taxonomy.audited_rows) + len(drawn)
        for line in taken_lines(taken_share(rows, edits.taxonomy, total)):
            progress.notice(line)
    return table


def audit(
    run: str,
    source: Source | None,
    precision: float | None,
    progress: Progress,
    forget: bool = False,
) -> dict[str, Any]:
    """Add the answers in `source` to the audit, and return the figures of all its rows.

    `forget` first takes back the earlier rows. If that leaves none, there are no figures.
    """
    require_precision(precision)
    rows = finished_run(run)
    new = answers_in(source, progress) if source else []
    with editing(rows, progress) as edits:
        rows.require_kept("audit")
        if forget:
            entries = enumerate(edits.entries, start=1)
            own = [n for n, entry in entries if any(isinstance(e, Audited) for e in entry.edits)]
            edits.add("audit", [TakeBack(entry=number) for number in own])
        new = matched(new, rows, progress.notice)
        if edits.add("audit", audit_edits(new, rows, edits.taxonomy, progress.notice)):
            _note_skipped(rows, edits.taxonomy, progress)
        result = Audit.of(publish(rows, edits, progress))
        if not (result or forget):
            raise InputError(
                f"{rows.run.root} has no audited rows. Draw some with audit --out FILE, fill in "
                "the column answer, and give that file."
            )
        if result and (unknown := result.unknown_names):
            names = ", ".join(f"{name!r} ({n:,})" for name, n in unknown.most_common(SHOWN_NAMES))
            more = ", ..." * (len(unknown) > SHOWN_NAMES)
            progress.notice(f"Names that no category has, with their rows: {names}{more}.")
        return result.figures(precision) if result else {}


def _note_skipped(rows: RunRows, taxonomy: Taxonomy, progress: Progress) -> None:
    """Count the drawn rows that were passed over. To stop early leaves the sample random."""
    is_audited = np.isin(listed_rows(rows.run.drawn), taxonomy.audited_rows)
    if skipped := (~np.trim_zeros(is_audited, "b")).sum():
        progress.notice(
            f"Drawn rows that were passed over: {skipped:,}. If those are the hard ones, the "
            "figures are too good."
        )
