"""The one conversion of what Python callers pass to Arrow, and from there to the reader's files."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence, ValuesView
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from star_dist.corpus.columns import column_key
from star_dist.corpus.writer import write_parquet
from star_dist.errors import InputError
from star_dist.storage import Location

Data = Any
PathLike = str | os.PathLike[str]
PREFIX = ".input-"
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
def as_files(data: Data, columns: Iterable[str | None], folder: Location) -> Iterator[list[str]]:
    """Yield paths as they are. The `columns` of anything else go into a hidden file in `folder`."""
    if paths := paths_of(data):
        yield paths
        return
    file = folder / f"{PREFIX}{uuid.uuid4().hex}.parquet"
    try:
        write_parquet(file, _tables(converted(data), {column_key(n) for n in columns if n}))
        yield [str(file)]
    except InputError as error:
        raise InputError(str(error).replace(str(file), "the data")) from None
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
    records = [{} if _scalar(record) is None else record for record in records]
    if not all(isinstance(record, Mapping) for record in records):
        raise InputError("The list mixes dicts with other values. Give a dict for every row.")
    keys = dict.fromkeys(key for record in records for key in record)
    return {key: [record.get(key) for record in records] for key in keys}


def _column(values: pa.ChunkedArray | list[Any]) -> pa.ChunkedArray:
    """Return `values` in one of Arrow's plain types. Values of mixed types become text."""
    if not isinstance(values, list):
        return _plain(values)
    values = [_scalar(value) for value in values]
    with suppress(*UNCONVERTIBLE):
        return pa.table({"values": values})["values"]
    if not any(isinstance(value, NESTED) for value in values):
        return pa.chunked_array([pa.array([_text(value) for value in values], pa.large_string())])
    with suppress(*UNCONVERTIBLE):  # Arrow does not join arrays of different types.
        lists = [value.tolist() if isinstance(value, np.ndarray) else value for value in values]
        return pa.table({"values": lists})["values"]
    raise InputError("A column mixes lists with other values. Give one kind of value in each.")


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decode categories and views, which Polars gives and few of Arrow's functions take."""
    if pa.types.is_dictionary(column.type):
        chunks = column.chunks or [column.combine_chunks()]
        return pa.chunked_array([_plain(chunk.dictionary).take(chunk.indices) for chunk in chunks])
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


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
        is_table = isinstance(part, pa.Table)
        names = part.column_names if is_table else list(part)
        kept = {name: _named_column(part, name) for name in names if _is_wanted(name, wanted)}
        sizes = {len(column) for column in kept.values()} or {0}
        if len(sizes) > 1:
            counts = ", ".join(f"{name} has {len(column):,}" for name, column in kept.items())
            raise InputError(f"Every column needs a value for each row, but {counts}.")
        table = pa.table({str(name): kept.get(name, pa.nulls(max(sizes))) for name in names})
        yield table.replace_schema_metadata(part.schema.metadata if is_table else None)
        is_empty = False
    if is_empty:
        raise InputError("The corpus is empty: it has no rows.")


def _is_wanted(name: object, wanted: set[str]) -> bool:
    """Return whether the column is wanted itself, or for a field such as `name.field`."""
    return any(f"{key}.".startswith(f"{column_key(str(name))}.") for key in wanted)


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


def _named_column(part: Any, name: Any) -> pa.ChunkedArray:
    with suppress(KeyError):  # Arrow has several columns of that name.
        values = part[name]
        if not (isinstance(values, str | Mapping) or hasattr(values, "columns")):
            return _column(_values(values))
    raise InputError(f"{name} must be one column, with a value for each row.")
