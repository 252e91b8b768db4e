"""Writing tables to one file, in the format that its suffix names."""

import csv
import io
import itertools
import json
import posixpath
import re
from collections.abc import Callable, Iterable

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import parquet as pq

from star_dist.corpus.excel import as_cell, workbook
from star_dist.corpus.files import FORMATS
from star_dist.errors import InputError
from star_dist.storage import Location

FORMULA_START = r"^([=+\-@\t\r])"
SIGNED_DIGITS = r"^[+-][\d., ]*$"  # A dash, an amount or a phone number has nothing to run.
OUTPUT_FORMATS = {end: kind for end, kind in FORMATS.items() if end not in (".json", ".txt")}


def output_format(target: Location) -> str:
    """Return the format that the suffix of `target` names. More formats are read than written."""
    if (kind := OUTPUT_FORMATS.get(posixpath.splitext(target.name.lower())[1])) is None:
        raise InputError(
            f"Cannot write {target}. Give a file that ends in .parquet, .csv, .tsv, .xlsx, "
            ".jsonl, .arrow or .feather."
        )
    return kind


def write_tables(
    target: Location,
    schema: pa.Schema,
    tables: Iterable[pa.Table],
    summary: Callable[[], dict[str, pa.Table]] = dict,
    with_bom: bool = False,
) -> None:
    """Write as the tables come. An earlier file is replaced only once the new one is whole.

    A workbook gets more sheets from `summary`. Excel needs the BOM to see that CSV is UTF-8.
    """
    kind = output_format(target)
    with target.writing() as stream:
        if kind in ("parquet", "arrow"):
            start = pq.ParquetWriter if kind == "parquet" else pa.ipc.new_file
            with start(stream, schema) as writer:
                for table in tables:
                    writer.write_table(table)
            return
        if kind == "xlsx":
            stream.write(workbook(schema, tables, summary))
            return
        with io.TextIOWrapper(
            stream, encoding="utf-8-sig" if with_bom else "utf-8", newline=""
        ) as text:
            if kind == "jsonl":
                rows = (row for table in tables for row in _for_json(table).to_pylist())
                text.writelines(
                    json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows
                )
                return
            lines = csv.writer(text, delimiter="\t" if kind == "tsv" else ",")
            lines.writerow(_for_spreadsheet(pa.array(schema.names)))
            for table in tables:
                lines.writerows(zip(*map(_for_spreadsheet, table.columns), strict=True))


def write_parquet(target: Location, tables: Iterable[pa.Table]) -> None:
    """Write one or more tables with the schema of the first."""
    rest = iter(tables)
    first = next(rest)
    write_tables(target, first.schema, itertools.chain([first], rest))


def _for_json(table: pa.Table) -> pa.Table:
    """JSON has neither NaN nor infinity."""
    for place, values in enumerate(table.columns):
        if pa.types.is_floating(values.type):
            finite = pc.if_else(pc.is_finite(values), values, None)
            table = table.set_column(place, table.field(place), finite)
    return table


def guarded(cell: str) -> str:
    """Return a cell of a CSV file that a spreadsheet will not run as a formula."""
    return re.sub(FORMULA_START, r"'\1", cell)


def unguarded(cell: str) -> str:
    return (cell[1:] if cell[:1] == "'" and re.match(FORMULA_START, cell[1:]) else cell).strip()


def _for_spreadsheet(values: pa.Array | pa.ChunkedArray) -> list[object]:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if pa.types.is_nested(values.type):
        values = pa.array(map(as_cell, values.to_pylist()), pa.string())
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        guarded = pc.replace_substring_regex(values, FORMULA_START, r"'\1")
        values = pc.if_else(pc.match_substring_regex(values, SIGNED_DIGITS), values, guarded)
    return values.to_pylist()
