"""A run's one record of edits, and the two files through which the user adds to it.

names.csv and answers.csv are views of the log. Each says which state it was written from, and what
the user has changed against that state becomes an entry. So a file that was open while other
changes came cannot take those back.
"""

import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from star_dist.categories.catalog import Catalog
from star_dist.corpus.reader import Notice
from star_dist.errors import InputError
from star_dist.model.description import model_id, read_catalog
from star_dist.model.rows import RunRows
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder, read_part
from star_dist.run.migrations.edits import upgraded
from star_dist.storage import Location
from star_dist.taxonomy import answer_files
from star_dist.taxonomy.answer_files import SHOWN, NamedAnswer, answer_names, answers_content
from star_dist.taxonomy.edits import (
    Answer,
    Change,
    Create,
    Edit,
    Entry,
    TakeBack,
    TextKey,
    Withdraw,
    name_key,
    read_log,
    text_key,
    write_log,
)
from star_dist.taxonomy.marks import Mark
from star_dist.taxonomy.matching import matched
from star_dist.taxonomy.names_file import NamesFile, model_names_content, names_content
from star_dist.taxonomy.state import Taxonomy
from star_dist.taxonomy.themes import foreign_themes, theme_edits


class Stamps(BaseModel):
    """How many entries the log had when each derived thing was written."""

    results: int = 0
    files: dict[str, tuple[int, str]] = {}  # Each file's number, and a hash of its content


class EditRecord:
    """The log, with what the user has since saved in the two files. Only `save` writes.

    Attributes:
        model: The model's own categories, as it was last taught.
        taxonomy: What the entries come to.
    """

    def __init__(
        self, run: RunFolder, notice: Notice = lambda _: None, rows: RunRows | None = None
    ) -> None:
        """Read the edits. Those in answers.csv are read only if the run's `rows` are given."""
        self.run, self._notice, self._rows = run, notice, rows
        self.model = read_catalog(run.finished_model())
        self.entries = read_log(run.edits)
        self._saved, self._contents = len(self.entries), dict[str, bytes | None]()
        self._stamps_file = run.derived / "stamps.json"
        self.stamps = Stamps()
        if self._stamps_file.is_file() and run.edits.is_file():
            self.stamps = read_part(self._stamps_file, Stamps.model_validate_json)
        elif self._stamps_file.is_file() and rows:
            raise InputError(
                f"{run.edits} is missing, and holds your edits. Restore it. Or delete "
                f"{run.derived} to go on from names.csv and answers.csv alone, without splits."
            )
        self.taxonomy = self.after(len(self.entries))
        if self._is_changed(run.names):
            self._read_names()
        if rows and self._is_changed(run.answers):
            self._read_answers(rows)

    def after(self, entries: int) -> Taxonomy:
        """Return the taxonomy as it was after so many entries."""
        return Taxonomy.replay(self.model, self.entries[:entries])

    @property
    def catalog(self) -> Catalog:
        """Return the model's categories under the user's names and merges."""
        return self.taxonomy.edited(self.model)

    def version(self) -> str:
        """Return the model's id, and one for the names, merges and themes if there are any."""
        own, edited = model_id(self.run.finished_model()), self.catalog
        shown = edited.ids, edited.names, *(edited.themes or ())
        if shown == (self.model.ids, self.model.names):
            return own
        return f"{own}-{hashlib.sha256(ascii(shown).encode()).hexdigest()[:8]}"

    def add(self, by: str, edits: Iterable[Edit], base: int | None = None) -> int | None:
        """Add an entry and return its number, or None if there are no `edits`."""
        if not (edits := list(edits)):
            return None
        self.entries.append(Entry(by=by, base=base, edits=edits))
        if any(isinstance(edit, TakeBack) for edit in edits):
            self.taxonomy = self.after(len(self.entries))
        else:
            for edit in edits:
                self.taxonomy.apply(edit)
        return len(self.entries)

    def add_answers(self, by: str, answers: Sequence[NamedAnswer]) -> int | None:
        """Add those of the `answers` that say something new. A new name gets an id for good.

        One that is marked as a guess, in a copy of an answers.csv, never replaces a person's.
        """
        assert self._rows
        given, overruled, names = [], 0, answer_names(self.taxonomy)
        for answer in matched(answers, self._rows, self._notice):
            earlier = self.taxonomy.answers.get(answer.key) if answer.origin else None
            if not earlier or earlier.id is None:
                given.append(answer)
            elif name_key(names[earlier.id]) != name_key(answer.name):
                if earlier.origin:  # The copy was corrected.
                    given.append(replace(answer, origin=None))
                else:
                    overruled += 1
        if overruled:
            self._notice(
                f"Answers left out, since a person gave their texts another: {overruled:,}. To "
                f"apply them, empty their cells in the column {answer_files.ORIGIN}."
            )
        return self.add(by, self.resolved(given))

    def add_guesses(self, by: str, answers: Sequence[NamedAnswer]) -> None:
        """Add answers that are not a person's. They replace only those that a list has brought.

        An audited text gets none, since a person has named it.
        """
        earlier, firm = self.taxonomy.answers, self.taxonomy.audited_texts
        firm |= {key for key in self.taxonomy.answered if earlier[key].origin != "list"}
        self.add(by, self.resolved([answer for answer in answers if answer.key not in firm]))

    def save(self, parts: Sequence[Mapping[str, Any]]) -> None:
        """Write the log, and then the two files. `parts` describes the model's own categories.

        The caller holds the run's lock, and has given the `rows`.
        """
        assert self._rows
        run, taxonomy = self.run, self.taxonomy
        if len(self.entries) > self._saved or not run.edits.is_file():
            write_log(run.edits, self.entries)
            self._saved = len(self.entries)
        themes = taxonomy.own_themes(self.model)
        self._write(run.names, functools.partial(names_content, taxonomy, parts, themes))
        if taxonomy.answers or run.answers.name in self.stamps.files:
            self._write(run.answers, functools.partial(answers_content, taxonomy))
        copy = RunFolder(run.finished_model()).names
        if themes or any(taxonomy.fields.values()):
            copy.write_bytes(model_names_content(taxonomy, self.model.ids, themes))
        else:
            copy.delete()
        self._stamps_file.write_json(self.stamps.model_dump())

    def stamp_results(self, entries: int) -> None:
        """Note that the run's results have been written from so many entries."""
        self.stamps.results = entries
        self._stamps_file.write_json(self.stamps.model_dump())

    def _write(self, file: Location, content: Callable[[Mark], bytes]) -> None:
        present = _content(file)
        if present != self._contents[file.name]:
            return  # The user has just saved it, and the next command reads that.
        entries, written = self.stamps.files.get(file.name, (0, ""))
        if _hash(present) != written or present != content(Mark.of(self.model, entries)):
            entries = len(self.entries)
            file.write_bytes(present := content(Mark.of(self.model, entries)))
        self._contents[file.name] = present
        self.stamps.files[file.name] = entries, _hash(present)

    def _is_changed(self, file: Location) -> bool:
        self._contents[file.name] = content = _content(file)
        return _hash(content) != self.stamps.files.get(file.name, (0, _hash(None)))[1]

    def _base(self, file: Location, mark: Mark | None) -> int:
        """Return how many entries a file has seen. One with no mark is the last written."""
        last = self.stamps.files.get(file.name, (0, ""))[0]
        if mark is None:
            return last
        if mark.run != Mark.of(self.model, 0).run or mark.entries > self._saved:
            return 0
        if mark.entries < last:
            self._notice(
                f"{file} was opened before the latest changes, which are kept beside yours. To "
                "take one of those back, open the file again."
            )
        return mark.entries

    def _closest_state(self, texts: set[TextKey]) -> int:
        """Return after which entry the answers were last most like those of an unmarked file."""
        listed, differences = set[TextKey](), [len(texts)]
        for entry in self.entries[: self._saved]:
            for edit in (edit for edit in entry.edits if isinstance(edit, Answer | Withdraw)):
                key = text_key(edit.row, edit.text)
                listed.add(key) if isinstance(edit, Answer) else listed.discard(key)
            differences.append(len(listed ^ texts))
        return len(differences) - 1 - differences[::-1].index(min(differences))

    def _unread(self, file: Location, base: int, edits: Iterable[Edit]) -> list[Edit]:
        """Leave out what an earlier save of the same open file has brought already."""
        own = (e for e in self.entries if (e.by, e.base) == (file.name, base))
        earlier = {_subject(edit): edit for entry in own for edit in entry.edits}
        return [edit for edit in edits if earlier.get(_subject(edit)) != edit]

    def _read_names(self) -> None:
        file = self.run.names
        saved = NamesFile.blank(self.taxonomy)
        if file.is_file():
            saved = NamesFile.read(file, self.taxonomy, Mark.of(self.model, 0))
        for notice in saved.notices(
            file, dict(zip(self.model.ids, self.model.coarse, strict=True))
        ):
            self._notice(notice)
        earlier = self.after(base := self._base(file, saved.mark))
        themes = theme_edits(saved.themes, self.model, earlier, self.taxonomy)
        edits = self._unread(file, base, [*saved.edits(earlier), *themes])
        merges = [e for e in edits if isinstance(e, Change) and e.field == "merge_into"]
        # Two merges that are turned round together would otherwise pass through a circle.
        cleared = [merge.model_copy(update={"value": None}) for merge in merges if merges[1:]]
        self.add(file.name, [*cleared, *edits], base)
        for name, own in foreign_themes(saved.themes, self.model, self.taxonomy).items():
            self._notice(
                f"{file}: a theme stays within one coarse label, and {name!r} is under another. "
                f"So this one is named {own!r}."
            )
        for merge in merges:
            if self.taxonomy.fields["merge_into"].get(merge.id) != merge.value:
                raise InputError(
                    f"{file}: the merges that start at category {merge.id} go round in a circle. "
                    "Leave merge_into empty for the category that stays."
                )

    def _read_answers(self, rows: RunRows) -> None:
        file = self.run.answers
        saved, mark = answer_files.read_stored(file)
        given = matched(saved, rows, self._notice)
        if given and not mark:
            mark = Mark.of(self.model, self._closest_state({answer.key for answer in given}))
        earlier = self.after(base := self._base(file, mark))
        names = answer_names(earlier)
        edits: list[Edit] = []
        changed = []
        for key, answer in (latest := {answer.key: answer for answer in given}).items():
            seen, now = earlier.answers.get(key), self.taxonomy.answers.get(key)
            is_noted = (answer.notes or None) != ((seen and seen.notes) or None)
            if not seen or name_key(names[seen.id]) != name_key(answer.name):
                notes = answer.notes if is_noted else None
                origin = None if seen or now else answer.origin
                changed.append(replace(answer, notes=notes, origin=origin))
            elif is_noted:
                latest_answer = now or seen.model_copy(update={"id": None, "origin": None})
                edits.append(latest_answer.model_copy(update={"notes": answer.notes}))
        # Deleting a row takes back the answer that it showed, and not one that has come since.
        edits += [
            Withdraw(row=seen.row, text=seen.text)
            for key, seen in earlier.answers.items()
            if key not in latest and self.taxonomy.answers.get(key) == seen
        ]
        answer_files.require_names(changed, self.taxonomy.ids_by_name())
        present = earlier.present()
        shown = {
            name_key(names[id]): earlier.target(id, present) for id in earlier.answered.values()
        }
        edits = self._unread(file, base, [*self.resolved(changed, shown), *edits])
        if count := sum(isinstance(edit, Withdraw) for edit in edits):
            self._notice(
                f"Answers that were deleted from {file}, and are taken back: {count:,}. "
                f"{self.run.edits.name} still shows them."
            )
        self.add(file.name, edits, base)

    def resolved(self, answers: Sequence[NamedAnswer], shown: Mapping[str, int] = {}) -> list[Edit]:
        """Return the edits for some answers, of which the last about each text counts.

        A name that their file has `shown` means what it meant there, whatever has been renamed.
        """
        taxonomy = self.taxonomy
        ids, present, names = taxonomy.ids_by_name(), taxonomy.present(), answer_names(taxonomy)
        ids |= shown
        created: dict[int, str] = {}
        edits: list[Edit] = []
        replaced, next_id = [], taxonomy.next_id
        for key, answer in {answer.key: answer for answer in answers}.items():
            id, earlier = ids.get(name := name_key(answer.name)), taxonomy.answers.get(key)
            if name and id is None:
                id, ids[name], next_id = next_id, next_id, next_id + 1
            if id is not None and id not in present and id not in taxonomy.fields["name"]:
                created.setdefault(id, answer.name)
            if earlier and earlier.id is not None:
                if id in (earlier.id, taxonomy.target(earlier.id, present)):
                    id = earlier.id
                elif name and not answer.origin:
                    was = f"{answer.text[:40]!r} was {names[earlier.id]!r}"
                    replaced.append(f"  {was} and is now {answer.name!r}.")
            is_same = earlier and (earlier.id, earlier.origin) == (id, answer.origin)
            if not is_same or answer.notes is not None:
                is_example = earlier.is_example if earlier else answer.row is None
                text = {"row": answer.row, "text": answer.text, "is_example": is_example}
                given = {"id": id, "notes": answer.notes, "origin": answer.origin}
                edits.append(Answer.model_validate(text | given))
        answer_files.require_few(len(taxonomy.answers.keys() | {a.key for a in answers}))
        if replaced:
            self._notice(f"Second answers, which replace the first: {len(replaced):,}.")
        if audited := taxonomy.audited_texts & {answer.key for answer in answers if answer.name}:
            self._notice(
                f"Answers about audited texts, which get them but teach nothing: {len(audited):,}."
            )
        typed = [name for id, name in created.items() if id not in taxonomy.listed]
        near = answer_files.near_names(typed, list(map(taxonomy.name, present)))
        for notice in (*replaced[:SHOWN], *near):
            self._notice(notice)
        return [*(Create(id=id, name=name) for id, name in created.items()), *edits]


def read_edits(run: RunFolder, progress: Progress | None = None) -> EditRecord:
    """Return the names and merges of a run, or of a model alone. Nothing is written."""
    with upgraded(run) as readable:
        return EditRecord(readable, progress.notice if progress else lambda _: None)


def _subject(edit: Edit) -> object:
    """Return what an edit is about. A later edit about the same thing replaces it."""
    if isinstance(edit, Answer | Withdraw):
        return text_key(edit.row, edit.text)
    return edit.kind, *(getattr(edit, key, None) for key in ("id", "field", "theme"))


def _content(file: Location) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def _hash(content: bytes | None) -> str:
    return "" if content is None else hashlib.sha256(content).hexdigest()[:16]
