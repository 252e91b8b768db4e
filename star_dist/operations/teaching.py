"""`ask`, `teach` and `split`: the loop in which a user's answers correct the categories."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.auditing.sample import reserved_rows
from star_dist.corpus.source import Source
from star_dist.corpus.writer import output_format, write_tables
from star_dist.errors import InputError
from star_dist.model.description import read_found
from star_dist.model.rows import RunRows
from star_dist.operations.answering import NO_LABELLER, Labeller, answer_in_rounds, forget_answers
from star_dist.operations.outputs import output_file
from star_dist.operations.publishing import (
    Outcome,
    editing,
    finished_run,
    learn,
    publish_changes,
)
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder, read_part
from star_dist.storage import Location
from star_dist.taxonomy.answer_files import NamedAnswer, read_answers, require_names
from star_dist.taxonomy.category_files import read_answers_and_lists, require_readable
from star_dist.taxonomy.edits import Answer, Audited, Change, Edit, Unsplit, name_key, text_key
from star_dist.taxonomy.matching import matched
from star_dist.taxonomy.record import EditRecord
from star_dist.taxonomy.results import Results
from star_dist.taxonomy.state import Taxonomy

SHOWN_CHARACTERS = 32_000  # A cell of Excel holds no more, and the row says which text it is.
MOST_PARTS = 100


def ask(run: str, out: str | None, count: int | None, progress: Progress) -> pa.Table:
    """Return the texts whose answers would help most, and write them to `out` if it is given."""
    rows, target = finished_run(run), None if out is None else output_file(out, [], run)
    with editing(rows, progress) as edits:
        table = questions(Results(rows, edits.model, edits.taxonomy), count, progress)
        hand_out(table, target, rows, edits)
        note_asked(rows.run, table["row"].to_pylist())
    return table


def questions(results: Results, count: int | None, progress: Progress) -> pa.Table:
    """Choose texts that have no answer, and have not been asked about."""
    chosen = _slots_to_ask(results, count, [], progress)
    names = pa.array(results.catalog.names, pa.string()).take(results.of_slots.positions[chosen])
    return blank_form(results.rows.quotes(chosen)).add_column(3, "suggestion", names)


def _slots_to_ask(
    results: Results, count: int | None, passed: list[int], progress: Progress
) -> np.ndarray:
    """Return the slots of the next questions, which are none of those that are `passed` over."""
    from star_dist.teaching.questions import FEWEST_BY_DEFAULT, MOST_QUESTIONS, choose_slots

    if count is not None and not 1 <= count <= MOST_QUESTIONS:
        raise InputError(f"--count takes a number from 1 to {MOST_QUESTIONS:,}, not {count:,}.")
    rows, taxonomy = results.rows, results.taxonomy
    answers = [taxonomy.answers[key] for key in taxonomy.teaching_answers]
    answers = [answer for answer in answers if answer.origin != "list"]  # Those are only guesses.
    rows.require_kept("ask")
    progress.stage("Choosing the questions")
    found = read_found(rows.run.finished_model())
    count = count or min(max(len(found.ids), FEWEST_BY_DEFAULT), MOST_QUESTIONS)
    audited = [*taxonomy.audited_rows, *listed_rows(rows.run.drawn)]
    asked = [*listed_rows(rows.run.asked), *rows.first_rows[passed].tolist()]
    slots = choose_slots(rows, found, answers, asked, [*audited, *reserved_rows(rows)], count)
    return slots if len(slots) else choose_slots(rows, found, answers, asked, audited, count)


def blank_form(table: pa.Table) -> pa.Table:
    """Add an empty `answer` to the `row`, `text` and `coarse` of some rows."""
    table = table.set_column(1, "text", pc.utf8_slice_codeunits(table["text"], 0, SHOWN_CHARACTERS))
    return table.append_column("answer", pa.nulls(len(table), pa.string()))


def hand_out(form: pa.Table, target: Location | None, rows: RunRows, edits: EditRecord) -> None:
    """Write a form, if there is a `target` for it."""
    if target:
        _require_no_work(target, rows, edits)
        write_tables(target, form.schema, [form], with_bom=output_format(target) != "jsonl")


def note_asked(run: RunFolder, rows: Iterable[int]) -> None:
    """Keep some rows out of later questions. The caller holds the lock."""
    run.asked.write_json(sorted({*listed_rows(run.asked), *rows}))


def listed_rows(file: Location) -> list[int]:
    return read_part(file) if file.is_file() else []


def answers_in(source: Source, progress: Progress) -> list[NamedAnswer]:
    """Return the answers in some files, or refuse files that have none."""
    if not (answers := read_answers(source, progress.notice)):
        raise _no_answers(source)
    return answers


def _no_answers(source: Source) -> InputError:
    return InputError(
        f"No row of {', '.join(source.paths)} has an answer. Fill in the column answer with "
        "the names of categories, and save the file."
    )


def teach(
    run: str, source: Source | None, progress: Progress, labeller: Labeller = NO_LABELLER
) -> Outcome:
    """Add the answers and lists in `source`, then the `labeller`'s answers, and apply them all."""
    rows = finished_run(run)
    labeller.check(rows)
    new, listed = read_answers_and_lists(source, progress.notice) if source else ([], [])
    if source and not (new or listed):
        raise _no_answers(source)
    require_readable(listed, rows.has_vectors)

    def choose(results: Results, count: int, passed: list[int]) -> list[int]:
        return _slots_to_ask(results, count, passed, progress).tolist()

    def go_on(edits: EditRecord) -> EditRecord:
        return answer_in_rounds(rows, edits, labeller, choose, progress) if labeller.llm else edits

    with editing(rows, progress) as edits:
        rows.require_kept("teaching")
        require_names(new, edits.taxonomy.ids_by_name())
        if labeller.forgets:
            forget_answers(edits, labeller, progress)
        edits.add_answers("teach", new)
        if listed:
            from star_dist.teaching.listing import add_list

            add_list(rows, edits, listed, "teach", progress)
        return publish_changes(rows, edits, progress, go_on)


def split(run: str, id: int, count: int, progress: Progress) -> Outcome:
    """Divide a category into `count` parts. One part takes its splits back."""
    if not 1 <= count <= MOST_PARTS:
        raise InputError(f"--into takes a number from 1 to {MOST_PARTS}, not {count}.")
    rows = finished_run(run)
    with editing(rows, progress) as edits:
        rows.require_kept("split")
        if not _was_interrupted(edits, id, count):
            edits = learn(rows, edits, progress)
            edits.add("split", _division(rows, edits, id, count, progress))
        return publish_changes(rows, edits, progress)


def _was_interrupted(edits: EditRecord, id: int, count: int) -> bool:
    """Return whether this very split is in the log, and has yet to reach the results."""
    now, then = (
        [split.ids for split, _ in taxonomy.divisions if split.ids[0] == id]
        for taxonomy in (edits.taxonomy, edits.after(edits.stamps.results))
    )
    if count == 1:
        return bool(then) and not now
    return any(len(ids) == count for ids in now if ids not in then)


def _division(
    rows: RunRows, edits: EditRecord, id: int, count: int, progress: Progress
) -> list[Edit]:
    from star_dist.teaching.splitting import find_split

    taxonomy, results = edits.taxonomy, Results(rows, edits.model, edits.taxonomy)
    if count == 1 and (undoing := list(_undoing(taxonomy, id))):
        return undoing
    if id not in results.catalog.ids:
        target = taxonomy.target(id, edits.model.ids)
        merged = f" It is merged into {target}." * (target != id)
        raise InputError(f"The run has no category {id}.{merged} names.csv lists the ids.")
    if count == 1:
        raise InputError(f"Category {id} has not been split, so --into 1 takes nothing back.")
    if not len(slots := np.flatnonzero(results.slot_ids == id)):
        raise InputError(f"Category {id} is empty: the answers have moved all its texts.")
    progress.stage("Splitting")
    return [find_split(rows, slots, id, count, edits.model, taxonomy)]


def _undoing(taxonomy: Taxonomy, id: int) -> Iterator[Edit]:
    """Take back a category's splits. A part that the run has inherited is merged into it."""
    if any(split.ids[0] == id for split, _ in taxonomy.divisions):
        yield Unsplit(id=id)
    for part in (part for part, whole in taxonomy.fields["split_from"].items() if whole == id):
        yield from _undoing(taxonomy, part)
        yield Change(id=part, field="split_from", value=None)
        yield Change(id=part, field="merge_into", value=id)


def _require_no_work(target: Location, rows: RunRows, edits: EditRecord) -> None:
    """Refuse to write over the run's input, or over answers that the run does not have."""
    if str(target) in rows.record.data.files:
        raise InputError(
            f"{target} is the run's input, and would be overwritten. Give another --out."
        )
    if not (target.is_local and target.is_file()):
        return
    try:
        filled = matched(read_answers(Source([target.path]), lambda _: None), rows, lambda _: None)
    except InputError as error:
        if "has no column" in str(error):  # It is no file of answers.
            return
        raise InputError(
            f"{target} may hold answers, so it is left as it is. Give another --out. {error}"
        ) from None
    ids, logged = edits.taxonomy.ids_by_name(), [e for own in edits.entries for e in own.edits]
    audited = {(text_key(e.row, e.text), e.name) for e in logged if isinstance(e, Audited)}
    filled = [answer for answer in filled if (answer.key, answer.name) not in audited]
    taught = {(text_key(e.row, e.text), e.id) for e in logged if isinstance(e, Answer)}
    if any((answer.key, ids.get(name_key(answer.name), -1)) not in taught for answer in filled):
        raise InputError(
            f"{target} holds answers that the run has not been taught. Give them to teach or to "
            "audit first, or give another --out."
        )
