"""The rows of Parquet and Arrow files, whose columns keep their types."""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import parquet as pq

from star_dist.corpus import limits
from star_dist.corpus.cells import is_list, lists_like
from star_dist.corpus.columns import Batch, ColumnRequest
from star_dist.corpus.kept import kept_places
from star_dist.corpus.streams import DataFile, open_binary

READ_BYTES = 2**21
NUMBER_BYTES = 8
BEST_COMPRESSION = 2**16  # No codec shrinks data by more than this factor.
INDEX_BYTES = 4  # The most that Parquet spends on a row's place in a dictionary
TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
VIEW_TYPES = (pa.string_view(), pa.binary_view())


@contextmanager
def _opened(file: DataFile) -> Iterator[pa.NativeFile]:
    """Open the file, and tell a damaged length in it from a real lack of memory."""
    with open_binary(file) as source:
        most = max(BEST_COMPRESSION * source.size(), 2**31)
        try:
            yield source
        except pa.ArrowMemoryError as error:
            asked = re.search(r"size (\d+)", str(error))
            if "overflow" in str(error) or (asked and int(asked[1]) > most):
                raise pa.ArrowInvalid("it states a length that it cannot hold") from None
            raise


def read_parquet(file: DataFile, wanted: ColumnRequest) -> Iterator[Batch]:
    with _opened(file) as source:
        opened = pq.ParquetFile(source)
        schema, metadata = opened.schema_arrow, opened.metadata
        columns = [name for name in schema.names if _is_needed(name, wanted)]
        rows, repetitive = _plan(metadata, schema, columns)
        reader = pq.ParquetFile(
            source,
            metadata=metadata,
            read_dictionary=repetitive,
            buffer_size=READ_BYTES,
            pre_buffer=False,
        )
        batches = reader.iter_batches(rows, None, columns)
        yield from _batches(schema, _live(batches, file) if file.deleted else batches, wanted)


def _live(batches: Iterable[pa.RecordBatch], file: DataFile) -> Iterator[pa.RecordBatch]:
    first, deleted = 0, np.array(file.deleted)
    for batch in batches:
        yield batch.filter(np.isin(first + np.arange(len(batch)), deleted, invert=True))
        first += len(batch)


def _plan(
    metadata: pq.FileMetaData, schema: pa.Schema, columns: list[str]
) -> tuple[int, list[str]]:
    """Return how many rows to read at once, and which columns to leave as dictionaries.

    Parquet stores a repeated text once, so the size of such a column says nothing of its batches.
    """
    groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
    texts = {field.name for field in schema if field.type in (*TEXT_TYPES, *VIEW_TYPES)}
    row_bytes, repetitive = 0.0, []
    for place in range(metadata.num_columns):
        path = metadata.schema.column(place).path
        if not any(path == name or path.startswith(f"{name}.") for name in columns):
            continue
        parts = [(group.column(place), group.num_rows) for group in groups if group.num_rows > 0]
        row_bytes += max((part.total_uncompressed_size / rows for part, rows in parts), default=0)
        total = sum(part.total_compressed_size for part, _ in parts)
        dictionaries = sum(
            part.data_page_offset - part.dictionary_page_offset
            for part, _ in parts
            if part.has_dictionary_page
        )
        is_indexed = total - dictionaries <= max(dictionaries, INDEX_BYTES * metadata.num_rows)
        if path in texts and dictionaries and is_indexed:
            repetitive.append(path)
    return max(1, min(limits.BATCH_ROWS, int(limits.BATCH_BYTES / max(row_bytes, 1)))), repetitive


def read_arrow(file: DataFile, wanted: ColumnRequest) -> Iterator[Batch]:
    with _opened(file) as source:
        # The suffix .arrow is used for both of Arrow's layouts.
        is_file_layout = source.read_at(6, 0) == b"ARROW1"
        source.seek(0)
        if is_file_layout:
            reader = pa.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(source)
        yield from _batches(reader.schema, batches, wanted, is_trusted=False)


def _is_needed(name: str, wanted: ColumnRequest) -> bool:
    return wanted(name) or wanted.is_parent(name) or wanted.keeps(name)


def _batches(
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    wanted: ColumnRequest,
    is_trusted: bool = True,
) -> Iterator[Batch]:
    """Yield an empty batch, which shows the columns, and then the rows."""
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
    for batch in itertools.chain([empty], batches):
        batch = batch.select([i for i, n in enumerate(batch.schema.names) if _is_needed(n, wanted)])
        if not is_trusted:  # Arrow follows a damaged offset out of its buffer.
            batch.validate(full=True)
        names, table = list(schema.names), pa.table(batch)
        for name, values in zip(batch.schema.names, batch.columns, strict=True):
            for path, field in _fields(name, values, wanted):
                if path not in schema.names:
                    names.append(path)
                    table = table.append_column(path, field) if wanted(path) else table
        own = kept_places(table.column_names, lambda n: wanted.keeps(n, n not in schema.names))
        kept = {name: table.column(place) for name, place in own.items()}
        table = table.select([i for i, name in enumerate(table.column_names) if wanted(name)])
        for name, values in kept.items():
            table = table.append_column(name, values)
        for part in _slices(table.replace_schema_metadata(schema.metadata)):
            yield names, part


def _fields(name: str, values: pa.Array, wanted: ColumnRequest) -> Iterator[tuple[str, pa.Array]]:
    """Yield the fields on the way to the wanted ones, by their dotted names."""
    if not wanted.is_parent(name):
        return
    for key, field in _children(values).items():
        yield f"{name}.{key}", field
        yield from _fields(f"{name}.{key}", field, wanted)


def _children(values: pa.Array) -> dict[str, pa.Array]:
    """Return the fields of structs. Those of structs in lists come in lists."""
    if is_list(values.type):
        return {key: lists_like(values, own) for key, own in _children(values.flatten()).items()}
    if pa.types.is_struct(values.type):
        return dict(zip(values.type.names, values.flatten(), strict=True))
    return {}


def _slices(table: pa.Table) -> Iterator[pa.Table]:
    """Cut the rows into batches that stay within the limits once their texts are spelled out."""
    if not len(table):
        yield table
    for start in range(0, len(table), limits.BATCH_ROWS):
        rows = table.slice(start, limits.BATCH_ROWS)
        sizes = sum((_sizes(column.chunk(0)) for column in rows.columns), np.zeros(len(rows), int))
        cuts = []
        if sizes.sum() > limits.BATCH_BYTES:
            cuts = (np.flatnonzero(np.diff(np.cumsum(sizes) // limits.BATCH_BYTES)) + 1).tolist()
        for first, last in itertools.pairwise([0, *cuts, len(rows)]):
            yield rows.slice(first, last - first)


def _sizes(values: pa.Array) -> np.ndarray:
    """Return the bytes of each value. Every list counts as one of average size."""
    if values.null_count == len(values):
        return np.zeros(len(values), int)
    if pa.types.is_dictionary(values.type):
        return _sizes(values.dictionary)[values.indices.fill_null(0).to_numpy()]
    if values.type in TEXT_TYPES:
        return pc.binary_length(values).fill_null(0).to_numpy()
    if values.type in VIEW_TYPES:  # A view is four 32-bit numbers, of which the first is a length.
        views = np.frombuffer(values.buffers()[1], np.int32, 4 * (values.offset + len(values)))
        return views[4 * values.offset :: 4].clip(0)
    if is_list(values.type):
        return np.full(len(values), _sizes(values.flatten()).sum() // len(values))
    if pa.types.is_struct(values.type):
        return sum(map(_sizes, values.flatten()), np.zeros(len(values), int))
    return np.full(len(values), NUMBER_BYTES)
