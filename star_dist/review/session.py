"""What the review page can do. All its state is in the run's own files.

Each change is an entry in the run's log, made under the run's lock. So another tab, another command
and a spreadsheet can all work on the run meanwhile, and an undo takes back just its own entry.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from star_dist import operations
from star_dist.auditing.sample import draw
from star_dist.errors import InputError
from star_dist.model.inputs import opening_words
from star_dist.model.rows import NO_SLOT
from star_dist.operations.publishing import editing, finished_run, publish, save
from star_dist.operations.teaching import note_asked, questions
from star_dist.progress import Progress
from star_dist.report.findings import Findings
from star_dist.report.overview import Overview
from star_dist.review.changes import AuditReply, CategoryEdit, Division, Replies, Skip, Undo
from star_dist.review.index import Listing, Query, TextIndex, WholeText
from star_dist.review.jobs import Jobs
from star_dist.review.search import Search
from star_dist.taxonomy.answer_files import answer_names
from star_dist.taxonomy.edits import Answer, Edit, TakeBack, text_key
from star_dist.taxonomy.record import EditRecord
from star_dist.taxonomy.results import Results
from star_dist.teaching.answered import answered_slots

BY = "review"
QUESTIONS, OPTIONS = 20, 5
POINT_CHARACTERS, QUOTED_CHARACTERS = 300, 180
CHANGED_SINCE = "That has been changed elsewhere since, so it is left as it is now."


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
        taxonomy, breakdowns = overview.results.taxonomy, overview.breakdowns()
        findings = Findings(overview, breakdowns, example=_shortened)
        splits = {split.ids[0] for split, _ in taxonomy.divisions}
        if points := overview.points():
            points["texts"] = [text[:POINT_CHARACTERS] for text in points["texts"]]
        return {
            "title": self._run.root.name,
            "texts": data.texts,
            "noun": overview.noun,
            "labels": list(data.coarse),
            "categories": [
                {
                    **{key: category.get(key) for key in ("id", "coarse", "size", "keywords")},
                    "theme": category.get("theme"),
                    "stability": category.get("stability"),
                    "name": taxonomy.name(category["id"]),
                    "unsure": overview.unsure[category["id"]],
                    "merged": category.get("merged", []),
                    "is_split": category["id"] in splits,
                    "is_ignored": category["id"] in overview.ignored,
                }
                for category in overview.categories
            ],
            "points": points,
            "themes": overview.themes,
            "trends": overview.drawn_trends,
            "theme_trends": overview.theme_trends,
            "breakdowns": breakdowns,
            "cards": findings.cards() if overview.trends or breakdowns else [],
            **self.changes(),
        }

    def changes(self) -> dict[str, Any]:
        """Say what is saved and has yet to be applied, and which names the answers use."""
        edits = EditRecord(self._run, rows=self._rows)
        taxonomy, names = edits.taxonomy, answer_names(edits.taxonomy)
        splits = [number for number, own in enumerate(edits.entries, start=1) if own.by == "split"]
        return {
            "version": edits.version(),
            "entries": len(edits.entries),
            "answers": len(taxonomy.answered),
            "unapplied": taxonomy.changes_since(edits.after(edits.stamps.results)),
            "names": sorted({names[id] for id in taxonomy.answered.values()}),
            "last_split": max(splits, default=None),
        }

    def texts(self, query: Query) -> dict[str, Any]:
        return self._index.page(query, self._overview(), functools.partial(self._items, query))

    def whole_text(self, wanted: WholeText) -> list[str]:
        return Search(wanted.words).marked(self._text_of([wanted.row])[0])

    def questions(self) -> list[dict[str, Any]]:
        """Return what `ask` would. A question counts as asked once it is answered or skipped."""
        results = self._overview().results
        asked = questions(results, QUESTIONS, Progress(quiet=True)).to_pylist()
        entries = Listing().entries_of([own["row"] for own in asked], self._overview())
        catalog, items = results.catalog, self._items(Listing(), entries)
        for item, question in zip(items, asked, strict=True) if catalog.several else ():
            item["passage"] = item["text"] = question["text"]
            item["unwrapped"] = self._overview().unwrapped(question["text"])
        shown = [Answer(row=item["row"], text=item["text"], id=None) for item in items]
        slots = answered_slots(self._rows, results.model, shown)
        features, codes = self._rows.features(slots)
        words = opening_words(self._rows.cleaned(slots))
        choice = catalog.choose(features, self._rows.within(codes), top=OPTIONS, words=words)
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
        texts = self._text_of(rows := [reply.row for reply in given.replies])
        if self._rows.passages and given.is_part:
            texts = self._subjects(given, given.entries_of(rows, self._overview()), texts)
        for number, reply in enumerate(given.replies):
            if reply.passage and reply.passage in self._rows.passages_of(reply.row, texts[number]):
                texts[number] = reply.passage
        return self._add(lambda record: given.edits(record, texts))

    def audit(self) -> dict[str, Any]:
        """Return random texts with nothing that hints at their categories, and the figures."""
        overview = self._overview()
        rows, figures = (
            draw(self._rows, overview.results.taxonomy, QUESTIONS).tolist(),
            overview.audit(),
        )
        texts = map(overview.unwrapped, self._text_of(rows))
        items = [{"row": row, "text": text} for row, text in zip(rows, texts, strict=True)]
        return {"items": items, "lines": figures["lines"] if figures else []}

    def audit_answer(self, reply: AuditReply) -> dict[str, Any]:
        (text,) = self._text_of([reply.row])
        return self._add(lambda record: reply.edits(record, text, self._rows))

    def edit(self, edit: CategoryEdit) -> dict[str, Any]:
        """Rename, merge, unmerge, ignore or move, and return the `entry` that an undo names."""
        return self._add(lambda record: edit.edits(record, self._overview().ids))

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

    def _add(self, edits_for: Callable[[EditRecord], Sequence[Edit]]) -> dict[str, Any]:
        with editing(self._rows, Progress(quiet=True)) as record:
            entry = record.add(BY, edits_for(record))
            save(self._rows, record)
        return {"entry": entry, **self.changes()}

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

    def _subjects(self, listing: Listing, entries: np.ndarray, texts: list[str]) -> list[str]:
        """Return what the page shows of some entries' `texts`, and so what an answer is about.

        A category lists the passage that mentions it, unless it is the whole text's answer.
        """
        overview = self._overview()
        if not ((mentions := overview.results.mentions) and listing.is_part):
            return texts
        answered = overview.results.taxonomy.answered
        parts = zip(texts, overview.quoted(entries), mentions.is_main[entries], strict=True)
        return [
            text if is_main and text_key(None, text) in answered else passage
            for text, passage, is_main in parts
        ]

    def _items(self, listing: Listing, entries: np.ndarray) -> list[dict[str, Any]]:
        overview = self._overview()
        assert overview.confidences is not None
        taxonomy = overview.results.taxonomy
        answered, names = taxonomy.answered, answer_names(taxonomy)
        items = self._rows.take(overview.counted.rows[entries]).to_pylist()
        texts = [item["text"] or "" for item in items]
        subjects = self._subjects(listing, entries, texts)
        for item, entry, text, subject in zip(items, entries, texts, subjects, strict=True):
            item["answer"] = names[answered.get(text_key(item["row"], subject))] or None
            item["category"], item["text"] = overview.ids[overview.counted.places[entry]], text
            item["unwrapped"] = overview.unwrapped(subject)
            item["confidence"] = round(float(overview.confidences[entry]), 3)
        return items


def _shortened(text: str) -> str:
    return text[:QUOTED_CHARACTERS] + "…" * (len(text) > QUOTED_CHARACTERS)
