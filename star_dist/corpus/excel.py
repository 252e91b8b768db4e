"""Writing an Excel workbook that is ready to be read and filtered."""

import datetime
import io
import itertools
import math
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import pyarrow as pa

from star_dist.corpus.kept import as_cell
from star_dist.errors import InputError
from star_dist.storage import temporary_folder

EXCEL_ROWS, EXCEL_CHARACTERS, EXCEL_DIGITS = 2**20 - 1, 32_767, 15
EXCEL_COLUMNS = 2**14
LEAST_WIDTH, MOST_WIDTH, MEASURED_ROWS = 10, 70, 100
TIME_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
SUMMARY_SHEET = "Categories"


def workbook(
    schema: pa.Schema, tables: Iterable[pa.Table], summary: Callable[[], pa.Table] | None = None
) -> bytes:
    """Return the file's content. `summary` gives a second sheet, once the rows have been read."""
    import xlsxwriter

    if len(schema) > EXCEL_COLUMNS:
        raise InputError(f"Excel holds {EXCEL_COLUMNS:,} columns. Write .csv or .parquet.")
    content = io.BytesIO()
    options = {"constant_memory": True, "remove_timezone": True}
    with (
        temporary_folder() as folder,
        xlsxwriter.Workbook(content, {**options, "tmpdir": folder}) as book,
    ):
        _write_sheet(book, None, schema, tables)
        if summary:
            table = summary()
            _write_sheet(book, SUMMARY_SHEET, table.schema, [table])
    return content.getvalue()


def _write_sheet(
    book: Any, name: str | None, schema: pa.Schema, tables: Iterable[pa.Table]
) -> None:
    """Texts go in as cells of text, which Excel never runs."""
    sheet, number = book.add_worksheet(name), 0
    rows = (
        row
        for table in tables
        for row in zip(*(column.to_pylist() for column in table.columns), strict=True)
    )
    opening = list(itertools.islice(rows, MEASURED_ROWS))
    bold = book.add_format({"bold": True, "bottom": 1})
    times = {kind: book.add_format({"num_format": own}) for kind, own in TIME_FORMATS.items()}
    for place, field in enumerate(schema):
        width = max(len(str(cell)) for cell in (field.name, *(row[place] for row in opening)))
        shown = (field.metadata or {}).get(b"number_format", b"").decode()
        style = book.add_format({"num_format": shown}) if shown else None
        width = len(field.name) if pa.types.is_floating(field.type) else width
        sheet.set_column(place, place, min(max(width + 3, LEAST_WIDTH), MOST_WIDTH), style)
        sheet.write_string(0, place, field.name, bold)
    for number, row in enumerate(itertools.chain(opening, rows), start=1):
        if number > EXCEL_ROWS or any(len(str(value)) > EXCEL_CHARACTERS for value in row):
            raise InputError(
                f"Row {number:,} does not fit: Excel holds {EXCEL_ROWS:,} rows, and "
                f"{EXCEL_CHARACTERS:,} characters in a cell. Write .csv or .parquet."
            )
        for place, value in enumerate(row):
            kind = next((kind for kind in type(value).__mro__ if kind in times), None)
            if kind and getattr(value, "year", 1900) >= 1900:  # Excel has no earlier dates.
                sheet.write_datetime(number, place, value, times[kind])
            elif isinstance(value, int | float | Decimal) and _fits(value):
                sheet.write(number, place, value)
            elif value is not None and value == value:  # NaN is an empty cell.
                sheet.write_string(number, place, as_cell(value))
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, number, len(schema) - 1)


def _fits(number: float | Decimal) -> bool:
    """Return whether Excel keeps the number's digits."""
    return math.isfinite(number) and (isinstance(number, float) or abs(number) < 10**EXCEL_DIGITS)
