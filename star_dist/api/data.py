"""Rows that are in memory → a file, so that the one reader serves them too."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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
KINDS = "a path, a list, or a pandas, Arrow, Hugging Face or Ray table"


def paths_of(data: Data) -> list[str] | None:
    """A string is a path. In a list it is a text, and only a `Path` is a path."""
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    if isinstance(data, list | tuple) and data and all(isinstance(p, os.PathLike) for p in data):
        return [os.fspath(path) for path in data]
    return None


def values_of(data: Data) -> list[Any] | None:
    """Of a single column, with None for what is missing. None if `data` is anything else."""
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return data.to_pylist()
    if _library(data) == "pandas" and data.ndim == 1:
        return data.astype(object).where(data.notna(), None).tolist()
    if isinstance(data, np.ndarray):
        data = data.tolist() if data.ndim == 1 else list(data)
    if isinstance(data, str) or not isinstance(data, Sequence) or paths_of(data):
        return None
    values = [None if isinstance(v, float) and np.isnan(v) else v for v in data]
    return None if values and isinstance(values[0], Mapping) else values


def is_vectors(values: Sequence[Any]) -> bool:
    return any(isinstance(value, list | tuple | np.ndarray) for value in values)


@contextmanager
def as_files(data: Data, columns: Iterable[str | None], folder: Location) -> Iterator[list[str]]:
    """Paths as they are. The `columns` of anything else go into a hidden file in `folder`."""
    if paths := paths_of(data):
        yield paths
        return
    file = folder / f"{PREFIX}{uuid.uuid4().hex}.parquet"
    try:
        write_parquet(file, _tables(data, {column_key(name) for name in columns if name}))
        yield [str(file)]
    except InputError as error:
        raise InputError(str(error).replace(str(file), "the data")) from None
    finally:
        file.delete()


def _library(data: Data) -> str:
    return type(data).__module__.partition(".")[0]


def _tables(data: Data, wanted: set[str]) -> Iterator[pa.Table]:
    """Other columns stay as empty ones, for an error to list."""
    is_empty = True
    for part in _parts(data):
        names = part.column_names if isinstance(part, pa.Table) else list(part)
        kept = {
            name: _column(name, part[name]) for name in names if column_key(str(name)) in wanted
        }
        sizes = {len(column) for column in kept.values()} or {0}
        if len(sizes) > 1:
            counts = ", ".join(f"{name} has {len(column):,}" for name, column in kept.items())
            raise InputError(f"Every column needs a value for each row, but {counts}.")
        table = pa.table({str(name): kept.get(name, pa.nulls(max(sizes))) for name in names})
        yield table.replace_schema_metadata(
            part.schema.metadata if isinstance(part, pa.Table) else None
        )
        is_empty = False
    if is_empty:
        raise InputError("The corpus is empty: it has no rows.")


def _parts(data: Data) -> Iterator[Any]:
    """Tables, or mappings of columns."""
    if _library(data) == "ray":
        with patch.object(data.context.execution_options, "preserve_order", True):
            yield from data.iter_batches(batch_size=BATCH_ROWS, batch_format="pyarrow")
    elif _library(data) == "datasets":
        if isinstance(data, Mapping):
            raise InputError(f"Give one of the dataset's splits: {', '.join(map(str, data))}.")
        yield from data.with_format("arrow").iter(BATCH_ROWS)
    elif isinstance(data, Mapping) or _library(data) == "pandas":
        yield data
    elif isinstance(data, Sequence):  # Of records
        keys = dict.fromkeys(key for record in data for key in record)
        yield {key: [record.get(key) for record in data] for key in keys}
    elif hasattr(data, "__arrow_c_stream__"):
        yield pa.table(data)
    else:
        raise InputError(f"Cannot read a {type(data).__name__}. Give {KINDS}.")


def _column(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if (listed := values_of(values)) is None:
        raise InputError(f"{name} must be one column, with a value for each row.")
    try:
        return pa.array(listed)
    except (pa.ArrowException, UnicodeEncodeError):  # Such as numbers among texts.
        texts = (None if v is None else str(v).encode(errors="replace").decode() for v in listed)
        return pa.array(list(texts), pa.large_string())
