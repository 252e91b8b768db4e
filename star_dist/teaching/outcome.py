"""Putting a taught catalog in place of a run's results, so that a crash leaves a whole model."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.model.describing import EXAMPLES, Findings, describe
from star_dist.model.lessons_file import LESSONS_FILE, write_lessons
from star_dist.model.names_file import Edits
from star_dist.model.results import read_edits, settle_pending, unedited_categories
from star_dist.model.rows import NO_SLOT, RunRows
from star_dist.run.embedded import EXAMPLE_CHARACTERS
from star_dist.run.folder import RunFolder, read_part
from star_dist.teaching.answers import Answer
from star_dist.teaching.memory import Memory

SHOWN_MOVES = 10


class Outcome(NamedTuple):
    answers: int
    new_answers: int
    foreseen: int  # The model had already given this many of the new answers.
    moved: int
    moves: list[tuple[str, str, int]]  # The largest: the names from and to, and how many texts
    appeared: list[dict[str, Any]]
    emptied: list[dict[str, Any]]


def keep_untaught(run: RunFolder) -> None:
    """Copy the results from before any teaching, once."""
    if run.untaught.categories.is_file():
        return
    first = run.unedited if run.unedited.categories.is_file() else run
    first.assignments.copy_to(run.untaught.assignments)
    run.untaught.categories.write_json(unedited_categories(run))  # Last: it marks the copy whole.


def stage(rows: RunRows, catalog: Catalog, answers: Sequence[Answer], ids: list[int]) -> list[Any]:
    """Write the assignments and the lessons into pending/, and return the categories."""
    run, lessons = rows.run, catalog.lessons
    untaught = read_part(run.untaught.categories)
    if not (lessons and lessons.steps):
        run.untaught.assignments.copy_to(run.pending.assignments)
        return untaught
    assigned, kept = rows.assigned(catalog)[1], rows.embedded
    rows.write_assignments(catalog, assigned, run.pending)
    write_lessons(run.pending.root / LESSONS_FILE, catalog)
    of_slots = assigned.positions[rows.first_rows], assigned.similarities[rows.first_rows]
    sizes = np.bincount(assigned.positions[rows.slots != NO_SLOT], minlength=len(catalog.ids))
    findings = Findings.of(len(sizes), *of_slots, kept.sources(), [])._replace(sizes=sizes)
    categories = describe(catalog, [findings], dict(enumerate(catalog.names)))
    entries = dict(zip(catalog.ids, categories, strict=True))
    for answer, id in zip(answers, ids, strict=True):  # A category may have no text of the run.
        examples, opening = entries[id]["examples"], answer.text[:EXAMPLE_CHARACTERS]
        if opening and len(examples) < EXAMPLES and opening not in examples:
            examples.append(opening)
    touched = {int(place) for step in lessons.steps for place in (*step.sources, *step.targets)}
    return [
        untaught[place] if place < catalog.found and place not in touched else entry
        for place, entry in enumerate(categories)
    ]


def commit(run: RunFolder, catalog: Catalog, categories: list[Any], memory: Memory) -> None:
    """Make the staged results the run's. At every moment, names.csv suits the model."""
    edits = read_edits(run)  # The user may have saved it meanwhile.
    own, present = dict(zip(edits.catalog.ids, edits.catalog.names, strict=True)), set(catalog.ids)
    rows = {id: dict(row) for id, row in edits.rows.items()}
    for id, row in rows.items():
        if row.get("name") == own[id]:  # It was never edited, so it follows the answers.
            row["name"] = ""
        if id not in present:
            memory.dormant[id] = dict(row)
    rows = {id: row for id, row in rows.items() if id in present}
    back = {id: memory.dormant.pop(id) for id in present - own.keys() if id in memory.dormant}
    for row in (*rows.values(), *back.values()):
        if row.get("merge_into") and int(row["merge_into"]) not in present:
            row["merge_into"] = ""
    memory.save(run)
    Edits(catalog, rows, edits.title).write(run.names, (c for c in categories if c["id"] in own))
    run.pending.categories.write_json(categories)
    settle_pending(run)
    Edits(catalog, rows | back, edits.title).write(run.names, categories)


def moves_between(
    before: np.ndarray, after: np.ndarray, names: dict[int, str]
) -> list[tuple[str, str, int]]:
    """Return how many rows went from each category to each other, from the most."""
    moved = before != after
    pairs = Counter(zip(before[moved].tolist(), after[moved].tolist(), strict=True))
    return [(names[old], names[new], count) for (old, new), count in pairs.most_common()]
