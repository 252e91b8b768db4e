"""The one reader behind every command: files → tables of text, label, id and perhaps vector."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import pyarrow as pa
from pyarrow import compute as pc

from star_dist.corpus.columns import ColumnRequest, column_key
from star_dist.corpus.files import DataFile, find_files
from star_dist.corpus.formats import MAX_TEXT_CHARACTERS, read_file
from star_dist.corpus.labels import class_names
from star_dist.corpus.source import DEFAULT_ENCODING
from star_dist.corpus.vectors import NUMBER_BYTES, unit_vectors
from star_dist.errors import InputError
from star_dist.storage import Location

TEXT = pa.large_string()


class Column(NamedTuple):
    name: str
    fix: str  # What to tell a user whose file lacks it
    is_required: bool = True


class Embedding(NamedTuple):
    """A column of the user's own vectors, which take the texts' place."""

    name: str
    dimension: int | None = None  # None takes that of the first vector


class _Opening(NamedTuple):
    """What the start of a file shows."""

    notes: list[str]
    id_type: pa.DataType | None = None
    label_names: dict[str, str] | None = None


@dataclass(frozen=True)
class Corpus:
    """Reads no columns but those it is opened with."""

    files: list[DataFile]
    ignored: list[Location]
    text: list[Column]
    label: Column | None
    id: Column | None
    id_type: pa.DataType = TEXT
    vector: Column | None = None
    dimension: int | None = None
    notes: Sequence[str] = ()  # Of what is passed over inside the files
    label_names: dict[str, str] = field(default_factory=dict)  # Of labels stored as numbers

    @classmethod
    def open(
        cls,
        paths: Sequence[str],
        text: Sequence[str],
        label: Column | None = None,
        id: str | None = None,
        embedding: Embedding | None = None,
        encoding: str = DEFAULT_ENCODING,
    ) -> Self:
        """Fix the list of files, and check that each has the columns."""
        # Beside vectors, texts serve only as examples, so the default column may be missing.
        needs_text = embedding is None or list(text) != ["text"]
        text_fix = "Name the text column with --text, repeated to join several."
        corpus = cls(
            *find_files(paths, encoding),
            text=[Column(name, text_fix, needs_text) for name in text],
            label=label,
            id=None if id is None else Column(id, "Name the id column with --id."),
            vector=embedding
            and Column(embedding.name, "Name the vectors' column with --embedding."),
            dimension=embedding and embedding.dimension,
        )
        with ThreadPoolExecutor() as pool:
            openings = list(pool.map(corpus._check, corpus.files))
        id_types = {opening.id_type for opening in openings} - {None}
        names = [opening.label_names for opening in openings if opening.label_names]
        if any(own != names[0] for own in names):
            raise InputError(
                "These files number their labels in different ways. Store the labels as text."
            )
        notes = [note for opening in openings for note in opening.notes]
        corpus = replace(corpus, notes=notes, label_names=names[0] if names else {})
        if embedding and not embedding.dimension:
            vectors = (v for table in corpus.batches() for v in table["vector"].drop_null())
            if (vector := next(vectors, None)) is None:
                raise InputError(f"No row has a vector in {embedding.name!r}. Check --embedding.")
            corpus = replace(corpus, dimension=len(vector.as_py()) // NUMBER_BYTES)
        # Integer ids stay integers, so that the outputs join with the input.
        if len(id_types) == 1 and pa.types.is_integer(id_type := id_types.pop()):
            return replace(corpus, id_type=id_type)
        return corpus

    def only(self, number: int) -> Self:
        """The corpus of one of the files."""
        return replace(self, files=[self.files[number]], ignored=[], notes=())

    def batches(self) -> Iterator[pa.Table]:
        """Every row in input order. `text` and `label` are trimmed, and null if empty.

        Where labels are read, `padded` marks those that had outer spaces.
        Where vectors are read, `text` is null exactly if `vector` is, and may be empty.
        """
        for file in self.files:
            first = 0
            for _, table in self._tables(file):
                if len(table):
                    yield self._convert(file, table, first)
                    first += len(table)

    def named_batches(self) -> Iterator[pa.Table]:
        """As `batches`, with their names in place of labels that are stored as numbers."""
        for table in self.batches():
            if self.label_names:
                names = [self.label_names.get(value, value) for value in table["label"].to_pylist()]
                table = table.drop("label").append_column("label", pa.array(names, TEXT))
            yield table

    @property
    def _columns(self) -> list[Column]:
        return [column for column in (*self.text, self.label, self.id, self.vector) if column]

    def _tables(
        self, file: DataFile, note: Callable[[str], None] = lambda _: None
    ) -> Iterator[tuple[list[str], pa.Table]]:
        required = {column_key(column.name) for column in self._columns if column.is_required}
        wanted = ColumnRequest(
            keys={column_key(column.name) for column in self._columns},
            required=required - set(map(column_key, file.partitions)),
            text=self.text[0].name if self.text else "text",
            vector=column_key(self.vector.name) if self.vector else None,
            note=note,
        )
        for names, table in read_file(file, wanted):
            partitions = {key: value for key, value in file.partitions.items() if key not in names}
            for key, value in partitions.items():
                table = table.append_column(key, pa.repeat(pa.scalar(value, TEXT), len(table)))
            yield [*names, *partitions], table

    def _check(self, file: DataFile) -> _Opening:
        """Read until every column has appeared.

        Only JSON Lines, where a record may leave keys out, can take more than the first batch.
        """
        names: list[str] = []
        missing: list[Column] = []
        notes: list[str] = []
        for names, table in self._tables(file, notes.append):
            missing = [c for c in self._columns if c.is_required and _find(file, table, c) is None]
            if file.format == "txt" and len(names) == 1:  # Its lines are the whole texts.
                missing = [column for column in missing if column not in self.text]
            if not missing:
                ids = _find(file, table, self.id)
                labels = class_names(table.schema, self.label.name) if self.label else None
                return _Opening(notes, None if ids is None else ids.type, labels)
        if missing:
            raise InputError(
                f"{file.location} has no column {missing[0].name!r}. Its columns are "
                f"{', '.join(map(repr, names))}. {missing[0].fix}"
            )
        return _Opening(notes)

    def _convert(self, file: DataFile, table: pa.Table, first: int) -> pa.Table:
        def values(column: Column | None, kind: pa.DataType = TEXT) -> pa.ChunkedArray:
            found = _find(file, table, column)
            if column is None or found is None:
                return pa.chunked_array([pa.nulls(len(table), kind)])
            if pa.types.is_floating(found.type):
                found = pc.if_else(pc.is_nan(found), None, found)
            try:
                return found.cast(kind)
            except pa.ArrowException:
                raise InputError(
                    f"The column {column.name!r} of {file.location} holds {found.type}, which "
                    f"cannot be read as text. {column.fix}"
                ) from None

        columns: Sequence[Column | None] = self.text or [None]
        parts = [pc.utf8_trim_whitespace(values(column)).fill_null("") for column in columns]
        text = _trimmed(pc.binary_join_element_wise(*parts, pa.scalar(" ", TEXT)))
        too_long = pc.index(pc.greater(pc.utf8_length(text), MAX_TEXT_CHARACTERS), True).as_py()
        if too_long >= 0:
            raise InputError(
                f"{file.location}, row {first + too_long + 1}: the text is over the limit of "
                f"{MAX_TEXT_CHARACTERS:,} characters. Shorten it or remove the row."
            )
        typed = values(self.label)
        others = {"label": _trimmed(typed), "id": values(self.id, self.id_type)}
        if self.label:
            others["padded"] = pc.not_equal(typed, others["label"]).fill_null(False)
        if self.vector is None:
            return pa.table({"text": text, **others})
        found = _find(file, table, self.vector)
        where = f"The column {self.vector.name!r} of {file.location}"
        vectors = unit_vectors(
            values(None) if found is None else found, self.dimension, where, first
        )
        text = pc.if_else(vectors.is_valid(), text.fill_null(""), None)
        return pa.table({"text": text, **others, "vector": vectors})


def as_read(texts: Sequence[str | None]) -> list[str | None]:
    """Texts that come from no file, as the reader would give them."""
    for row, text in enumerate(texts, start=1):
        if text and len(text) > MAX_TEXT_CHARACTERS:
            raise InputError(f"Text {row} is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    return [(text or "").encode(errors="replace").decode().strip() or None for text in texts]


def _find(file: DataFile, table: pa.Table, column: Column | None) -> pa.ChunkedArray | None:
    """The column of exactly that name, or else the one that differs in case or outer spaces."""
    if column is None:
        return None
    names = list(enumerate(table.column_names))
    matches = [i for i, name in names if name == column.name]
    matches = matches or [i for i, name in names if column_key(name) == column_key(column.name)]
    if len(matches) > 1:
        raise InputError(
            f"{file.location} has more than one column {column.name!r}. Rename all but one."
        )
    return table.column(matches[0]) if matches else None


def _trimmed(values: pa.ChunkedArray) -> pa.ChunkedArray:
    values = pc.utf8_trim_whitespace(values)
    return pc.if_else(pc.equal(values, ""), None, values)
