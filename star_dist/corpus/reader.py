"""The one reader behind every command: files → tables of text, label, id and perhaps vector."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import pyarrow as pa
from pyarrow import compute as pc

from star_dist.corpus.files import DataFile, find_files
from star_dist.corpus.formats import MAX_TEXT_CHARACTERS, Wanted, column_key, read_file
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

    @classmethod
    def open(
        cls,
        paths: Sequence[str],
        text: Sequence[str],
        label: Column | None = None,
        id: str | None = None,
        embedding: Embedding | None = None,
    ) -> Self:
        """Fix the list of files, and check that each has the columns."""
        # Beside vectors, texts serve only as examples, so the default column may be missing.
        needs_text = embedding is None or list(text) != ["text"]
        text_fix = "Name the text column with --text, repeated to join several."
        corpus = cls(
            *find_files(paths),
            text=[Column(name, text_fix, needs_text) for name in text],
            label=label,
            id=None if id is None else Column(id, "Name the id column with --id."),
            vector=embedding
            and Column(embedding.name, "Name the vectors' column with --embedding."),
            dimension=embedding and embedding.dimension,
        )
        with ThreadPoolExecutor() as pool:
            id_types = set(pool.map(corpus._check, corpus.files)) - {None}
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
        return replace(self, files=[self.files[number]], ignored=[])

    def batches(self) -> Iterator[pa.Table]:
        """Every row in input order. `text` and `label` are trimmed, and null if empty.

        Where vectors are read, `text` is null exactly if `vector` is, and may be empty.
        """
        for file in self.files:
            first = 0
            for _, table in self._tables(file):
                if len(table):
                    yield self._convert(file, table, first)
                    first += len(table)

    @property
    def _columns(self) -> list[Column]:
        return [column for column in (*self.text, self.label, self.id, self.vector) if column]

    def _tables(self, file: DataFile) -> Iterator[tuple[list[str], pa.Table]]:
        keys = {column_key(column.name) for column in self._columns}
        wanted = Wanted(keys, column_key(self.vector.name) if self.vector else None)
        for names, table in read_file(file, wanted):
            partitions = {key: value for key, value in file.partitions.items() if key not in names}
            for key, value in partitions.items():
                table = table.append_column(key, pa.repeat(pa.scalar(value, TEXT), len(table)))
            yield [*names, *partitions], table

    def _check(self, file: DataFile) -> pa.DataType | None:
        """Read until every column has appeared, and return the id's type.

        Only JSON Lines, where a record may leave keys out, can take more than the first batch.
        """
        names: list[str] = []
        missing: list[Column] = []
        for names, table in self._tables(file):  # noqa: B007 (the error below lists the names)
            missing = [c for c in self._columns if c.is_required and _find(file, table, c) is None]
            if not missing:
                ids = _find(file, table, self.id)
                return None if ids is None else ids.type
        if missing:
            raise InputError(
                f"{file.location} has no column {missing[0].name!r}. Its columns are "
                f"{', '.join(map(repr, names))}. {missing[0].fix}"
            )
        return None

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
        label, ids = _trimmed(values(self.label)), values(self.id, self.id_type)
        if self.vector is None:
            return pa.table({"text": text, "label": label, "id": ids})
        found = _find(file, table, self.vector)
        where = f"The column {self.vector.name!r} of {file.location}"
        vectors = unit_vectors(
            values(None) if found is None else found, self.dimension, where, first
        )
        text = pc.if_else(vectors.is_valid(), text.fill_null(""), None)
        return pa.table({"text": text, "label": label, "id": ids, "vector": vectors})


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
