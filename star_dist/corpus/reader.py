"""The one reader behind every command: files → tables of text, label, id and perhaps vector."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import pyarrow as pa
from pyarrow import compute as pc

from star_dist.corpus.cells import TEXT, trimmed
from star_dist.corpus.columns import SHOWN_NAMES, Batch, ColumnRequest, column_key, listed
from star_dist.corpus.conversion import Column, FileBatch
from star_dist.corpus.excel import CELL
from star_dist.corpus.files import find_files
from star_dist.corpus.formats import MAX_TEXT_CHARACTERS, read_file
from star_dist.corpus.kept import CELLS, KEPT, UNNAMED, common_type, type_of
from star_dist.corpus.labels import NO_CLASS, class_names
from star_dist.corpus.source import Source
from star_dist.corpus.streams import DataFile, explaining_damage
from star_dist.corpus.vectors import NUMBER_BYTES
from star_dist.errors import InputError
from star_dist.storage import Location

SHOWN_NOTES = 5
COMPARED_NAMES = 5000
COARSE_FIX = "Name the coarse label's column with --coarse, or train without one with --no-coarse."
KEEP_FIX = "Name the columns to write back with --keep, or keep them all with --keep-all."
TEXT_FIX = "Name the text column with --text, repeated to join several."

Notice = Callable[[str], None]


def _ignore(_: str) -> None:
    pass


class _Opening(NamedTuple):
    """What the start of a file shows."""

    notes: list[str]
    names: list[str]
    id_type: pa.DataType | None = None
    label_names: dict[str, str] | None = None
    missing: Sequence[Column] = ()

    def has(self, column: Column) -> bool:
        return column_key(column.name) in map(column_key, self.names)


@dataclass(frozen=True)
class Corpus:
    """A fixed list of files, and the only columns that are read from them."""

    files: list[DataFile]
    ignored: list[Location]
    text: list[Column]
    label: Column | None
    id: Column | None
    id_type: pa.DataType = TEXT
    vector: Column | None = None
    dimension: int | None = None
    notes: Sequence[str] = ()
    """These say what is passed over, as far as the start of each file shows."""
    label_names: dict[str, str] = field(default_factory=dict)
    """These are the names of labels that are stored as numbers."""
    extras: dict[str, Column] = field(default_factory=dict)
    """These are read as text, under the names "date", "by-0" and so on. Nothing trains on them."""
    kept: list[Column] | None = field(default_factory=list)
    """These come with their own types, each under its name after `KEPT`. None stands for all."""
    is_export: bool = False
    """Whether the files may have further header rows and footers, as those of `open` may."""

    @classmethod
    def open(
        cls, source: Source, label: Column | None = None, dimension: int | None = None
    ) -> Self:
        """Fix the list of files, and check that each has the columns.

        The rows' label is the source's coarse column, unless `label` names another. Vectors must
        have `dimension` numbers, which by default is the length of the first.
        """
        is_default = list(source.text) == ["text"]
        # Beside vectors, texts are not needed, so a column that nobody has named may be missing.
        needs_text = source.embedding is None or not (source.text_is_optional or is_default)
        listing = find_files(source)
        corpus = cls(
            listing.files,
            listing.ignored,
            text=[Column(name, TEXT_FIX, needs_text) for name in source.text],
            label=label or _column(source.coarse, COARSE_FIX),
            id=_column(source.id, "Name the id column with --id."),
            vector=_column(source.embedding, "Name the vectors' column with --embedding."),
            dimension=None if source.embedding is None else dimension,
            extras=_extras(source),
            kept=None if source.keep is None else [_aside(n, KEEP_FIX) for n in source.keep],
            is_export=True,
        )
        # A workbook is held whole, so only one is open at a time.
        in_turn = len(corpus.files) == 1 or any(file.format == "xlsx" for file in corpus.files)
        with ThreadPoolExecutor() as pool:
            openings = list((map if in_turn else pool.map)(corpus._check, corpus.files))
        corpus, added = corpus._with_added_columns(openings)
        id_types = {opening.id_type for opening in openings} - {None}
        names = [opening.label_names for opening in openings if opening.label_names]
        if any(own != names[0] for own in names):
            raise InputError(
                "These files number their labels in different ways. Store the labels as text."
            )
        notes = listing.notes + added + [note for opening in openings for note in opening.notes]
        corpus = replace(corpus, notes=notes, label_names=names[0] if names else {})
        if corpus.vector and not dimension:
            vectors = (v for table in corpus.batches() for v in table["vector"].drop_null())
            if (vector := next(vectors, None)) is None:
                raise InputError(f"No row has a vector in {source.embedding!r}. Check --embedding.")
            corpus = replace(corpus, dimension=len(vector.as_py()) // NUMBER_BYTES)
        # Integer ids stay integers, so that the outputs join with the input.
        if len(id_types) == 1 and pa.types.is_integer(id_type := id_types.pop()):
            return replace(corpus, id_type=id_type)
        return corpus

    def checked(self) -> Self:
        """Refuse files that lack a column, in a corpus that was made without `open`."""
        for file in self.files:
            if (opening := self._check(file)).missing:
                raise _no_column(file, opening.missing[0], opening.names)
        return self

    def _with_added_columns(self, openings: list[_Opening]) -> tuple[Self, list[str]]:
        """Let a column be empty in the files from before it was added, and refuse other gaps.

        A file that lacks a label or a text, and has a new column, has probably renamed it.
        """
        files, notes = [], dict[str, str]()
        optional = (self.label, *self.text[1:])
        for file, own in zip(self.files, openings, strict=True):
            for column in own.missing:
                having = next((other for other in openings if other.has(column)), None)
                is_older = having and own.names and set(own.names) <= set(having.names)
                if not having or not (column.is_aside or (is_older and column in optional)):
                    raise _no_column(file, column, own.names)
                name = next(n for n in having.names if column_key(n) == column_key(column.name))
                file = replace(file, partitions={**file.partitions, name: None})
                notes.setdefault(name, f"{name!r} is empty in files that lack it, such as {file}.")
            files.append(file)
        return replace(self, files=files), list(notes.values())

    def only(self, number: int) -> Self:
        """Return the corpus of one of the files."""
        return replace(self, files=[self.files[number]], ignored=[], notes=())

    def batches(self, notice: Notice = _ignore) -> Iterator[pa.Table]:
        """Yield every row in input order. `text` and `label` are trimmed, and null if empty.

        Where labels are read, `padded` marks those that had outer spaces.
        Where vectors are read, `text` is null exactly if `vector` is, and may be empty.
        `notice` is told of what is passed over further into the files than `notes` reach.
        """
        notice = self.only_new(notice)
        for file in self.files:
            first = 0
            for _, table in self._tables(file, notice):
                if len(table):
                    with explaining_damage(file, file.suffix[1:]):
                        converted = self._convert(FileBatch(file, table, self._columns, first))
                    yield converted
                    first += len(table)

    def named_batches(self, notice: Notice = _ignore) -> Iterator[pa.Table]:
        """Yield what `batches` does, with names in place of labels that are stored as numbers."""
        for table in self.batches(notice):
            if self.label_names:
                names = [self.label_names.get(value, value) for value in table["label"].to_pylist()]
                table = table.drop("label").append_column("label", pa.array(names, TEXT))
            yield table

    def kept_schema(self, reads_spelling: bool = False) -> pa.Schema:
        """Return the kept columns in their order, each with a type that holds all its values.

        `reads_spelling` is for writing a workbook. A CSV file's column of plain numbers or dates
        then gets that type, and a workbook's cells stay as they are.
        """
        types: dict[str, pa.DataType] = {}
        for file in self.files if self.kept != [] else ():
            is_spelled = reads_spelling and file.format in ("csv", "tsv", "txt")
            for _, table in self._tables(file, _ignore):
                for name in (name for name in table.column_names if name.startswith(KEPT)):
                    is_empty = table[name].null_count == len(table)
                    is_open = file.format == "xlsx" or name.startswith(KEPT + UNNAMED)
                    own = pa.null() if is_empty and is_open else type_of(table[name], is_spelled)
                    if reads_spelling and file.format == "xlsx" and not is_empty:
                        own = CELL
                    types[name] = common_type(types.get(name, own), own)
                if file.format in ("parquet", "arrow"):  # Their first batch shows the types.
                    break
        return pa.schema(
            (name.removeprefix(KEPT), pa.string() if kind == pa.null() else kind)
            for name, kind in types.items()
            if kind != pa.null() or not name.startswith(KEPT + UNNAMED)
        )

    def only_new(self, notice: Notice) -> Notice:
        """Return a function that passes on the first few notes that are not among `notes`."""
        known = set(self.notes)
        most = len(known) + SHOWN_NOTES

        def tell(note: str) -> None:
            if note not in known and len(known) <= most:
                notice(note if len(known) < most else "More such notes are not shown.")
                known.add(note)

        return tell

    @property
    def _columns(self) -> list[Column]:
        own = (*self.text, self.label, self.id, self.vector, *self.extras.values())
        return [column for column in (*own, *(self.kept or ())) if column]

    def _tables(self, file: DataFile, note: Notice) -> Iterator[Batch]:
        required = {column_key(c.name) for c in self._columns if c.is_required and not c.is_aside}
        wanted = ColumnRequest(
            keys={column_key(column.name) for column in self._columns},
            required=required - set(map(column_key, file.partitions)),
            text=self.text[0].name if self.text else "text",
            vector=column_key(self.vector.name) if self.vector else None,
            note=note,
            kept=None if self.kept is None else frozenset(column_key(c.name) for c in self.kept),
            texts=frozenset(column_key(column.name) for column in self.text),
            is_export=self.is_export,
        )
        for names, table in read_file(file, wanted):
            partitions = {key: value for key, value in file.partitions.items() if key not in names}
            for key, value in partitions.items():
                for name in (key, KEPT + key) if wanted.keeps(key) else (key,):
                    table = table.append_column(name, pa.repeat(value, len(table)))
            yield [*names, *partitions], table

    def _check(self, file: DataFile) -> _Opening:
        """Read until every column has appeared.

        Only JSON and a workbook, whose records or sheets may differ, take more than one batch.
        """
        names: list[str] = []
        missing: list[Column] = []
        notes: list[str] = []
        opening = _Opening(notes, names)
        for names, table in self._tables(file, notes.append):
            batch = FileBatch(file, table, self._columns)
            missing = [c for c in self._columns if c.is_required and not batch.find(c)]
            if file.format == "txt" and len(names) == 1:  # Its lines are the whole texts.
                missing = [column for column in missing if column not in self.text]
            batch.ids(self.id, TEXT)  # A repeated id column is refused before any work starts.
            id_type = ids[0].type if (ids := batch.find(self.id)) else None
            labels = class_names(table.schema, self.label.name) if self.label else None
            opening = _Opening(notes + self._repeats(batch), names, id_type, labels, missing)
            if not missing or file.format not in ("jsonl", "xlsx"):
                break
        return opening

    def _repeats(self, batch: FileBatch) -> list[str]:
        """Return a note for each column that the file has more than once."""
        uses = [(column, "They are joined") for column in self.text]
        uses += [(self.label, "The first that is filled gives the label")] if self.label else []
        return [
            f"{batch.file} has {count} columns {column.name!r}. {use}."
            for column, use in uses
            if (count := len(batch.find(column))) > 1 and batch.file.format != "jsonl"
        ]

    def _convert(self, batch: FileBatch) -> pa.Table:
        text, typed = batch.texts(self.text), batch.labels(self.label)
        if self.label and class_names(batch.table.schema, self.label.name):
            typed = pc.if_else(pc.equal(typed, NO_CLASS), None, typed)
        others = {"label": trimmed(typed), "id": batch.ids(self.id, self.id_type)}
        if self.label:
            others["padded"] = pc.not_equal(typed, others["label"]).fill_null(False)
        for name, column in self.extras.items():
            others[name] = trimmed(batch.labels(column))
            if classes := class_names(batch.table.schema, column.name):
                others[name] = pa.array(map(classes.get, others[name].to_pylist()), TEXT)
        kept = (name for name in batch.table.column_names if name.startswith((KEPT, CELLS)))
        others |= {name: batch.table[name] for name in kept}
        if self.vector is None:
            return pa.table({"text": text, **others})
        vectors = batch.vectors(self.vector, self.dimension)
        text = pc.if_else(vectors.is_valid(), text.fill_null(""), None)
        return pa.table({"text": text, **others, "vector": vectors})


def as_read(texts: Sequence[str | None]) -> list[str | None]:
    """Return texts that come from no file as the reader would give them."""
    for row, text in enumerate(texts, start=1):
        if text and len(text) > MAX_TEXT_CHARACTERS:
            raise InputError(f"Text {row} is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    return [(text or "").encode(errors="replace").decode().strip() or None for text in texts]


def _extras(source: Source) -> dict[str, Column]:
    extras = {f"by-{n}": _aside(name, "Name it with --by.") for n, name in enumerate(source.by)}
    fix = "Name the dates' column with --date."
    return extras if source.date is None else {"date": _aside(source.date, fix), **extras}


def _aside(name: str, fix: str) -> Column:
    return Column(name, fix, is_aside=True)


def _column(name: str | None, fix: str) -> Column | None:
    return None if name is None else Column(name, fix)


def _no_column(file: DataFile, column: Column, names: list[str]) -> InputError:
    if len(names) > SHOWN_NAMES:  # Not all are shown, so the likeliest come first.
        close = difflib.get_close_matches(column.name, names[:COMPARED_NAMES])
        names = list(dict.fromkeys([*close, *names]))
    return InputError(
        f"{file} has no column {column.name!r}. Its columns are {listed(names)}. {column.fix}"
    )
