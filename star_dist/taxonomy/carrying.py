"""Carrying a run's edits to a run that is made from it, by `fit --from` or by `recut`."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.categories.taught import key_of
from star_dist.corpus.reader import Notice
from star_dist.model.description import read_found
from star_dist.model.rows import RunRows, untrained_part
from star_dist.run.folder import RunFolder
from star_dist.run.migrations.edits import upgraded
from star_dist.taxonomy.edits import (
    Apply,
    Audited,
    Change,
    Create,
    Edit,
    Entry,
    Split,
    TextEdit,
    Unsplit,
)
from star_dist.taxonomy.matching import first_rows
from star_dist.taxonomy.record import EditRecord
from star_dist.taxonomy.state import Taxonomy


@dataclass(frozen=True)
class Predecessor:
    """The old run as it was when the command began. Workers get a copy."""

    run: RunFolder
    model: Catalog
    entries: list[Entry]
    taxonomy: Taxonomy
    vectors: dict[int, int]  # A hash of each answered row that has no text
    theme_count: int | None  # The number that it was asked for

    @classmethod
    def read(cls, run: RunFolder, notice: Notice) -> Self:
        record = run.record()
        with upgraded(run) as readable:
            rows = RunRows(readable, record) if record else None
            edits = EditRecord(readable, notice, rows)
        textless = [a.row for a in _answers(edits.entries) if not a.text and a.row is not None]
        vectors = {}
        if rows and textless and run.embeddings.files():
            features = rows.features(rows.slots[textless])[0]
            vectors = dict(zip(textless, _vector_keys(features, edits.model), strict=True))
        count = record.settings.categories.themes if record else None
        return cls(run, edits.model, edits.entries, edits.taxonomy, vectors, count)

    @property
    def is_edited(self) -> bool:
        own = self.taxonomy
        decided = own.answers, own.audited, own.title, own.theme_names
        return bool(self.taught() or self.edited() or any(decided))

    def taught(self) -> set[int]:
        """Return the categories that have answers, are a part of a split, or are ignored."""
        taxonomy, ids = self.taxonomy, self.model.ids
        own = {*taxonomy.answered.values(), *ids[self.model.found :]}
        own.update(id for split, _ in taxonomy.standing_divisions() for id in split.ids)
        own.update(*taxonomy.fields["split_from"].items())
        own.update(id for id in ids if taxonomy.target(id, ids) in taxonomy.fields["ignored"])
        return own & set(ids)

    def edited(self) -> set[int]:
        """Return the categories that have been named, described, merged, moved or annotated."""
        fields = self.taxonomy.fields
        own = {*(id for values in fields.values() for id in values), *fields["merge_into"].values()}
        return (own | self.taxonomy.created | self._theme_bearers) & set(self.model.ids)

    @functools.cached_property
    def _theme_bearers(self) -> set[int]:
        """Return a category of each theme with a given name, so that the name outlasts the rest."""
        taxonomy, catalog = self.taxonomy, self.taxonomy.edited(self.model)
        pairs = zip(catalog.ids, catalog.themes or (), strict=False)
        shown = [id for id, theme in pairs if theme and id not in catalog.emptied]
        firsts = {taxonomy.theme(id): id for id in reversed(shown)}
        return {id for theme, id in firsts.items() if theme in taxonomy.theme_names}

    def edited_by_a_person(self) -> set[int]:
        """Return the `edited` categories, less those that only a language model has named."""
        own = [Entry(by="", edits=[]) if entry.by == "model" else entry for entry in self.entries]
        return replace(self, taxonomy=Taxonomy.replay(self.model, own)).edited()

    def edits_of(self, id: int) -> list[str]:
        """Return what the user has set for a category."""
        ids: dict[str, Collection[int]] = dict(self.taxonomy.fields)
        ids["answers"] = self.taxonomy.answered.values()
        ids["theme"] = {*ids.get("theme", ()), *self._theme_bearers}
        return [field for field, own in ids.items() if id in own]

    def carried(self, rows: RunRows, notice: Notice) -> list[Entry]:
        """Return the log for the new run, whose found categories have inherited their ids.

        The parts of a split are among those, so the split itself is not made again.
        """
        found = read_found(rows.run.finished_model())
        by_text = first_rows({answer.text for answer in _answers(self.entries)}, rows)
        by_vector = self._rows_by_vector(rows, found)
        audited = [row for row in self.taxonomy.audited_rows if row < len(rows.slots)]
        texts = rows.take(np.array(audited, np.int64))["text"].to_pylist() if audited else []
        unmoved = set(zip(audited, texts, strict=True))

        def moved(edit: Edit) -> list[Edit]:
            if isinstance(edit, Audited) and (edit.row, edit.text) in unmoved:
                return [edit]  # An audit tells the copies of a text apart.
            if not isinstance(edit, TextEdit):
                return [] if isinstance(edit, Split | Unsplit | Apply) else [edit]
            row = by_text.get(edit.text) if edit.text else by_vector.get(edit.row)
            return [edit.model_copy(update={"row": row})] if edit.text or row is not None else []

        entries = [
            Entry(by=entry.by, edits=[own for edit in entry.edits for own in moved(edit)])
            for entry in self.entries
        ]
        if lost := sum(not moved(answer) for answer in self.taxonomy.answers.values()):
            notice(f"Answers that stay in the old run, whose vectors are not here: {lost:,}.")
        # The edits of a category that has vanished wait for an answer to bring it back.
        edits = (e for entry in entries for e in entry.edits if not isinstance(e, Audited))
        named = {getattr(edit, "id", None) for edit in edits}
        changes = (e for entry in entries for e in entry.edits if isinstance(e, Change))
        named |= {change.value for change in changes if change.field == "merge_into"}
        names = self.taxonomy.first_names
        gone: list[Edit] = [
            Create(id=id, name=names[id]) for id in sorted(names.keys() & named - set(found.ids))
        ]
        answers = Taxonomy.replay(found, entries).answers.values()
        present = {
            *found.ids,
            *(a.id for a in answers if a.id is not None and rows.can_read(a.row)),
        }
        parts = (
            Change(id=id, field="split_from", value=split.ids[0])
            for split, _ in self.taxonomy.standing_divisions()
            for id in split.ids[1:]
            if id in found.ids
        )
        return [*entries, Entry(by="carry", edits=[*gone, *parts, *self._new_heads(present)])]

    def _new_heads(self, present: set[int]) -> Iterator[Change]:
        """If the target of a merge has vanished, another of its parts takes its place."""
        taxonomy, heads = self.taxonomy, dict[int, int]()
        for id in sorted(present & set(self.model.ids)):
            if (target := taxonomy.target(id, self.model.ids)) in present:
                continue
            head = heads.setdefault(target, id)
            yield Change(id=id, field="merge_into", value=None if head == id else head)
            if head == id:
                yield Change(id=id, field="name", value=taxonomy.name(target))
                for field in ("description", "ignored"):
                    yield Change(id=id, field=field, value=taxonomy.fields[field].get(target))

    def _rows_by_vector(self, rows: RunRows, found: Catalog) -> dict[int | None, int]:
        """Return the new row of each old one that is known only by its vector."""
        batches = rows.embedded.features() if self.vectors else ()
        keys = (key for features, _ in batches for key in _vector_keys(features, found))
        wanted = set(self.vectors.values())
        slots = {key: slot for slot, key in enumerate(keys) if key in wanted}
        return {
            row: int(rows.first_rows[slots[k]]) for row, k in self.vectors.items() if k in slots
        }

    def settled(self, changes: dict[str, Any], categories: list[dict[str, Any]]) -> dict[str, Any]:
        """Return changes.json once the answers are taught, which can fill or empty a category."""
        alive = {id for entry in categories for id in (entry["id"], *entry.get("merged", []))}
        vanished = {entry["id"]: entry for entry in changes["vanished"]}
        old = [*changes["kept"], *vanished]
        return {
            **changes,
            "kept": [id for id in old if id in alive],
            **{
                kind: [e for e in changes[kind] if e["id"] in alive]
                for kind in ("appeared", "split")
            },
            "vanished": [
                {"id": id, "name": self.taxonomy.name(id), "into": vanished.get(id, {}).get("into")}
                | ({"edits": edits} if (edits := self.edits_of(id)) else {})
                for id in old
                if id not in alive
            ],
        }


def _answers(entries: list[Entry]) -> Iterator[TextEdit]:
    return (e for entry in entries for e in entry.edits if isinstance(e, TextEdit))


def _vector_keys(features: np.ndarray, model: Catalog) -> list[int]:
    return [key_of(own.tobytes()) for own in untrained_part(features, model.centroids.shape[1])]
