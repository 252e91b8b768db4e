"""The rows of files that people make by hand or export from a spreadsheet: CSV, Excel and text.

Each function gives a file's tables, and a table is its header and then its rows.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from star_dist.corpus.columns import ColumnRequest
from star_dist.corpus.files import DataFile
from star_dist.errors import InputError

Table = Iterator[list[str]]

HEADER_LINES = 20  # How many lines with something on them are searched for the header
WRAPPED_LINES = 100  # How many lines a header may take
MAX_CSV_FIELD = 64_000_000  # Texts have their own limit. Another column may hold something larger.
SNIFFED_CHARACTERS = 4096


def delimited_tables(file: DataFile, wanted: ColumnRequest) -> Iterator[Table]:
    csv.field_size_limit(MAX_CSV_FIELD)
    with file.open_text() as text:
        lines = enumerate(text, start=1)
        opening: list[tuple[int, str]] = []
        filled: list[tuple[int, str, list[str]]] = []
        for first, line in lines:
            opening.append((first, line))
            row = line.rstrip("\n")
            # A column's name may hold line breaks.
            while (
                _is_open(row)
                and len(opening) < first + WRAPPED_LINES
                and (more := next(lines, None))
            ):
                opening.append(more)
                row += " " + more[1].rstrip("\n")
            delimiter, cells = _split(row, "," if file.format == "csv" else "\t", wanted)
            if any(map(str.strip, cells)):
                filled.append((first, delimiter, cells))
                if wanted.is_header(cells) or len(filled) == HEADER_LINES:
                    break
        if filled:
            place = _find_header([cells for *_, cells in filled], str(file.location), wanted)
            first, delimiter, _ = filled[place]
            rest = (line for _, line in itertools.chain(opening[first - 1 :], lines))
            yield _delimited_rows(file, rest, delimiter, first)


def _is_open(row: str) -> bool:
    """Whether it ends inside a quoted field."""
    return bool(row.count('"') % 2 and re.search(r'(^|[,;\t|])"([^"]|"")*$', row))


def _split(line: str, usual: str, wanted: ColumnRequest) -> tuple[str, list[str]]:
    """The delimiter and the cells. The format's own is taken if it alone gives the columns."""
    found = [
        (d, next(csv.reader([line], delimiter=d), [])) for d in (_delimiter(line, usual), usual)
    ]
    return max(found, key=lambda split: wanted.is_header(split[1]))


def _delimiter(line: str, usual: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ",", "|"]  # A comma is the likeliest to be part of a name.
    with suppress(csv.Error):  # A line of one column has no delimiter to find.
        return sniffer.sniff(line[:SNIFFED_CHARACTERS], ",;\t|").delimiter
    return usual


def _find_header(opening: Sequence[list[str]], source: str, wanted: ColumnRequest) -> int:
    """The first row that names the columns. Without one, the error should show the likeliest."""
    for place, cells in enumerate(opening):
        if wanted.is_header(cells):
            if place:
                wanted.note(f"Lines above the header of {source}, not read: {place}.")
            return place
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in opening]
    is_title = filled[0] == 1 and min(filled[-2:]) > 1 and len(set(filled[-2:])) == 1
    return filled.index(filled[-1]) if is_title else 0


def _delimited_rows(file: DataFile, lines: Iterator[str], delimiter: str, first: int) -> Table:
    """Blank lines are not rows. A row of empty fields is one, if it has the header's width."""
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    width, number = None, first
    try:
        for row in reader:
            width = width or len(row)
            if len(row) == width:
                yield row
            elif any(map(str.strip, row)):
                fix = f"Put a value that holds {delimiter!r} in double quotes."
                if len(row) < width:
                    fix = f"Add a {delimiter!r} for each empty field, and quote any line break."
                raise InputError(
                    f"{file.location}, line {number}: the row has {len(row)} fields and the "
                    f"header has {width}. {fix}"
                )
            number = first + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{file.location}, line {number}: {error}. Put a value that holds a double quote in "
            'double quotes, and write the inner one as "".'
        ) from None


def text_tables(file: DataFile, wanted: ColumnRequest) -> Iterator[Table]:
    """A text on each line, unless it is a table: Excel gives those with tabs this suffix too."""
    with file.open_text() as text:
        lines = (line for line in text if line.strip())
        opening = list(itertools.islice(lines, HEADER_LINES))
        if _is_table(opening, wanted):
            yield from delimited_tables(file, wanted)
        else:
            yield ([line] for line in itertools.chain([wanted.text], opening, lines))


def _is_table(opening: list[str], wanted: ColumnRequest) -> bool:
    """It has a header with a wanted column, or as many tabs on every line."""
    for delimiter in "\t,;|":
        split = [line.split(delimiter) for line in opening if delimiter in line]
        is_named = any(wanted(cell.strip('"\n')) for cells in split for cell in cells)
        if is_named and (delimiter == "\t" or 2 * len(split) > len(opening)):
            return True
    tabs = {line.strip().count("\t") for line in opening}
    return len(opening) > 2 and len(tabs) == 1 and 0 not in tabs


def excel_tables(file: DataFile, wanted: ColumnRequest) -> Iterator[Table]:
    """Every visible sheet that has the columns, or else the first, for the error to describe."""
    import python_calamine as calamine

    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(file.location.read_bytes()))
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name)
            for sheet in book.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible
        }
    except calamine.CalamineError as error:
        raise InputError(f"Cannot read {file.location} as xlsx: {error}") from None
    tables = {}
    for name, sheet in sheets.items():
        cells = ([*map(_as_text, row)] for row in (sheet.iter_rows() if sheet.height else ()))
        rows = (row for row in cells if any(map(str.strip, row)))
        if opening := list(itertools.islice(rows, HEADER_LINES)):
            place = _find_header(opening, f"{file.location}, sheet {name!r}", wanted)
            tables[name] = opening[place], itertools.chain(opening[place:], rows)
    chosen = [name for name in tables if wanted.is_header(tables[name][0])] or list(tables)[:1]
    if len(book.sheet_names) > 1:
        wanted.note(
            f"Of the {len(book.sheet_names)} sheets of {file.location}, those that are visible and "
            f"have the columns are read: {', '.join(map(repr, chosen))}."
        )
    for name in chosen:
        yield tables[name][1]


def _as_text(cell: object) -> str:
    """About as Excel shows it with no format. It keeps whole numbers as floats."""
    if isinstance(cell, bool):
        return str(cell).upper()
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).replace("\r\n", "\n")
