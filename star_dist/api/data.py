"""The one conversion of what Python callers pass to Arrow, and from there to the reader's files."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence, ValuesView
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from star_dist.corpus import limits
from star_dist.corpus.cells import TEXTS, is_list, lists_like
from star_dist.corpus.columns import column_key
from star_dist.corpus.nested import fields_of, texts_of
from star_dist.corpus.writer import write_parquet
from star_dist.errors import InputError
from star_dist.storage import Location

Data = Any
PathLike = str | os.PathLike[str]
PREFIX = ".input-"
SHOWN_AS = "the data"  # Messages say this in place of the hidden file's name.
BATCH_ROWS = 8192
KINDS = "a path, a list, or a pandas, Polars, Arrow, Hugging Face or Ray table"
NESTED = (list, tuple, np.ndarray, Mapping)
UNCONVERTIBLE = (pa.ArrowException, OverflowError, TypeError, ValueError)


def paths_of(data: Data) -> list[str] | None:
    """Return the paths that `data` names, if any. In a list a string is a text, and not a path."""
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    if isinstance(data, list | tuple) and data and all(isinstance(p, os.PathLike) for p in data):
        return [os.fspath(path) for path in data]
    return None


def converted(data: Data) -> Data:
    """Return a single column as a `pa.ChunkedArray`, and anything else as `as_files` takes it.

    A stream can be read only once, so use the result in place of `data`.
    """
    if paths_of(data) or isinstance(data, Mapping | pa.Table) or _is_dataset(data):
        return data
    if isinstance(data, pa.RecordBatch | pa.RecordBatchReader):
        return pa.table(data)
    if type(data).__name__ == "LazyFrame":
        raise InputError("Cannot read a LazyFrame. Give what its collect() returns.")
    if _library(data) in ("pandas", "polars") and hasattr(data, "columns"):
        return {name: data[name] for name in data.columns}  # Only the wanted ones need convert.
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    values = _values(data)
    if isinstance(values, list) and any(isinstance(value, Mapping) for value in values):
        return _columns_of_records(values)
    column = _column(values)
    return pa.Table.from_struct_array(column) if pa.types.is_struct(column.type) else column


def is_column(data: Data) -> bool:
    """Return whether `converted` gave a single column."""
    return isinstance(data, pa.ChunkedArray)


def is_vectors(column: pa.ChunkedArray) -> bool:
    return pa.types.is_nested(column.type)


def as_texts(column: pa.ChunkedArray) -> list[str | None]:
    """Return the values of a column as text, with None for those that are missing."""
    return [_text(value) for value in column.to_pylist()]


@contextmanager
def as_files(
    data: Data, columns: Iterable[str | None], folder: Location, name: str | None = None
) -> Iterator[list[str]]:
    """Yield paths as they are. The `columns` of anything else go into a hidden file in `folder`."""
    if paths := paths_of(data):
        yield paths
        return
    file = folder / f"{PREFIX}{name or uuid.uuid4().hex}.parquet"
    try:
        write_parquet(file, _tables(converted(data), {column_key(n) for n in columns if n}))
        yield [str(file)]
    except InputError as error:
        raise InputError(str(error).replace(str(file), SHOWN_AS)) from None
    finally:
        file.delete()


def _library(data: Data) -> str:
    """Return the library that defines the type of `data`, or one of its bases, or else ""."""
    libraries = (kind.__module__.partition(".")[0] for kind in type(data).__mro__)
    return next((name for name in libraries if name in ("pandas", "polars", "datasets", "ray")), "")


def _is_dataset(data: Data) -> bool:
    """Return whether `data` is a Ray or Hugging Face dataset, which may not fit in memory."""
    library = _library(data)
    return library == "ray" or (library == "datasets" and hasattr(data, "with_format"))


def _values(data: Data) -> pa.ChunkedArray | list[Any]:
    """Return the values of a column: in Arrow if it offers them so, or else as a list."""
    if _library(data) == "pandas":  # Its own conversion fails on numbers among texts.
        return list(data)
    if hasattr(data, "__arrow_c_stream__"):
        return pa.chunked_array(data)
    if hasattr(data, "__arrow_c_array__"):
        return pa.chunked_array([pa.array(data)])
    if hasattr(data, "__array__") and (array := np.asanyarray(data)).ndim:
        return list(array)
    is_ordered = isinstance(data, Sequence | Iterator | ValuesView) or _library(data) == "datasets"
    if is_ordered and not isinstance(data, str | bytes):
        return list(data)
    raise InputError(f"Cannot read a {type(data).__name__}. Give {KINDS}.")


def _columns_of_records(records: list[Any]) -> dict[Any, list[Any]]:
    """Return a column for each key. As in JSON, each record may spell a key its own way."""
    records = [{} if _scalar(record) is None else record for record in records]
    if not all(isinstance(record, Mapping) for record in records):
        raise InputError("The list mixes dicts with other values. Give a dict for every row.")
    columns: dict[Any, list[Any]] = {}
    spellings: dict[str, Any] = {}
    for key in dict.fromkeys(key for record in records for key in record):
        first = spellings.setdefault(column_key(str(key)), key)
        if first is key or any(first in record and key in record for record in records):
            columns[key] = [record.get(key) for record in records]
        else:
            pairs = zip(records, columns[first], strict=True)
            columns[first] = [record.get(key, held) for record, held in pairs]
    return columns


def _column(values: pa.ChunkedArray | list[Any], name: str | None = None) -> pa.ChunkedArray:
    """Return `values` in one of Arrow's plain types. Values of mixed types become text.

    If they are a table's column `name`, they may hold whatever a JSON file's key does.
    """
    if not isinstance(values, list):
        return pa.chunked_array(map(_plain, values.chunks or [values.combine_chunks()]))
    values = [_scalar(value) for value in values]
    with suppress(*UNCONVERTIBLE):
        return _without_objects(values)
    if not any(isinstance(value, NESTED) for value in values):
        return pa.chunked_array([pa.array([_text(value) for value in values], pa.large_string())])
    values = [_builtin(value) for value in values]  # Arrow does not join arrays of different types.
    with suppress(*UNCONVERTIBLE):
        return _without_objects(values)
    if name is None:
        raise InputError(
            "The column mixes lists with other values, or holds messages. Give a text or a vector "
            "for each row, or give a table."
        )
    return pa.chunked_array([pa.array([texts_of(own, name, SHOWN_AS) for own in values], TEXTS)])


def _without_objects(values: list[Any]) -> pa.ChunkedArray:
    """Convert plain values or lists of them. Arrow would force one type on every object."""
    column = pa.table({"values": values})["values"]
    kind = column.type
    while is_list(kind):
        kind = kind.value_type
    if pa.types.is_struct(kind):
        raise TypeError(kind)
    return column


def _plain(values: pa.Array) -> pa.Array:
    """Decode categories and views, which Polars gives and few of Arrow's functions take."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _plain(values.dictionary).take(values.indices)
    if pa.types.is_struct(kind) and kind.num_fields:
        names, fields = [field.name for field in kind], list(map(_plain, values.flatten()))
        return pa.StructArray.from_arrays(fields, names, mask=values.is_null())
    if is_list(kind) and not pa.types.is_primitive(kind.value_type):
        return lists_like(values, _plain(values.flatten()))
    return values.cast(pa.large_string()) if pa.types.is_string_view(kind) else values


def _builtin(value: Any, depth: int = 0) -> Any:
    """Return `value` in lists and dicts, with None for every missing value inside it."""
    if depth > limits.NESTING:
        raise limits.too_deep(SHOWN_AS)
    if isinstance(value := _scalar(value), np.ndarray | np.generic):
        value = _scalar(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _builtin(own, depth + 1) for key, own in value.items()}
    return [_builtin(own, depth + 1) for own in value] if isinstance(value, NESTED) else value


def _scalar(value: Any) -> Any:
    """Return `value` as Arrow takes it, or None for every kind of missing value."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    if value is np.ma.masked:
        return None
    if isinstance(value, NESTED):
        return value
    if not isinstance(value, np.generic) and hasattr(value, "__array__"):  # Such as a tensor
        return np.asarray(value)
    try:
        return None if value != value else value  # NaN and NaT differ from themselves.
    except TypeError:  # pandas' NA is neither equal nor unequal.
        return None


def _text(value: Any) -> str | None:
    """Return `value` as text. 2.0 is 2, since pandas makes floats of integers with gaps."""
    if (value := _scalar(value)) is None:
        return None
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).encode(errors="replace").decode()  # A string can hold half an emoji.


def _tables(data: Data, wanted: set[str]) -> Iterator[pa.Table]:
    """Yield the `wanted` columns. The others stay as empty ones, for an error to list."""
    is_empty = True
    for part in _parts(data):
        columns = list(_wanted_columns(part, wanted))
        kept = [(name, column) for name, column in columns if column is not None]
        sizes = {len(column) for _, column in kept} or {0}
        if len(sizes) > 1:
            counts = ", ".join(f"{name} has {len(column):,}" for name, column in kept)
            raise InputError(f"Every column needs a value for each row, but {counts}.")
        arrays = [pa.nulls(max(sizes)) if column is None else column for _, column in columns]
        metadata = part.schema.metadata if isinstance(part, pa.Table) else None
        yield pa.table(arrays, [name for name, _ in columns]).replace_schema_metadata(metadata)
        is_empty = False
    if is_empty:
        raise InputError("The corpus is empty: it has no rows.")


def _wanted_columns(part: Any, wanted: set[str]) -> Iterator[tuple[str, pa.ChunkedArray | None]]:
    """Yield each column's name, and its values if they or their fields are `wanted`.

    The fields of Python's dicts become columns with dotted names, so the others need not convert.
    """
    names = set(map(str, part.column_names if isinstance(part, pa.Table) else part))
    for name, given in _named_columns(part):
        is_wanted = column_key(name) in wanted
        if not (is_wanted or any(key.startswith(f"{column_key(name)}.") for key in wanted)):
            yield name, None
            continue
        if isinstance(given, str | Mapping) or hasattr(given, "columns"):
            raise InputError(f"{name} must be one column, with a value for each row.")
        values = _values(given)
        if is_wanted or not isinstance(values, list):
            yield name, _column(values, name)
            continue
        yield name, pa.chunked_array([pa.nulls(len(values))])
        fields = _columns_of_records([fields_of(_builtin(value)) for value in values])
        dotted = {f"{name}.{key}": own for key, own in fields.items()}
        yield from _wanted_columns({n: own for n, own in dotted.items() if n not in names}, wanted)


def _named_columns(part: Any) -> Iterator[tuple[str, Any]]:
    """Yield the columns in order. In Arrow and pandas, several may share a name."""
    if isinstance(part, pa.Table):
        yield from zip(part.column_names, part.columns, strict=True)
        return
    for name, values in part.items():
        is_repeated = _library(values) == "pandas" and set(getattr(values, "columns", ())) == {name}
        for _, own in values.items() if is_repeated else [(name, values)]:
            yield str(name), own


def _parts(data: Data) -> Iterator[Any]:
    """Yield Arrow tables, or mappings of columns."""
    if is_column(data):
        raise InputError("A single column is not enough here. Give a table or a file.")
    if _library(data) == "ray":
        with patch.object(data.context.execution_options, "preserve_order", True):
            yield from data.iter_batches(batch_size=BATCH_ROWS, batch_format="pyarrow")
    elif _library(data) == "datasets":
        if isinstance(data, Mapping):
            raise InputError(f"Give one of the dataset's splits: {', '.join(map(str, data))}.")
        yield from data.with_format("arrow").iter(BATCH_ROWS)
    else:
        yield data
