"""What the review page can do. All its state is in the run's own files.

Each change is an entry in the run's log, made under the run's lock. So another tab, another command
and a spreadsheet can all work on the run meanwhile, and an undo takes back just its own entry.
"""

import functools
import threading
from collections import Counter
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from star_dist import operations
from star_dist.errors import InputError
from star_dist.model.rows import NO_SLOT
from star_dist.model.totals import UNSURE
from star_dist.operations.publishing import editing, finished_run, publish, save
from star_dist.operations.teaching import note_asked, questions
from star_dist.progress import Progress
from star_dist.report.overview import Overview
from star_dist.review.index import Query, TextIndex, WholeText
from star_dist.review.jobs import Jobs
from star_dist.review.search import Search
from star_dist.taxonomy.answer_files import (
    LONGEST_NAME,
    NamedAnswer,
    answer_names,
    checked,
    require_names,
)
from star_dist.taxonomy.edits import IGNORE, Change, Split, TakeBack, Withdraw, name_key, text_key
from star_dist.taxonomy.record import EditRecord
from star_dist.taxonomy.results import Results

BY = "review"
QUESTIONS, OPTIONS = 20, 5
POINT_CHARACTERS = 300
CHANGED_SINCE = "That has been changed elsewhere since, so it is left as it is now."


class Reply(BaseModel):
    row: int = Field(ge=0)
    name: str | None  # None takes the answer back.
    expected: str | None = None  # The answer that the page showed, or "" if it showed none


class Replies(BaseModel):
    replies: list[Reply]


class Skip(BaseModel):
    row: int = Field(ge=0)


class CategoryEdit(BaseModel):
    """One of the fields after `ids` is given."""

    ids: list[int] = Field(min_length=1)
    name: str | None = Field(None, max_length=LONGEST_NAME)
    merge_into: int | None = None
    unmerge: bool = False
    ignored: bool | None = None


class Undo(BaseModel):
    entry: int = Field(ge=1)


class Division(BaseModel):
    id: int
    into: int


class Session:
    """The server calls one method at a time, except for `jobs.status`."""

    def __init__(self, run: str) -> None:
        self._path, self._rows = run, finished_run(run)
        self._run, self._index = self._rows.run, TextIndex(self._rows)
        self._kept: tuple[object, Overview] | None = None
        self.turn = threading.RLock()
        self.jobs = Jobs(self.turn)
        with editing(self._rows, progress := Progress()) as edits:
            self._rows.require_kept("review")
            if not edits.stamps.files:  # No command has written the results from this log yet.
                publish(self._rows, edits, progress)

    def overview(self) -> dict[str, Any]:
        overview, data = self._overview(), self._rows.record.data
        assert overview.confidences is not None
        unsure = Counter(overview.places[overview.confidences < UNSURE].tolist())
        splits = {split.ids[0] for split, _ in overview.results.taxonomy.divisions}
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
        edits = EditRecord(self._run, rows=self._rows)
        taxonomy, names = edits.taxonomy, answer_names(edits.taxonomy)
        entries = enumerate(edits.entries, start=1)
        splits = [
            number for number, entry in entries if entry.edits and isinstance(entry.edits[0], Split)
        ]
        return {
            "version": edits.version(),
            "answers": len(taxonomy.answered),
            "unapplied": taxonomy.changes_since(edits.after(edits.stamps.results)),
            "names": sorted({names[id] for id in taxonomy.answered.values()}),
            "last_split": max(splits, default=None),
        }

    def texts(self, query: Query) -> dict[str, Any]:
        return self._index.page(query, self._overview(), self._items)

    def whole_text(self, wanted: WholeText) -> list[str]:
        return Search(wanted.words).marked(self._text_of([wanted.row])[0])

    def questions(self) -> list[dict[str, Any]]:
        """Return what `ask` would. A question counts as asked once it is answered or skipped."""
        results = self._overview().results
        rows = questions(results, QUESTIONS, Progress(quiet=True))["row"].to_numpy()
        catalog, items = results.catalog, self._items(rows)
        choice = catalog.choose(self._rows.features(self._rows.slots[rows])[0], top=OPTIONS)
        for item, first, others, chances in zip(items, choice.positions, *choice[3:], strict=True):
            item["options"] = [catalog.names[own] for own in (first, *others[chances > 0])]
        return items

    def skip(self, skip: Skip) -> dict[str, Any]:
        self._text_of([skip.row])
        with editing(self._rows, Progress(quiet=True)):
            note_asked(self._run, [skip.row])
        return self.changes()

    def answer(self, given: Replies) -> dict[str, Any]:
        """Save some answers, or take them back, and return the `entry` that an undo names."""
        texts = self._text_of([reply.row for reply in given.replies])
        with editing(self._rows, Progress(quiet=True)) as edits:
            taxonomy, names = edits.taxonomy, answer_names(edits.taxonomy)
            answers, withdrawn = [], []
            for reply, text in zip(given.replies, texts, strict=True):
                earlier = taxonomy.answers.get(text_key(reply.row, text))
                name = names[earlier.id if earlier else None]
                if reply.expected is not None and name_key(name) not in {
                    name_key(reply.expected),
                    name_key(reply.name or ""),
                }:
                    raise InputError(f"That text has meanwhile been answered elsewhere: {name!r}.")
                if reply.name or (earlier and earlier.notes):
                    new = NamedAnswer(reply.row, text, reply.name or "")
                    answers.append(checked(new, f"Row {reply.row}"))
                elif earlier:
                    withdrawn.append(Withdraw(row=reply.row, text=text))
            require_names(answers, taxonomy.ids_by_name())
            entry = edits.add(BY, [*edits.resolved(answers), *withdrawn])
            save(self._rows, edits)
        return {"entry": entry, **self.changes()}

    def edit(self, edit: CategoryEdit) -> dict[str, Any]:
        """Rename, merge, unmerge or ignore, and return the `entry` that an undo names."""
        with editing(self._rows, Progress(quiet=True)) as edits:
            taxonomy, ids, id = edits.taxonomy, edits.model.ids, edit.ids[0]
            if not {*edit.ids, id if edit.merge_into is None else edit.merge_into} <= set(ids):
                raise InputError("That category is no longer there. Reload the page.")
            values: dict[str, Any] = {"ignored": edit.ignored or None}
            if edit.merge_into is not None or edit.unmerge:
                values = {"merge_into": edit.merge_into}
                if not edit.unmerge and taxonomy.target(
                    values["merge_into"], ids
                ) == taxonomy.target(id, ids):
                    raise InputError("Those are one category already.")
            elif edit.name is not None and name_key(edit.name) == IGNORE:
                values = {"ignored": True}
            elif edit.name is not None:
                shown = {entry["id"] for entry in self._overview().categories}
                others = (shown | (taxonomy.present() - set(ids))) - {id}
                if name_key(edit.name) in {name_key(taxonomy.name(own)) for own in others}:
                    raise InputError(
                        "Another category has that name. Merge the two, or give another."
                    )
                values = {"name": " ".join(edit.name.split()) or None, "ignored": None}
            changes = (
                Change.model_validate({"id": own, "field": field, "value": value})
                for own in edit.ids
                for field, value in values.items()
                if taxonomy.fields[field].get(own) != value
            )
            entry = edits.add(BY, changes)
            save(self._rows, edits)
        return {"entry": entry, **self.changes()}

    def undo(self, undo: Undo) -> dict[str, Any]:
        """Take back one entry. What has been decided about the same things since then stands."""
        with editing(self._rows, Progress(quiet=True)) as edits:
            before = edits.after(len(edits.entries))
            edits.add(BY, [TakeBack(entry=undo.entry)])
            if not edits.taxonomy.changes_since(before):
                raise InputError(CHANGED_SINCE)
            save(self._rows, edits)
        return self.changes()

    def apply(self) -> dict[str, Any]:
        self.jobs.start(functools.partial(operations.teach, self._path, None))
        return self.jobs.status()

    def split(self, division: Division) -> dict[str, Any]:
        self.jobs.start(functools.partial(operations.split, self._path, division.id, division.into))
        return self.jobs.status()

    def _overview(self) -> Overview:
        edits = EditRecord(self._run, rows=self._rows)
        state = edits.version(), edits.stamps.results, edits.entries
        if not self._kept or self._kept[0] != state:
            self._kept = state, Overview(Results(self._rows, edits.model, edits.taxonomy))
        return self._kept[1]

    def _text_of(self, rows: list[int]) -> list[str]:
        if any(row >= len(self._rows.slots) or self._rows.slots[row] == NO_SLOT for row in rows):
            raise InputError("The run has no text in that row.")
        return self._rows.take(np.array(rows, np.int64))["text"].fill_null("").to_pylist()

    def _items(self, rows: np.ndarray) -> list[dict[str, Any]]:
        overview = self._overview()
        assert overview.confidences is not None
        taxonomy = overview.results.taxonomy
        answered, names = taxonomy.answered, answer_names(taxonomy)
        items, ids = self._rows.take(rows).to_pylist(), overview.ids
        for item in items:
            row, text = item["row"], item["text"] or ""
            item["answer"] = names[answered.get(text_key(row, text))] or None
            item["category"], item["text"] = ids[overview.places[row]], text
            item["unwrapped"] = overview.unwrapped(text)
            item["confidence"] = round(float(overview.confidences[row]), 3)
        return items
