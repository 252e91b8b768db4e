"""A reader for each file format. Values in text formats stay as they were typed."""

import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow import parquet as pq

from star_dist.corpus import sheets
from star_dist.corpus.columns import ColumnRequest, column_key
from star_dist.corpus.files import DataFile, Format
from star_dist.errors import InputError

BATCH_ROWS = 16_384
MAX_TEXT_CHARACTERS = 1_000_000

Batch = tuple[list[str], pa.Table]
"""Every column name met so far, and the wanted columns of the next rows."""


def read_file(file: DataFile, wanted: ColumnRequest) -> Iterator[Batch]:
    """The file's rows in order. A file with a header and no rows gives one empty batch."""
    try:
        yield from _READERS[file.format](file, wanted)
    except UnicodeError:
        raise InputError(
            f"{file.location} is not valid {file.encoding} text. Save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {file.location} as {file.format}: {error}") from None


def _read_parquet(file: DataFile, wanted: ColumnRequest) -> Iterator[Batch]:
    with file.location.filesystem.open_input_file(file.location.path) as source:
        reader = pq.ParquetFile(source)
        columns = [name for name in reader.schema_arrow.names if wanted(name)]
        yield from _typed(
            reader.schema_arrow, reader.iter_batches(BATCH_ROWS, None, columns), wanted
        )


def _read_arrow(file: DataFile, wanted: ColumnRequest) -> Iterator[Batch]:
    with file.location.filesystem.open_input_file(file.location.path) as source:
        # The suffix .arrow is used for both of Arrow's layouts.
        if source.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            source.seek(0)
            batches = reader = pa.ipc.open_stream(source)
        yield from _typed(reader.schema, batches, wanted)


def _typed(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], wanted: ColumnRequest
) -> Iterator[Batch]:
    empty = pa.RecordBatch.from_pylist([], schema)
    for batch in itertools.chain([empty], batches):
        table = pa.table(batch.select([i for i, n in enumerate(batch.schema.names) if wanted(n)]))
        table = table.replace_schema_metadata(schema.metadata)
        for first in range(0, max(len(batch), 1), BATCH_ROWS):
            yield schema.names, table.slice(first, BATCH_ROWS)


def _read_sheets(
    tables: Callable[[DataFile, ColumnRequest], Iterator[sheets.Table]],
    file: DataFile,
    wanted: ColumnRequest,
) -> Iterator[Batch]:
    for rows in tables(file, wanted):
        header = next(rows)
        kept = [i for i, name in enumerate(header) if wanted(name)]
        for chunk in _chunks(rows):
            columns = [pa.array([row[i] for row in chunk], pa.large_string()) for i in kept]
            yield header, pa.table(columns, names=[header[i] for i in kept])


def _read_json_lines(file: DataFile, wanted: ColumnRequest) -> Iterator[Batch]:
    names: dict[str, None] = {}
    with file.open_text() as text:
        lines = ((number, line) for number, line in enumerate(text, start=1) if line.strip())
        for chunk in _chunks(lines):
            if not chunk:
                return
            records = [(number, _parse_record(file, number, line)) for number, line in chunk]
            names.update((key, None) for _, record in records for key in record)
            for name in (name for name in names if column_key(name) == wanted.vector):
                for _, record in records:
                    if isinstance(record.get(name), list):  # Make it the text that CSV would hold.
                        record[name] = ",".join(str(x or "nan") for x in record[name])
            columns = {
                name: pa.array(
                    [_json_text(file, n, name, r) for n, r in records], pa.large_string()
                )
                for name in names
                if wanted(name)
            }
            yield list(names), pa.table(columns or {"": pa.nulls(len(records))})


_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)


def _parse_record(file: DataFile, number: int, line: str) -> dict[str, Any]:
    with suppress(json.JSONDecodeError):
        if isinstance(record := _DECODER.decode(line), dict):
            return record
    raise InputError(
        f"{file.location}, line {number}: not a JSON object. JSON Lines has one whole object on "
        "each line, with no array around them."
    )


def _json_text(file: DataFile, number: int, name: str, record: dict[str, Any]) -> str | None:
    value = record.get(name)
    if isinstance(value, dict | list):
        raise InputError(f"{file.location}, line {number}: {name!r} must be text or a number.")
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can hold half an emoji; UTF-8 cannot.
    return None if value is None else json.dumps(value)


def _chunks(items: Iterator[Any]) -> Iterator[list[Any]]:
    """Lists of at most BATCH_ROWS items. The first comes even if it is empty."""
    yield list(itertools.islice(items, BATCH_ROWS))
    while chunk := list(itertools.islice(items, BATCH_ROWS)):
        yield chunk


_READERS: dict[Format, Callable[[DataFile, ColumnRequest], Iterator[Batch]]] = {
    "parquet": _read_parquet,
    "arrow": _read_arrow,
    "csv": functools.partial(_read_sheets, sheets.delimited_tables),
    "tsv": functools.partial(_read_sheets, sheets.delimited_tables),
    "xlsx": functools.partial(_read_sheets, sheets.excel_tables),
    "txt": functools.partial(_read_sheets, sheets.text_tables),
    "jsonl": _read_json_lines,
}
