"""`ask`, `teach` and `split`: the loop in which a user's answers correct the categories."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.corpus.source import Source
from star_dist.corpus.writer import output_format, write_tables
from star_dist.errors import InputError
from star_dist.model.description import read_found
from star_dist.model.results import apply_edits
from star_dist.model.rows import RunRows, stored_places
from star_dist.operations.outputs import output_file
from star_dist.operations.reporting import finished_run, publish
from star_dist.progress import Progress
from star_dist.run.lock import locked
from star_dist.storage import Location
from star_dist.teaching.answers import Answer, name_key, read_answers, read_stored
from star_dist.teaching.matching import matched
from star_dist.teaching.memory import Memory

if TYPE_CHECKING:
    from star_dist.teaching.outcome import Outcome

SHOWN_CHARACTERS = 32_000  # A cell of Excel holds no more, and the row says which text it is.


def ask(run: str, out: str | None, count: int | None, progress: Progress) -> pa.Table:
    """Return the texts whose answers would help most, and write them to `out` if it is given."""
    rows, write = RunRows(*finished_run(run)), None
    if out is not None:
        target = output_file(out, [], run)
        _require_no_work(target, rows)

        def write(table: pa.Table) -> None:
            write_tables(target, table.schema, [table], with_bom=output_format(target) != "jsonl")

    with locked(rows.run.root, progress):
        return questions(rows, count, progress, write)


def questions(
    rows: RunRows,
    count: int | None,
    progress: Progress,
    write: Callable[[pa.Table], None] | None = None,
    remembers: bool = True,
) -> pa.Table:
    """Choose questions, and once they are written remember them. The caller holds the lock."""
    from star_dist.teaching.questions import FEWEST_BY_DEFAULT, MOST_QUESTIONS, choose_rows

    if count is not None and not 1 <= count <= MOST_QUESTIONS:
        raise InputError(f"--count takes a number from 1 to {MOST_QUESTIONS:,}, not {count:,}.")
    rows.require_kept("ask")
    progress.stage("Choosing the questions")
    run, memory = rows.run, Memory.read(rows.run)
    shown, found = apply_edits(run, progress).applied(), read_found(run.finished_model())
    count = count or min(max(len(found.ids), FEWEST_BY_DEFAULT), MOST_QUESTIONS)
    answers = matched(read_stored(run.answers), rows, progress.notice)
    chosen = choose_rows(rows, found, answers, memory.asked, count)
    table, places = rows.take(chosen), stored_places(run, shown.ids)[0][chosen]
    table = table.set_column(1, "text", pc.utf8_slice_codeunits(table["text"], 0, SHOWN_CHARACTERS))
    table = table.append_column("suggestion", pa.array(shown.names, pa.string()).take(places))
    table = table.append_column("answer", pa.nulls(len(table), pa.string()))
    if write:
        write(table)
    if remembers:
        memory.asked = np.union1d(memory.asked, chosen).astype(int).tolist()
        memory.save(run)
    return table


def teach(run: str, source: Source | None, progress: Progress) -> "Outcome":
    """Add the answers in `source` to the run's answers.csv, and apply them all."""
    rows = RunRows(*finished_run(run))
    new = read_answers(source, progress.notice) if source else []
    if source and not new:
        raise InputError(
            f"No row of {', '.join(source.paths)} has an answer. Fill in the column answer with "
            "the names of categories, and save the file."
        )
    from star_dist.teaching.teacher import Teacher

    with locked(rows.run.root, progress):
        outcome = Teacher(rows, progress).teach(new)
        publish(rows.run, rows.record, progress)
    return outcome


def split(run: str, id: int, count: int, progress: Progress, only_last: bool = False) -> "Outcome":
    """Divide a category into `count` parts. One part takes its splits back, or `only_last`."""
    rows = RunRows(*finished_run(run))
    from star_dist.teaching.teacher import Teacher

    with locked(rows.run.root, progress):
        teacher = Teacher(rows, progress)
        teacher.split(id, count, only_last)
        outcome = teacher.teach()
        publish(rows.run, rows.record, progress)
    return outcome


def _require_no_work(target: Location, rows: RunRows) -> None:
    """Refuse to write over the run's input, or over answers that the run has not been taught."""
    if str(target) in rows.record.data.files:
        raise InputError(
            f"{target} is the run's input, and would be overwritten. Give another --out."
        )
    if not (target.is_local and target.is_file()):
        return
    try:
        filled = read_answers(Source([target.path]), lambda _: None)
    except InputError as error:
        if "has no column" in str(error):  # It is no file of answers.
            return
        raise InputError(
            f"{target} may hold answers, so it is left as it is. Give another --out. {error}"
        ) from None
    taught = {mark for answer in read_stored(rows.run.answers) for mark in _marks(answer)}
    if any(taught.isdisjoint(_marks(answer)) for answer in filled):
        raise InputError(
            f"{target} holds answers that the run has not been taught. Teach them first, or give "
            "another --out."
        )


def _marks(answer: Answer) -> set[tuple[object, str]]:
    return {(own, name_key(answer.name)) for own in {answer.row, answer.identity()} - {None}}
