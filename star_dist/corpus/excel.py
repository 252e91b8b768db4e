"""Writing an Excel workbook that is ready to be read and filtered."""

import datetime
import functools
import io
import itertools
import json
import math
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from star_dist.errors import InputError
from star_dist.storage import temporary_folder

EXCEL_ROWS, EXCEL_CHARACTERS, EXCEL_DIGITS = 2**20 - 1, 32_767, 15
EXCEL_COLUMNS = 2**14
LEAST_WIDTH, MOST_WIDTH, MEASURED_ROWS = 10, 70, 100
# Excel takes 1900 for a leap year, so its days count from this one only from March of that year.
EPOCH, FIRST_DAY = datetime.datetime(1899, 12, 30), datetime.datetime(1900, 3, 1)
DAY = datetime.timedelta(1)
CELL = pa.struct({"workbook cell": pa.string()})
"""A column of this type has a value, a number format and a link for each cell, as JSON."""


def as_cell(value: object) -> str | None:
    """Return a value of any type as text. Lists and objects become JSON."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, datetime.timedelta) and value.days < 0:
        return f"-{-value}"
    return str(value)


def packed_cell(value: object, format: str | int = 0, link: str | None = None) -> tuple[str]:
    """Return a value of the type `CELL`."""
    stored, usual = _stored(value)
    return (json.dumps([stored, format or usual, link]),)


def _stored(value: object) -> tuple[str | float | None, str | int]:
    """Return a value as Excel holds it, and its format. What would lose anything becomes text."""
    if value is None or value != value:  # NaN is an empty cell.
        return None, 0
    if isinstance(value, bool | str) or (isinstance(value, float) and math.isfinite(value)):
        return value, 0
    if isinstance(value, int) and abs(value) < 10**EXCEL_DIGITS:
        return value, "0" if abs(value) >= 10**11 else 0  # Excel would show an exponent.
    if isinstance(value, Decimal) and len(value.as_tuple().digits) <= EXCEL_DIGITS:
        return float(value), f"{0:.{len(f'{value:f}'.partition('.')[2])}f}"
    if isinstance(value, datetime.datetime):
        if (local := value.replace(tzinfo=None)) >= FIRST_DAY:
            return (local - EPOCH) / DAY, "yyyy-mm-dd hh:mm:ss" + f' "{value:%z}"' * bool(
                value.tzinfo
            )
    elif isinstance(value, datetime.date) and value >= FIRST_DAY.date():
        return (value - EPOCH.date()).days, "yyyy-mm-dd"
    elif isinstance(value, datetime.time):
        return (datetime.datetime.combine(EPOCH, value, None) - EPOCH) / DAY, "hh:mm:ss"
    elif isinstance(value, datetime.timedelta) and value.days >= 0:
        return value / DAY, "[h]:mm:ss"
    return as_cell(value), 0


def workbook(
    schema: pa.Schema, tables: Iterable[pa.Table], summary: Callable[[], dict[str, pa.Table]] = dict
) -> bytes:
    """Return the file's content. `summary` gives more sheets, once the rows have been read."""
    import xlsxwriter

    if len(schema) > EXCEL_COLUMNS:
        raise InputError(f"Excel holds {EXCEL_COLUMNS:,} columns. Write .csv or .parquet.")
    content = io.BytesIO()
    with (
        temporary_folder() as folder,
        xlsxwriter.Workbook(content, {"constant_memory": True, "tmpdir": folder}) as book,
    ):
        _write_sheet(book, None, schema, tables)
        for name, table in summary().items():
            _write_sheet(book, name, table.schema, [table])
    return content.getvalue()


def _write_sheet(
    book: Any, name: str | None, schema: pa.Schema, tables: Iterable[pa.Table]
) -> None:
    """Texts go in as cells of text, which Excel never runs."""
    sheet, number = book.add_worksheet(name), 0
    rows = (row for table in tables for row in zip(*map(_cells, table.columns), strict=True))
    opening = list(itertools.islice(rows, MEASURED_ROWS))
    bold = book.add_format({"bold": True, "bottom": 1})
    style_of = functools.cache(lambda own: book.add_format({"num_format": own}) if own else None)
    for place, field in enumerate(schema):
        cells = (row[place] for row in opening if not pa.types.is_floating(field.type))
        width = max([len(field.name), *(len(str(format or value)) for value, format, _ in cells)])
        style = style_of((field.metadata or {}).get(b"number_format", b"").decode())
        sheet.set_column(place, place, min(max(width + 3, LEAST_WIDTH), MOST_WIDTH), style)
        sheet.write_string(0, place, field.name, bold)
    for number, row in enumerate(itertools.chain(opening, rows), start=1):
        for place, (value, format, link) in enumerate(row):
            style = style_of(format)
            if link and _is_linked(sheet, number, place, link):
                style = style or book.get_default_url_format()
            elif link:
                value = f"{value} <{link}>"
            write = sheet.write_string if isinstance(value, str) else sheet.write
            if number > EXCEL_ROWS or (value is not None and write(number, place, value, style)):
                raise InputError(
                    f"Row {number:,} does not fit: Excel holds {EXCEL_ROWS:,} rows, and "
                    f"{EXCEL_CHARACTERS:,} characters in a cell. Write .csv or .parquet."
                )
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, number, len(schema) - 1)


def _cells(column: pa.ChunkedArray) -> list[Any]:
    """Return each cell's value, format and link."""
    if column.type == CELL:
        return [json.loads(own or "[null, 0, null]") for own in column.flatten()[0].to_pylist()]
    return [(*_stored(value), None) for value in column.to_pylist()]


def _is_linked(sheet: Any, number: int, place: int, link: str) -> bool:
    """Give a cell its link, unless Excel's limits on their number, length or kind forbid it."""
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        return not sheet.write_url(number, place, link if ":" in link else f"external:{link}")
    return False
