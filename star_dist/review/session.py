"""What the review page can do. All its state is in the run's own files.

Each change reads its file anew under the run's lock, and alters only its own rows. So another tab,
another command and a spreadsheet can all work on the run meanwhile.
"""

import functools
import threading
from collections import Counter
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from star_dist import operations
from star_dist.errors import InputError
from star_dist.model.names_file import Edits
from star_dist.model.results import edited_id, read_edits, settle_pending, unedited_categories
from star_dist.model.rows import NO_SLOT, RunRows
from star_dist.model.totals import UNSURE
from star_dist.operations.reporting import finished_run
from star_dist.operations.teaching import questions
from star_dist.progress import Progress
from star_dist.report.overview import Overview
from star_dist.review.index import Query, TextIndex, WholeText
from star_dist.review.jobs import Jobs
from star_dist.review.search import Search
from star_dist.run.folder import read_part
from star_dist.run.lock import locked
from star_dist.teaching.answers import (
    LONGEST_NAME,
    Answer,
    checked,
    marks_of,
    name_key,
    read_stored,
    require_few,
    write_stored,
)
from star_dist.teaching.memory import Memory
from star_dist.teaching.renaming import rename_answers

QUESTIONS, OPTIONS = 20, 5
POINT_CHARACTERS = 300
CHANGED_SINCE = "That has been changed elsewhere since, so it is left as it is now."


class Reply(BaseModel):
    row: int = Field(ge=0)
    name: str | None  # None takes the answer back.
    expected: str | None = None  # An undo gives the answer that it takes back, or "" for none.


class Replies(BaseModel):
    replies: list[Reply]


class Skip(BaseModel):
    row: int = Field(ge=0)


class Edit(BaseModel):
    id: int
    column: Literal["name", "merge_into"]
    value: str = Field(max_length=LONGEST_NAME)
    expected: str | None = None


class Division(BaseModel):
    id: int
    into: int
    only_last: bool = False  # An undo takes back one split.


class Session:
    """The server calls one method at a time, except for `jobs.status`."""

    def __init__(self, run: str) -> None:
        self._path, self._rows = run, RunRows(*finished_run(run))
        self._rows.require_kept("review")
        self._run, self._index = self._rows.run, TextIndex(self._rows)
        self._kept: tuple[object, Overview] | None = None
        self.turn = threading.RLock()
        self.jobs = Jobs(self.turn)
        if self._run.pending.categories.is_file():
            with locked(self._run.root, Progress()):
                settle_pending(self._run)
        read_edits(self._run, Progress())

    def overview(self) -> dict[str, Any]:
        overview, data = self._overview(), self._rows.record.data
        assert overview.confidences is not None
        unsure = Counter(overview.places[overview.confidences < UNSURE].tolist())
        splits = {split.ids[0] for split in Memory.read(self._run).splits}
        if points := overview.points():
            points["texts"] = [text[:POINT_CHARACTERS] for text in points["texts"]]
        return {
            "title": self._run.root.name,
            "texts": data.texts,
            "labels": list(data.coarse),
            "categories": [
                {key: category.get(key) for key in ("id", "name", "coarse", "size", "keywords")}
                | {"unsure": unsure[place], "is_split": category["id"] in splits}
                | {
                    "merged": category.get("merged", []),
                    "is_ignored": category["id"] in overview.ignored,
                }
                for place, category in enumerate(overview.categories)
            ],
            "points": points,
            "trends": overview.trends.content(overview.ignored) if overview.trends else None,
            "breakdowns": overview.breakdowns(),
            **self.changes(),
        }

    def changes(self) -> dict[str, Any]:
        """Say what is saved and has yet to be applied, and which names the answers use."""
        answers, applied = read_stored(self._run.answers), set(Memory.read(self._run).applied)
        marks, overview = marks_of(answers), self._overview()
        shown, stored = (
            {(category["id"], category["name"]) for category in own}
            for own in (overview.categories, read_part(self._run.categories))
        )
        edited = len({id for id, _ in shown ^ stored})
        return {
            "version": edited_id(self._run, overview.edits),
            "answers": len(answers),
            "unapplied": max(len(marks - applied), len(applied - marks)) + edited,
            "names": sorted({answer.name for answer in answers}),
        }

    def texts(self, query: Query) -> dict[str, Any]:
        return self._index.page(query, self._overview(), self._items)

    def whole_text(self, wanted: WholeText) -> list[str]:
        return Search(wanted.words).marked(self._text_of([wanted.row])[0])

    def questions(self) -> list[dict[str, Any]]:
        """Return what `ask` would. A question counts as asked once it is answered or skipped."""
        with locked(self._run.root, progress := Progress(quiet=True)):
            rows = questions(self._rows, QUESTIONS, progress, remembers=False)["row"].to_numpy()
        catalog, items = self._overview().edits.applied(), self._items(rows)
        choice = catalog.choose(self._rows.features(self._rows.slots[rows])[0], top=OPTIONS)
        for item, first, others, chances in zip(items, choice.positions, *choice[3:], strict=True):
            item["options"] = [catalog.names[own] for own in (first, *others[chances > 0])]
        return items

    def skip(self, skip: Skip) -> dict[str, Any]:
        self._text_of([skip.row])
        with locked(self._run.root, Progress(quiet=True)):
            memory = Memory.read(self._run)
            memory.asked = sorted({*memory.asked, skip.row})
            memory.save(self._run)
        return self.changes()

    def answer(self, given: Replies) -> dict[str, Any]:
        """Save some answers, and return those that they replace."""
        texts, earlier = self._text_of([reply.row for reply in given.replies]), []
        self._overview()  # A fault in names.csv has to show before anything is saved.
        with locked(self._run.root, Progress(quiet=True)):
            stored = read_stored(self._run.answers)
            for reply, text in zip(given.replies, texts, strict=True):
                new = checked(Answer(reply.row, text, reply.name or ""), f"Row {reply.row}")
                places = [n for n, own in enumerate(stored) if _is_same(own, new)]
                old = stored[places[-1]] if places else None
                name, notes = (old.name, old.notes) if old else ("", {})
                if reply.expected is not None and name_key(name) != name_key(reply.expected):
                    raise InputError(CHANGED_SINCE)
                earlier.append(name or None)
                kept = [replace(new, notes=notes)] if new.name or any(notes.values()) else []
                place = places[0] if places else len(stored)
                stored = [own for n, own in enumerate(stored) if n not in places]
                stored[place:place] = kept
            require_few(len(stored))
            write_stored(self._run.answers, stored)
        return {"earlier": earlier, **self.changes()}

    def edit(self, edit: Edit) -> dict[str, Any]:
        """Save one cell of names.csv, and return what it held."""
        with locked(self._run.root, Progress(quiet=True)):
            edits, value = read_edits(self._run), " ".join(edit.value.split())
            ids, earlier = list(map(str, edits.catalog.ids)), edits.cell(edit.id, edit.column)
            is_merge = edit.column == "merge_into" and value
            if str(edit.id) not in ids or (is_merge and value not in ids):
                raise InputError("That category is no longer there. Reload the page.")
            if edit.expected is not None and earlier != edit.expected:
                raise InputError(CHANGED_SINCE)
            if is_merge and edits.target(int(value)) == edits.target(edit.id):
                raise InputError("Those are one category already.")
            names = {entry["id"]: entry["name"] for entry in self._overview().categories}
            taken = {name_key(name) for id, name in names.items() if id != edit.id}
            if edit.column == "name" and edit.expected is None and name_key(value) in taken:
                raise InputError("Another category has that name. Merge the two, or give another.")
            old = edits.name(edit.id)
            edits.rows.setdefault(edit.id, {})[edit.column] = value
            if edit.column == "name" and name_key(old) not in taken:
                rename_answers(self._run, old, edits.name(edit.id))
            edits.write(self._run.names, unedited_categories(self._run))
        return {"earlier": earlier, "value": value, **self.changes()}

    def apply(self) -> dict[str, Any]:
        self.jobs.start(functools.partial(operations.teach, self._path, None))
        return self.jobs.status()

    def split(self, division: Division) -> dict[str, Any]:
        id, into, only_last = division.id, division.into, division.only_last
        self.jobs.start(
            lambda progress: operations.split(self._path, id, into, progress, only_last)
        )
        return self.jobs.status()

    def _overview(self) -> Overview:
        edits: Edits = read_edits(self._run)
        state = edited_id(self._run, edits), self._run.categories.read_bytes()
        if not self._kept or self._kept[0] != state:
            self._kept = state, Overview(self._rows, edits)
        return self._kept[1]

    def _text_of(self, rows: list[int]) -> list[str]:
        if any(row >= len(self._rows.slots) or self._rows.slots[row] == NO_SLOT for row in rows):
            raise InputError("The run has no text in that row.")
        return self._rows.take(np.array(rows, np.int64))["text"].fill_null("").to_pylist()

    def _items(self, rows: np.ndarray) -> list[dict[str, Any]]:
        overview, answers = self._overview(), read_stored(self._run.answers)
        assert overview.confidences is not None
        named = {own: answer.name for answer in answers for own in (answer.identity(), answer.row)}
        items, ids = self._rows.take(rows).to_pylist(), overview.ids
        for item in items:
            row, text = item["row"], item["text"] or ""
            item["answer"] = named.get(row) or named.get(Answer(row, text, "").identity())
            item["category"], item["text"] = ids[overview.places[row]], text
            item["unwrapped"] = overview.unwrapped(text)
            item["confidence"] = round(float(overview.confidences[row]), 3)
        return items


def _is_same(one: Answer, other: Answer) -> bool:
    is_alike = len(one.text.split()) == len(other.text.split())  # This is quicker than a hash.
    return one.row == other.row or (is_alike and one.identity() == other.identity())
