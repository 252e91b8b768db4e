"""The user's own columns, which `predict --keep` writes back with their types."""

import datetime
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Self

import pyarrow as pa
from pyarrow import compute as pc

from star_dist.corpus.columns import free_name
from star_dist.corpus.excel import CELL, as_cell, packed_cell
from star_dist.corpus.workbook_formats import NO_DETAILS, Details
from star_dist.errors import InputError

KEPT = "\0"  # The reader's tables put this before the name of each kept column.
UNNAMED = "unnamed column"
CELLS = "\1"  # Beside a column that is kept from a workbook, this marks its cells as `CELL`.
# A workbook shows a value of these types exactly as the pattern spells it, unlike 1.10 or 007.
SPELLINGS = {
    r"^(0|-?[1-9]\d{0,10})$": pa.int64(),
    r"^(0|-?[1-9]\d{0,5}|-?(0|[1-9]\d{0,5})\.\d{0,3}[1-9])$": pa.float64(),
    r"^(19|20)\d\d-\d\d-\d\d$": pa.date32(),
    r"^(19|20)\d\d-\d\d-\d\d \d\d:\d\d:\d\d$": pa.timestamp("us"),
}


class TypedCell(str):
    """A workbook's cell as text, with its value for a table and its `Cell` for a workbook."""

    value: object
    original: tuple[object, Details]

    @classmethod
    def of(
        cls, text: str, value: object, details: Details = NO_DETAILS, is_code: bool = False
    ) -> Self:
        cell = cls(text)
        value = details.text or None if value == "" else value
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
        cell.value = text if is_code else int(text) if is_whole else value
        cell.original = value, details
        return cell


def kept_places(names: Sequence[str], keeps: Callable[[str], bool]) -> dict[str, int]:
    """Return the place of each kept column, under a name that no other has."""
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        if keeps(name):
            places[free_name(KEPT + (name if name.strip() else UNNAMED), places)] = place
    return places


def cells_array(cells: Sequence[str]) -> pa.Array:
    """Return a column of a sheet, in which an empty cell is null."""
    if not any(isinstance(cell, TypedCell) for cell in cells):
        return pa.array([cell or None for cell in cells], pa.string())
    values = [cell.value if isinstance(cell, TypedCell) else cell or None for cell in cells]
    if datetime.datetime in set(map(type, values)):  # At midnight, a time is read as a date.
        midnight = datetime.time()
        values = [
            datetime.datetime.combine(own, midnight) if type(own) is datetime.date else own
            for own in values
        ]
    texts = (cell or as_cell(value) for cell, value in zip(cells, values, strict=True))
    return values_array(values, texts)


def values_array(values: Sequence[Any], texts: Iterable[str | None] | None = None) -> pa.Array:
    """Return `values` in their common type, or else as their `texts`."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 or kinds == {int, float}:
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            if "struct<>" not in str((array := pa.array(values)).type):  # Parquet has no such type.
                return array
    texts = map(as_cell, values) if texts is None else texts
    return pa.array(
        [text and text.encode(errors="replace").decode() for text in texts], pa.string()
    )


def workbook_cells(cells: Sequence[str]) -> pa.Array:
    """Return a column of a sheet in which each cell has its own type, format and link."""
    pairs = (c.original if isinstance(c, TypedCell) else (c or None, NO_DETAILS) for c in cells)
    return pa.array([packed_cell(value, own.format, own.link) for value, own in pairs], CELL)


def type_of(values: pa.Array | pa.ChunkedArray, reads_spelling: bool) -> pa.DataType:
    """Return a column's type. A file of text has none but what its values' spelling shows."""
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if reads_spelling and values.null_count == len(values):
        return pa.null()
    for pattern, spelled in SPELLINGS.items() if reads_spelling else ():
        if pc.all(pc.match_substring_regex(values, pattern)).as_py():
            with suppress(pa.ArrowInvalid):  # There is no 31 February.
                return values.cast(spelled).type
    return pa.string() if pa.types.is_string_view(kind) else kind


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Return a type that holds the values of both."""
    if CELL in (one, other):
        return CELL
    if {one, other} == {pa.date32(), pa.timestamp("us")}:
        return pa.timestamp("us")
    schemas = [pa.schema({"": one}), pa.schema({"": other})]
    with suppress(pa.ArrowException):
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return pa.string()


def conformed(table: pa.Table, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    """Return one kept column of the reader's `table`, which may lack it, in the common type."""
    if KEPT + field.name not in table.column_names:
        return pa.nulls(len(table), field.type)
    if field.type == CELL and CELLS + KEPT + field.name in table.column_names:
        return table[CELLS + KEPT + field.name]
    values = table[KEPT + field.name]
    if field.type == CELL:
        return pa.array(map(packed_cell, values.to_pylist()), CELL)
    if values.null_count == len(values):
        return pa.nulls(len(table), field.type)
    if pa.types.is_nested(values.type) and values.type != field.type:
        listed = values.to_pylist()
        return pa.array(map(as_cell, listed) if field.type == pa.string() else listed, field.type)
    try:
        return values.cast(field.type)
    except pa.ArrowInvalid as error:
        raise InputError(f"The column {field.name!r} changes its type midway: {error}.") from None
