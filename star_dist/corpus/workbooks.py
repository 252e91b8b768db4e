"""The rows of Excel and OpenDocument workbooks, which calamine parses."""

import io
import itertools
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import TYPE_CHECKING

from star_dist.corpus.columns import ColumnRequest, listed
from star_dist.corpus.kept import TypedCell
from star_dist.corpus.sheets import HEADER_LINES, Table, find_header
from star_dist.corpus.streams import DataFile, open_binary
from star_dist.corpus.workbook_formats import Details, as_code, cell_details
from star_dist.corpus.workbook_limits import CheckedWorkbook, check_workbook
from star_dist.errors import InputError

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

LONGEST_GAP = 1000  # Below more empty rows than this lies a stray cell, or another table.

NumberedRows = Iterator[tuple[int, list[str]]]
"""The rows that hold something, each with its number on the sheet, counted from 0."""


def workbook_tables(file: DataFile, wanted: ColumnRequest) -> Iterator[Table]:
    """Yield every visible sheet that has the columns, or else the first, for the error to show."""
    import python_calamine as calamine

    with open_binary(file) as stream:
        found = check_workbook(file, stream)
        stream.seek(0)
        content = stream.read() if found.rows else found.content
    tables = {}
    with _explaining_calamine(file):
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(found.content))
    for sheet in book.sheets_metadata:
        if sheet.visible != calamine.SheetVisibleEnum.Visible:
            continue
        details: dict[int, dict[int, Details]] = {}
        if content.startswith(b"PK"):
            with _explaining_calamine(file), zipfile.ZipFile(io.BytesIO(content)) as parts:
                details = cell_details(parts, sheet.name, only_codes=not wanted.keeps_any)
        rows = _filled_rows(file, book, sheet.name, found, details, wanted.keeps_any)
        if opening := list(itertools.islice(rows, HEADER_LINES)):
            source = f"{file}, sheet {sheet.name!r}"
            place = find_header([cells for _, cells in opening], source, wanted)
            rows = itertools.chain(opening[place:], rows)
            tables[sheet.name] = opening[place][1], _in_place(rows, source, wanted)
    chosen = [name for name in tables if wanted.is_header(tables[name][0])] or list(tables)[:1]
    if len(book.sheet_names) > 1:
        wanted.note(
            f"Of the {len(book.sheet_names)} sheets of {file}, those that are visible and have "
            f"the columns are read: {listed(chosen)}."
        )
    for name in chosen:
        yield tables[name][1]


@contextmanager
def _explaining_calamine(file: DataFile) -> Iterator[None]:
    from python_calamine import CalamineError

    try:
        yield
    except BaseException as error:
        # A panic in Rust arrives as a BaseException, whose class cannot be imported.
        is_damage = isinstance(error, CalamineError | ValueError | SyntaxError | LookupError)
        if is_damage or "Panic" in type(error).__name__:
            raise InputError(f"Cannot read {file} as {file.suffix[1:]}: {error}") from None
        raise


def _filled_rows(
    file: DataFile,
    book: "CalamineWorkbook",
    name: str,
    found: CheckedWorkbook,
    details: dict[int, dict[int, Details]],
    is_typed: bool,
) -> NumberedRows:
    """Yield a sheet's rows, with the value of a merged cell in each row that it covers."""
    from python_calamine import MergedCellsNotSupported

    with _explaining_calamine(file):
        try:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            covering = sheet.merged_cell_ranges or found.merges(name)
        except MergedCellsNotSupported:  # `found` has read those of an OpenDocument file.
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            covering = found.merges(name)
        if not sheet.height or sheet.start is None:
            return
        merges = defaultdict(list)
        left = sheet.start[1]
        places = {found.column(left + place): place for place in range(sheet.width)}
        for (top, column), (bottom, _) in covering:
            if bottom > top and column in places:
                merges[top].append((places[column], bottom))
        covered: dict[int, tuple[int, str]] = {}
        for index, row in enumerate(sheet.iter_rows()):
            if row.count("") == len(row):
                continue
            cells = [*map(_as_text, row)]
            if not any(map(str.strip, cells)):
                continue
            number = found.row(index)
            if is_typed:
                pairs = zip(cells, row, strict=True)
                cells = [t if t == v else TypedCell.of(t, v) for t, v in pairs]
            for column, own in details.get(number, {}).items():
                if (place := places.get(column)) is not None:
                    code = as_code(row[place], own.format)
                    cells[place] = TypedCell.of(code or cells[place], row[place], own, bool(code))
            for place, (bottom, value) in covered.items():
                if number <= bottom:
                    cells[place] = value
            for place, bottom in merges.get(number, ()):
                covered[place] = bottom, cells[place]
            yield number, cells


def _in_place(rows: NumberedRows, source: str, wanted: ColumnRequest) -> Table:
    """Yield the header and every row down to the last that has a value in a named column."""
    previous, header = next(rows)
    yield header
    named = [bool(name.strip()) for name in header]
    for number, cells in rows:
        if not any(map(str.strip, itertools.compress(cells, named))):
            continue
        gap, previous = number - previous - 1, number
        if gap > LONGEST_GAP:
            wanted.note(f"Empty rows above row {number + 1:,} of {source}, not read: {gap:,}.")
        else:
            yield from itertools.repeat([""] * len(header), gap)
        yield cells


def _as_text(cell: object) -> str:
    """Return a cell about as Excel shows it with no format, but a whole number in full."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(Decimal(repr(cell))))
    if isinstance(cell, bool):
        return str(cell).upper()
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).replace("\r\n", "\n")
