"""Writing tables to one file, in the format that its suffix names."""

import csv
import io
import itertools
import json
import posixpath
from collections.abc import Iterable

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import parquet as pq

from star_dist.errors import InputError
from star_dist.storage import Location, temporary_folder

FORMULA_START = r"^([=+\-@\t\r])"
EXCEL_ROWS, EXCEL_CHARACTERS, EXCEL_DIGITS = 2**20 - 1, 32_767, 15
OUTPUT_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".csv": "csv",
    ".tsv": "tsv",
    ".xlsx": "xlsx",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
}


def output_format(target: Location) -> str:
    """Return the format that the suffix of `target` names. More formats are read than written."""
    if (kind := OUTPUT_FORMATS.get(posixpath.splitext(target.name.lower())[1])) is None:
        raise InputError(
            f"Cannot write {target}. Give a file that ends in .parquet, .csv, .tsv, .xlsx, "
            ".jsonl, .arrow or .feather."
        )
    return kind


def write_tables(target: Location, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Write as the tables come. An earlier file is replaced only once the new one is whole."""
    kind = output_format(target)
    with target.writing() as stream:
        if kind in ("parquet", "arrow"):
            start = pq.ParquetWriter if kind == "parquet" else pa.ipc.new_file
            with start(stream, schema) as writer:
                for table in tables:
                    writer.write_table(table)
            return
        if kind == "xlsx":
            stream.write(_workbook(schema, tables))
            return
        with io.TextIOWrapper(stream, encoding="utf-8", newline="") as text:
            if kind == "jsonl":
                rows = (row for table in tables for row in table.to_pylist())
                text.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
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


def _workbook(schema: pa.Schema, tables: Iterable[pa.Table]) -> bytes:
    """Return an Excel file's content. Texts go in as cells of text, which Excel never runs."""
    import xlsxwriter

    content = io.BytesIO()
    rows = (row for table in tables for row in zip(*table.to_pydict().values(), strict=True))
    with (
        temporary_folder() as folder,
        xlsxwriter.Workbook(content, {"constant_memory": True, "tmpdir": folder}) as book,
    ):
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for number, row in enumerate(itertools.chain([schema.names], rows)):
            if number > EXCEL_ROWS or any(len(str(value)) > EXCEL_CHARACTERS for value in row):
                raise InputError(
                    f"Row {number:,} does not fit: Excel holds {EXCEL_ROWS:,} rows, and "
                    f"{EXCEL_CHARACTERS:,} characters in a cell. Write .csv or .parquet."
                )
            for place, value in enumerate(row):
                if isinstance(value, str) or abs(value or 0) >= 10**EXCEL_DIGITS:
                    sheet.write_string(number, place, str(value))
                elif value is not None:
                    sheet.write(number, place, value)
    return content.getvalue()


def _for_spreadsheet(values: pa.Array | pa.ChunkedArray) -> list[object]:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        values = pc.replace_substring_regex(values, FORMULA_START, r"'\1")
    return values.to_pylist()
