"""The one writer, which derives all of a run's results from what it found and from its edits."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from star_dist.auditing.judging import Audit, compared_with
from star_dist.corpus.writer import write_tables
from star_dist.errors import InputError
from star_dist.model.description import read_found
from star_dist.model.misrouted import misrouted_rows
from star_dist.model.rows import NO_CATEGORY, RunRows, write_assigned
from star_dist.model.taught_file import TAUGHT_FILE, write_taught
from star_dist.progress import Progress
from star_dist.report.overview import Overview
from star_dist.report.page import write_report
from star_dist.run.folder import RunFolder, read_part
from star_dist.run.lock import locked
from star_dist.run.migrations.edits import upgrade_in_place
from star_dist.storage import Location
from star_dist.taxonomy.carrying import Predecessor
from star_dist.taxonomy.edits import Apply, write_log
from star_dist.taxonomy.record import EditRecord
from star_dist.taxonomy.results import Results
from star_dist.teaching.answered import answered_slots
from star_dist.teaching.rounds import stages_of
from star_dist.teaching.theming import grouped, placed

SHOWN_MOVES = 10


class Outcome(NamedTuple):
    """How a run's results differ from those that it had."""

    answers: int
    new_answers: int
    compared: int  # This many of the new answers are about a row, and name a category that it had.
    foreseen: int  # The run had already given this many of those.
    moved: int
    moves: list[tuple[str, str, int]]  # The largest: the names from and to, and how many texts
    appeared: list[dict[str, Any]]
    emptied: list[dict[str, Any]]
    audit: dict[str, Any] | None  # The accuracy on the audited rows, now and `before`


def finished_run(run: str) -> RunRows:
    """Open `run`, or refuse a folder that is not a whole, finished run."""
    folder = RunFolder(Location.parse(run))
    folder.finished_model()
    record = folder.record()
    if not (record and record.finished):
        raise InputError(
            f"{folder.root} is not a whole, finished run. Give the folder that fit or tune wrote, "
            "or repeat that command to finish it."
        )
    return RunRows(folder, record)


@contextmanager
def editing(rows: RunRows, progress: Progress) -> Iterator[EditRecord]:
    """Hold the run's lock, and yield its edits with all that the user has saved."""
    with locked(rows.run.root, progress):
        upgrade_in_place(rows.run)
        yield EditRecord(rows.run, progress.notice, rows)


def save(rows: RunRows, edits: EditRecord) -> Results:
    """Save the edits, and return the results of the model as it is. The caller holds the lock."""
    results = Results(rows, edits.model, edits.taxonomy)
    edits.save(results.parts)
    return results


def learn(rows: RunRows, edits: EditRecord, progress: Progress) -> EditRecord:
    """Save the edits, and teach the model their answers and splits. Return them, read anew."""
    taxonomy, taught = edits.taxonomy, edits.model.taught
    stages = stages_of(taxonomy)
    if stages:
        is_own = taught and taught.entries <= len(edits.entries)  # Or an older log was restored.
        before = edits.after(taught.entries if taught and is_own else 0)
        learned = stages_of(before)
        done = len(learned) if stages[: len(learned)] == learned else 0
        is_outdated = done < len(stages) or before.certain != taxonomy.certain
        if is_outdated:
            rows.require_kept("teaching")
    if taxonomy.round in taxonomy.rounds.values():
        edits.add("teach", [Apply()])
    save(rows, edits)
    file = rows.run.finished_model() / TAUGHT_FILE
    if not stages:
        file.delete()
    elif is_outdated:
        from star_dist.teaching.learning import Learner

        progress.stage("Learning from the answers")
        if unread := sum(not rows.can_read(answer.row) for answer in taxonomy.answers.values()):
            progress.notice(
                "This run was trained on vectors, so it cannot read a text that is not in it. "
                f"Answers that are kept but not used: {unread:,}."
            )
        model = Learner(rows, taxonomy).learned(stages, done, edits.model)
        assert model.taught
        write_taught(file, replace(model, taught=replace(model.taught, entries=len(edits.entries))))
        progress.stage("Assigning the texts")
    return EditRecord(rows.run, rows=rows)  # The user may have saved a file meanwhile.


def publish(rows: RunRows, edits: EditRecord, progress: Progress) -> Results:
    """Write the taught model and every result. The caller holds the lock.

    The log is saved first, so repeating this after a kill gives the same results.
    """
    run, entries = rows.run, len(edits.entries)
    edits = learn(rows, edits, progress)
    edits.add("themes", placed(Results(rows, edits.model, edits.taxonomy)))
    results = save(rows, edits)
    progress.stage("Writing the report")
    results.write()
    overview = Overview(results)
    if overview.trends:
        overview.trends.write(run.trends, results.categories)
    write_report(overview, progress)
    edits.stamp_results(entries)
    return results


def regroup(rows: RunRows, edits: EditRecord, count: int, progress: Progress) -> EditRecord:
    """Return the edits, with the categories grouped anew into `count` themes."""
    edits = learn(rows, edits, progress)
    progress.stage("Finding the themes")
    edits.add("themes", grouped(Results(rows, edits.model, edits.taxonomy), count, progress.notice))
    return edits


def publish_first(
    rows: RunRows,
    old: Predecessor | None,
    progress: Progress,
    add_answers: Callable[[EditRecord], None] = lambda _: None,
) -> None:
    """Start a new model's log with the edits of the `old` run, and publish."""
    run = rows.run
    if rows.passages:  # The ranks have assigned the passages, and only all of those show the rest.
        found = read_found(run.finished_model())
        write_assigned(found, rows.assigned(found), run.found, run.found)
    write_log(run.edits, old.carried(rows, progress.notice) if old else [])
    add_answers(edits := EditRecord(run, progress.notice, rows))
    if old:
        edits = learn(rows, edits, progress)
        results, record = Results(rows, edits.model, edits.taxonomy), old.run.record()
        changes = old.settled(run.read_changes(), results.categories)
        earlier = Results(RunRows(old.run, record), old.model, old.taxonomy) if record else None
        before = Audit.of(earlier) if earlier else None
        if audit := compared_with(before, Audit.of(results)):
            changes["audit"] = audit
        run.changes.write_json(changes)
    if (themes := rows.record.settings.categories.themes) and themes != (old and old.theme_count):
        edits = regroup(rows, edits, themes, progress)
    if count := len(publish(rows, edits, progress).taxonomy.answered):
        progress.notice(f"Answers applied, which answers.csv holds: {count:,}.")
    if len(rows.record.data.coarse) > 1 and run.embeddings.files():
        table, count = misrouted_rows(rows, read_found(run.finished_model()))
        write_tables(run.misrouted, table.schema, [table])
        if count:
            progress.notice(
                f"Rows that stay in their coarse label, but look as if they belong under another: "
                f"{count:,}. {run.misrouted.name} lists the surest first."
            )


def publish_changes(
    rows: RunRows,
    edits: EditRecord,
    progress: Progress,
    teach: Callable[[EditRecord], EditRecord] = lambda edits: edits,
) -> Outcome:
    """Publish, and compare the results with the last that were. `teach` adds edits first."""
    run, earlier = rows.run, edits.after(edits.stamps.results)
    had = read_part(run.categories) if run.categories.is_file() else []
    before = np.full(rows.record.data.rows, NO_CATEGORY)
    for _, table in run.read_assignments() if run.assignments.files() else ():
        before[table["row"].to_numpy()] = table["category"].fill_null(NO_CATEGORY).to_numpy()
    last = Results(rows, edits.model, replace(earlier, audited=edits.taxonomy.audited))
    audit = Audit.of(last)
    results = publish(rows, teach(edits), progress)

    taxonomy, has, after = results.taxonomy, results.categories, results.ids
    old, ids = earlier.answered, {category["id"] for category in had}
    new = [taxonomy.answers[key] for key, id in taxonomy.answered.items() if old.get(key) != id]
    asked = [answer for answer in new if answer.origin != "list" and answer.row is not None]
    given = np.array([taxonomy.target(answer.id or 0, results.model.ids) for answer in asked])
    guesses, is_compared = before[[answer.row or 0 for answer in asked]], np.isin(given, list(ids))
    if rows.passages and asked:  # An answer may be about another passage than the main one.
        guesses = last.slot_ids[answered_slots(rows, last.model, asked)]
    is_moved = (before != after) & (before != NO_CATEGORY)
    moves = Counter(zip(before[is_moved].tolist(), after[is_moved].tolist(), strict=True))
    names = taxonomy.first_names | {entry["id"]: entry["name"] for entry in (*had, *has)}
    return Outcome(
        answers=len(taxonomy.answered),
        new_answers=len(new),
        compared=int(is_compared.sum()),
        foreseen=int((guesses == given)[is_compared].sum()),
        moved=moves.total(),
        moves=[(names.get(a, ""), names[b], n) for (a, b), n in moves.most_common(SHOWN_MOVES)],
        appeared=_only_in(has, had),
        emptied=_only_in(had, has),
        audit=compared_with(audit, Audit.of(results)),
    )


def _only_in(some: list[dict[str, Any]], others: list[dict[str, Any]]) -> list[dict[str, Any]]:
    ids = {category["id"] for category in others}
    return [{key: c[key] for key in ("id", "name", "size")} for c in some if c["id"] not in ids]
