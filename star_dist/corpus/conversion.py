"""From a batch of a file's own columns to the reader's text, label, id and vector."""

from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
from pyarrow import compute as pc

from star_dist.corpus import cells
from star_dist.corpus.cells import SPACE, TEXT
from star_dist.corpus.columns import column_key
from star_dist.corpus.formats import MAX_TEXT_CHARACTERS
from star_dist.corpus.streams import DataFile
from star_dist.corpus.vectors import unit_vectors
from star_dist.errors import InputError


class Column(NamedTuple):
    name: str
    fix: str  # What to tell a user whose file lacks it
    is_required: bool = True
    is_aside: bool = False  # Whether the rows are the same without it, so that a file may lack it


@dataclass(frozen=True)
class FileBatch:
    """Some rows of a file, in the columns that the file has."""

    file: DataFile
    table: pa.Table
    asked: list[Column]
    first: int = 0  # How many rows of the file come before these

    def find(self, column: Column | None) -> list[pa.Array]:
        """Return the columns of exactly that name, or else those that differ in case or spaces.

        The records of a JSON file may each spell a key their own way, so it gives both kinds.
        """
        if column is None:
            return []
        names, key = list(enumerate(self.table.column_names)), column_key(column.name)
        exact = [i for i, name in names if name == column.name]
        alike = [i for i, name in names if name != column.name and column_key(name) == key]
        if exact and self._merges_keys:
            taken = {other.name for other in self.asked}
            exact += [i for i in alike if names[i][1] not in taken]
        found = (self.table.column(i) for i in exact or alike)
        # The formats give one chunk, except that an empty column may have none.
        return [own.chunk(0) if len(own) else pa.nulls(0, own.type) for own in found]

    def texts(self, columns: list[Column]) -> pa.Array:
        """Return each row's trimmed text, which joins the columns and any repeats of them."""
        parts = []
        for column in columns:
            found = [cells.trimmed(own) for own in self._as_text(column, joins_lists=True)]
            parts.append(cells.first_filled(found) if self._merges_keys else cells.joined(found))
        text = parts[0] if parts else pa.nulls(len(self.table), TEXT)
        if len(parts) > 1:
            filled = [part.fill_null("") for part in parts]
            text = cells.trimmed(pc.binary_join_element_wise(*filled, SPACE))
        if (pc.max(pc.binary_length(text)).as_py() or 0) > MAX_TEXT_CHARACTERS:
            is_long = pc.greater(pc.utf8_length(text), MAX_TEXT_CHARACTERS)
            if (row := pc.index(is_long, True).as_py()) >= 0:
                raise InputError(
                    f"{self.file}, row {self.first + row + 1}: the text is over the limit of "
                    f"{MAX_TEXT_CHARACTERS:,} characters. Shorten it or remove the row."
                )
        return text

    def labels(self, column: Column | None) -> pa.Array:
        """Return each row's label as it was typed. Of several, the first counts."""
        return cells.first_filled(self._as_text(column, joins_lists=False))

    def ids(self, column: Column | None, kind: pa.DataType) -> pa.Array:
        found = self._single(column)
        if column is None or not found:
            return pa.nulls(len(self.table), kind)
        if kind != TEXT:
            return found[0].cast(kind)
        return cells.first_filled([self._plain(column, own) for own in found])

    def vectors(self, column: Column, dimension: int | None) -> pa.Array:
        found = self._single(column) or [pa.nulls(len(self.table), TEXT)]
        values = pc.coalesce(*found) if len(found) > 1 else found[0]
        where = f"The column {column.name!r} of {self.file}"
        return unit_vectors(pa.chunked_array([values]), dimension, where, self.first)

    @property
    def _merges_keys(self) -> bool:
        return self.file.format == "jsonl"

    def _single(self, column: Column | None) -> list[pa.Array]:
        """Find a column whose repeats could be neither joined nor passed over."""
        found = self.find(column)
        if column and len(found) > 1 and not self._merges_keys:
            raise InputError(
                f"{self.file} has more than one column {column.name!r}. Rename all but one."
            )
        return found

    def _as_text(self, column: Column | None, joins_lists: bool) -> list[pa.Array]:
        """Return each column of that name as text. A list is joined, or gives its first text."""
        if column is None or not (found := self.find(column)):
            return [pa.nulls(len(self.table), TEXT)]
        texts = []
        for values in found:
            if not (cells.is_list(values.type) or pa.types.is_struct(values.type)):
                texts.append(self._plain(column, values))
                continue
            lists = cells.as_lists(values, column.name, str(self.file))
            texts.append(
                pc.binary_join(lists if joins_lists else pc.list_slice(lists, 0, 1), SPACE)
            )
        return texts

    def _plain(self, column: Column, values: pa.Array) -> pa.Array:
        try:
            return cells.as_text(values)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            cause = "bytes that are not UTF-8" if "UTF" in str(error) else str(values.type)[:200]
            raise InputError(
                f"The column {column.name!r} of {self.file} holds {cause}, which cannot be read "
                f"as text. {column.fix}"
            ) from None
