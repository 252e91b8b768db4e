"""The rows of CSV, TSV and text files, and the search for a header that workbooks share.

Each `*_tables` function gives a file's tables, and a table is its header and then its rows.
"""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from star_dist.corpus import limits
from star_dist.corpus.columns import ColumnRequest
from star_dist.corpus.margins import FOOTER_LINES, is_footer
from star_dist.corpus.streams import DataFile, Text, open_text
from star_dist.errors import InputError

Table = Iterator[list[str]]

HEADER_LINES = 20  # How many lines with something on them are searched for the header
WRAPPED_LINES = 100  # How many lines a header may take
SNIFFED_CHARACTERS = 4096
DELIMITERS = "\t,;|"
NO_QUOTES = "If the file does not quote its values, add --no-quotes."


def delimited_tables(file: DataFile, wanted: ColumnRequest) -> Iterator[Table]:
    with open_text(file, "" if wanted.keeps_any else None) as text:
        text.row_line = 1
        lines = text.lines(start := text.read())
        opening: list[str] = []
        filled: list[tuple[int, str, list[str]]] = []
        for line in lines:
            opening.append(line)
            if line.isspace():
                continue
            text.row_line = first = len(opening)
            row = line.rstrip("\r\n")
            # A column's name may hold line breaks.
            while (
                file.quotes
                and _is_open(row)
                and len(opening) < first + WRAPPED_LINES
                and (more := next(lines, None))
            ):
                opening.append(more)
                row += " " + more.rstrip("\r\n")
            try:
                delimiter, cells = _split(file, row, wanted)
            except csv.Error:
                raise limits.row_too_long(file, first) from None
            if any(map(str.strip, cells)):
                filled.append((first, delimiter, cells))
                if wanted.is_header(cells) or len(filled) == HEADER_LINES:
                    break
        if filled:
            place = find_header([cells for *_, cells in filled], str(file), wanted)
            first, delimiter, _ = filled[place]
            rest = itertools.chain(opening[first - 1 :], lines)
            # A space after a delimiter is part of the cell, unless the file shows it to be padding.
            header, mark = re.sub('"[^"]*"', "", opening[first - 1]), re.escape(delimiter)
            is_spaced = f"{delimiter} " in header or re.search(rf'{mark} +"[^"{mark}\r\n]', start)
            reader = _reader(file, rest, delimiter, strict=True, is_spaced=bool(is_spaced))
            yield _delimited_rows(file, text, reader, first, wanted)


def _reader(
    file: DataFile,
    lines: Iterable[str],
    delimiter: str,
    strict: bool = False,
    is_spaced: bool = True,
) -> Any:
    # This limit is the whole process's, so a higher one that the caller has set is left alone.
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_BYTES))
    return csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if file.quotes else csv.QUOTE_NONE,
        skipinitialspace=file.quotes and is_spaced,
        strict=strict,
    )


def _is_open(row: str) -> bool:
    """Return whether the row ends inside a quoted field."""
    return bool(row.count('"') % 2 and re.search(r'(?:^|[,;\t|])"(?:[^"]++|"")*+$', row))


def _split(file: DataFile, line: str, wanted: ColumnRequest) -> tuple[str, list[str]]:
    """Return the delimiter and the cells. The format's own wins if it alone gives the columns."""
    usual = "," if file.format == "csv" else "\t"
    found: list[tuple[str, list[str]]] = [
        (d, next(_reader(file, [line], d), [])) for d in (_delimiter(line, usual), usual)
    ]
    return max(found, key=lambda split: wanted.is_header(split[1]))


def _delimiter(line: str, usual: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ",", "|"]  # A comma is the likeliest to be part of a name.
    with suppress(csv.Error):  # A line of one column has no delimiter to find.
        return sniffer.sniff(line[:SNIFFED_CHARACTERS], DELIMITERS).delimiter
    return usual


def find_header(opening: Sequence[list[str]], source: str, wanted: ColumnRequest) -> int:
    """Return the place of the first row that names the columns, or else of the likeliest header."""
    for place, cells in enumerate(opening):
        if wanted.is_header(cells):
            if place:
                wanted.note(f"Lines above the header of {source}, not read: {place}.")
            return place
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in opening]
    is_title = filled[0] == 1 and min(filled[-2:]) > 1 and len(set(filled[-2:])) == 1
    return filled.index(filled[-1]) if is_title else 0


def _delimited_rows(
    file: DataFile, text: Text, reader: Any, first: int, wanted: ColumnRequest
) -> Table:
    """Yield the rows. A blank line is one only in a table of one column, and not at its end."""
    header: list[str] = []
    number, blanks, delimiter = first, 0, reader.dialect.delimiter
    has_noted_blanks = False
    try:
        for row in reader:
            header = header or row
            width = len(header)
            following = first + reader.line_num
            if len(row) == width:
                if blanks:
                    if width == 1:
                        yield from itertools.repeat([""], blanks)
                    elif not has_noted_blanks:
                        wanted.note(f"Blank lines are not rows: {file}, line {number - blanks}.")
                    blanks, has_noted_blanks = 0, True
                if following > number + 1 and delimiter == "\t" and _holds_rows(row):
                    raise InputError(
                        f"{file}, lines {number} to {following - 1}: these look like rows, but "
                        f"quotation marks join them into one. {NO_QUOTES} Otherwise save it with "
                        "commas."
                    )
                yield row
            elif any(map(str.strip, row)):
                with suppress(csv.Error):
                    rest = [row, *itertools.islice(reader, FOOTER_LINES)]
                    is_end = len(rest) <= FOOTER_LINES
                    if is_end and is_footer(rest, blanks > 0, header, file, wanted):
                        return
                raise _ragged(file, number, row, width, delimiter, following > number + 1)
            else:
                blanks += 1
            text.row_line = number = following
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.row_too_long(file, number) from None
        cause = str(error).replace("\t", "\\t")
        raise InputError(
            f"{file}, line {number}: {cause}. Put a value that holds a double quote in double "
            f'quotes, and write the inner one as "". {NO_QUOTES}'
        ) from None


def _holds_rows(row: list[str]) -> bool:
    """Return whether each line of a row has a whole row's tabs."""
    lines = "\t".join(row).split("\n")
    return len(row) > 1 and all(line.count("\t") == len(row) - 1 for line in lines)


def _ragged(
    file: DataFile, line: int, row: list[str], width: int, delimiter: str, spans_lines: bool
) -> InputError:
    if len(row) < width:
        fix = f"Add a {delimiter!r} for each empty field, and quote any line break."
    else:
        fix = f"Put a value that holds {delimiter!r} in double quotes."
    if not file.quotes:
        fix = "If the file quotes its values, leave out --no-quotes."
    elif spans_lines or any(delimiter in cell for cell in row):
        fix += f" {NO_QUOTES}"
    return InputError(
        f"{file}, line {line}: the row has {len(row)} fields and the header has {width}. {fix}"
    )


def text_tables(file: DataFile, wanted: ColumnRequest) -> Iterator[Table]:
    """Read a text from each line, unless the file is a table, as Excel's .txt files are."""
    with open_text(file) as text:
        opening = list(itertools.islice(filter(str.strip, text.lines()), HEADER_LINES))
    if _is_table(file, opening, wanted):
        yield from delimited_tables(file, wanted)
        return
    with open_text(file) as text:
        yield itertools.chain([[wanted.text]], _line_rows(text.lines()))


def _line_rows(lines: Iterator[str]) -> Table:
    blanks = 0
    for line in lines:
        if line.isspace():
            blanks += 1
            continue
        if blanks:
            yield from itertools.repeat([""], blanks)
            blanks = 0
        yield [line]


def _is_table(file: DataFile, opening: list[str], wanted: ColumnRequest) -> bool:
    """Return whether the lines have a header with a wanted column, or as many tabs each."""
    if any(_has_header(file, opening, delimiter, wanted) for delimiter in DELIMITERS):
        return True
    tabs = {line.strip().count("\t") for line in opening}
    return len(opening) > 2 and len(tabs) == 1 and 0 not in tabs


def _has_header(file: DataFile, opening: list[str], delimiter: str, wanted: ColumnRequest) -> bool:
    """Tell a header from a sentence that happens to hold a column's name: "Call, text, or write".

    Two names settle it. With one, the row must be the first of its width, most rows below must
    have that width, and no space may follow its commas or semicolons.
    """
    lines = [line[:SNIFFED_CHARACTERS] for line in opening]
    rows = list(_reader(file, lines, delimiter))
    for place, cells in enumerate(rows):
        named = {cell for cell in cells if wanted(cell)}
        if len(cells) < 2 or not named:
            continue
        if len(named) > 1 and wanted.is_header(cells):
            return True
        fits = [len(row) == len(cells) for row in rows]
        if any(fits[:place]) or 2 * sum(fits[place:]) <= len(fits[place:]):
            continue
        if delimiter in "\t|" or f"{delimiter} " not in lines[place]:
            return True
        wanted.note(f"Each line of {file} is read as a whole text. If it is a table, name it .csv.")
    return False
