"""Bringing a run's model and results in line with its answers.csv and its splits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from star_dist.errors import InputError
from star_dist.model.description import read_cleaner, read_found
from star_dist.model.names_file import Edits
from star_dist.model.results import apply_edits, read_edits, unedited_categories
from star_dist.model.rows import NO_SLOT, RunRows, stored_places
from star_dist.progress import Progress
from star_dist.teaching.answers import (
    Answer,
    combined,
    marks_of,
    near_names,
    read_stored,
    write_stored,
)
from star_dist.teaching.course import Course, read_texts
from star_dist.teaching.matching import matched
from star_dist.teaching.memory import Memory
from star_dist.teaching.outcome import (
    SHOWN_MOVES,
    Outcome,
    commit,
    keep_untaught,
    moves_between,
    stage,
)
from star_dist.teaching.splitting import MOST_PARTS, find_split


class Teacher:
    """The caller holds the run's lock."""

    def __init__(self, rows: RunRows, progress: Progress) -> None:
        rows.require_kept("teaching")
        self._rows, self._run, self._progress = rows, rows.run, progress
        self._edits = apply_edits(self._run, progress)
        self._found = read_found(self._run.finished_model())
        self._memory = Memory.read(self._run)
        self._memory.next_id = max(self._memory.next_id, self._edits.catalog.next_id)
        width = rows.features(np.arange(1))[0].shape[1]
        if rows.has_vectors and width == self._found.centroids.shape[1]:
            raise InputError(
                f"{self._run.root} did not keep the vectors that it was trained on, which teaching "
                f"needs. Fit its input, {rows.record.data.files[0]}, again with a new --out."
            )

    def split(self, id: int, count: int, only_last: bool = False) -> None:
        """Note that the category `id` is to be in `count` parts.

        One part takes its splits back, or with `only_last` the latest of them.
        """
        shown, memory = self._edits.applied(), self._memory
        if id in shown.emptied:
            raise InputError(f"Category {id} is empty: the answers have moved all its texts.")
        if id not in shown.ids:
            merged = f" It is merged into {self._edits.target(id)}." * (
                self._edits.target(id) != id
            )
            raise InputError(f"The run has no category {id}.{merged} names.csv lists the ids.")
        if not 1 <= count <= MOST_PARTS:
            raise InputError(f"--into takes a number from 1 to {MOST_PARTS}, not {count}.")
        if count > 1:
            self._progress.stage("Splitting")
            is_own = stored_places(self._run, [id])[0][self._rows.first_rows] == 0
            slots = np.flatnonzero(is_own)
            memory.splits.append(find_split(self._rows, slots, id, count, self._edits, memory))
            return
        own = [place for place, split in enumerate(memory.splits) if split.ids[0] == id]
        first = own[-1] if own and only_last else 0
        undone, kept = {id}, memory.splits[:first]
        for split in memory.splits[first:]:
            undone.update(split.ids) if split.ids[0] in undone else kept.append(split)
        if len(undone) == 1:
            raise InputError(f"Category {id} has not been split, so --into 1 takes nothing back.")
        memory.splits = kept

    def teach(self, new: Sequence[Answer] = ()) -> Outcome:
        """Add the `new` answers to answers.csv, and apply them all."""
        run, rows, edits = self._run, self._rows, self._edits
        answers = self._usable(self._stored_with(new))
        self._progress.stage("Learning from the answers")
        keep_untaught(run)
        found_positions = stored_places(run.untaught, self._found.ids)[0][rows.first_rows]
        course = Course(rows, self._found, found_positions, edits, self._memory)
        read = read_texts(answers, rows, self._found.centroids.shape[1], self._embed)
        ids = course.ids_of(answers, read)
        made = {
            id: a.name for a, id in zip(answers, ids, strict=True) if id not in edits.catalog.ids
        }
        for notice in near_names(list(made.values()), edits.applied().names):
            self._progress.notice(notice)
        catalog = course.catalog(answers, read, ids)

        earlier, pins = edits.applied(), edits.catalog.lessons.pins if edits.catalog.lessons else {}
        guesses = [earlier.ids[position] for position in earlier.choose(read.features).positions]
        are_foreseen = [
            guess == edits.target(id) and key not in pins
            for key, id, guess in zip(read.keys, ids, guesses, strict=True)
            if key not in pins or earlier.ids[pins[key]] != edits.target(id)
        ]
        self._progress.stage("Assigning the texts")
        before, had = self._row_ids(edits), edits.described(unedited_categories(run))
        commit(run, catalog, stage(rows, catalog, answers, ids), self._memory)
        self._edits = apply_edits(run)
        has = self._edits.described(unedited_categories(run))
        names = {category["id"]: category["name"] for category in (*had, *has)}
        moves = moves_between(before, self._row_ids(read_edits(run)), names)
        return Outcome(
            answers=len(answers),
            new_answers=len(are_foreseen),
            foreseen=sum(are_foreseen),
            moved=sum(count for *_, count in moves),
            moves=moves[:SHOWN_MOVES],
            appeared=_only_in(has, had),
            emptied=_only_in(had, has),
        )

    def _stored_with(self, new: Sequence[Answer]) -> list[Answer]:
        rows, notice = self._rows, self._progress.notice
        stored = matched(filed := read_stored(self._run.answers), rows, notice)
        answers = combined([*stored, *matched(new, rows, notice)], rows.key_characters, notice)
        if answers != stored:
            write_stored(self._run.answers, filed := answers)
        self._memory.applied = sorted(marks_of(filed))
        return answers

    def _usable(self, answers: list[Answer]) -> list[Answer]:
        usable = [a for a in answers if a.row is not None or not self._rows.has_vectors]
        if len(usable) < len(answers):
            self._progress.notice(
                "This run was trained on vectors, so it cannot read a text that is not in it. "
                f"Answers that are kept but not used: {len(answers) - len(usable):,}."
            )
        return usable

    def _embed(self, texts: list[str]) -> tuple[np.ndarray, list[str]]:
        from star_dist.model.predictor import Predictor

        model = self._run.finished_model()
        cleaned = list(map(read_cleaner(model).clean, texts))
        return Predictor.load(model, self._found).features(texts), cleaned

    def _row_ids(self, edits: Edits) -> np.ndarray:
        ids = np.array(edits.catalog.ids)
        return ids[stored_places(self._run, edits.catalog.ids)[0]][self._rows.slots != NO_SLOT]


def _only_in(some: list[dict[str, Any]], others: list[dict[str, Any]]) -> list[dict[str, Any]]:
    ids = {category["id"] for category in others}
    return [{key: c[key] for key in ("id", "name", "size")} for c in some if c["id"] not in ids]
