"""What a workbook will cost to load, measured before calamine loads it.

Calamine holds the whole rectangle around a sheet's values, and a copy of a shared text for each
cell that uses it. So a small file can need gigabytes, and Rust ends the process if they are not
there. One stray cell is the usual cause, and moving it next to the others is the cure.
"""

import bisect
import io
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from xml.etree import ElementTree

import pyarrow as pa

from star_dist.corpus import limits
from star_dist.corpus.streams import DataFile
from star_dist.errors import InputError

Range = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of the first cell and of the last, counted from 0."""

CELL_BYTES = 32  # The size of a cell in calamine, without its text
SMALL_CELLS = 1_000_000
BLOCK_BYTES = 2**22
FILLED_CELL = re.compile(rb'(<(?:\w+:)?c\s[^<>]*?\br=")([A-Z]{1,3})(\d{1,9})(?="[^<>]*(?<!/)>)')
SHARED_TEXT = re.compile(rb't="s"[^<>]*>\s*<(?:\w+:)?v>(\d{1,9})<')
TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass(frozen=True)
class CheckedWorkbook:
    """A workbook that is safe to load."""

    content: bytes
    rows: Sequence[int] = ()
    """If empty rows and columns were taken out, these are the original numbers of the others."""
    columns: Sequence[int] = ()
    spans: Mapping[str, list[Range]] = field(default_factory=dict)

    def row(self, index: int) -> int:
        return self.rows[index] if index < len(self.rows) else index

    def column(self, index: int) -> int:
        return self.columns[index] if index < len(self.columns) else index

    def merges(self, sheet: str) -> list[Range]:
        """Return the merged cells of an OpenDocument sheet, which calamine does not report."""
        return self.spans.get(sheet, [])


def check_workbook(file: DataFile, stream: pa.NativeFile) -> CheckedWorkbook:
    """Refuse a workbook that is over a limit, and close up a sparse one."""
    _check_size(file, stream.size())
    content = stream.read()
    if not content.startswith(b"PK"):  # An .xls file is not packed.
        return CheckedWorkbook(content)
    with zipfile.ZipFile(io.BytesIO(content)) as book:
        if any(part.flag_bits & 1 for part in book.infolist()):
            raise InputError(f"{file} is protected by a password. Save it without one.")
        unpacked = sum(part.file_size for part in book.infolist())
        _check_size(file, unpacked)
        _check_expansion(file, len(content), unpacked)
        try:
            if "content.xml" in book.namelist():
                return CheckedWorkbook(
                    content, spans=_check_open_document(file, book, len(content))
                )
            return _check_excel(file, book, len(content)) or CheckedWorkbook(content)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise InputError(f"Cannot read {file} as {file.suffix[1:]}: {error}") from None


def _check_size(file: DataFile, size: int) -> None:
    if size > limits.WORKBOOK_UNPACKED_BYTES:
        raise _too_large(file, f"{limits.WORKBOOK_UNPACKED_BYTES // limits.MB:,} MB when unpacked")


def _check_expansion(file: DataFile, packed: int, unpacked: int) -> None:
    limits.check_expansion(file, packed, unpacked, "Save the sheet as CSV.")


def _check_cells(file: DataFile, packed: int, cells: int, text_bytes: int) -> None:
    _check_expansion(file, packed, text_bytes)
    if cells * CELL_BYTES + text_bytes > limits.WORKBOOK_CELL_BYTES:
        raise _too_large(
            file,
            f"{limits.WORKBOOK_CELL_BYTES // limits.MB:,} MB of cells, which counts their texts "
            f"and {CELL_BYTES} bytes for each cell up to the last",
        )


def _too_large(file: DataFile, limit: str) -> InputError:
    return InputError(f"{file} is over a workbook's limit of {limit}. Save the sheet as CSV.")


def _check_excel(file: DataFile, book: zipfile.ZipFile, packed: int) -> CheckedWorkbook | None:
    """Return a copy without the empty rows and columns, if that saves much."""
    lengths = [
        len(text)
        for name in book.namelist()
        if name.lower().endswith("sharedstrings.xml")
        for block in _blocks(book, name, b"si>")
        for text in re.split(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>", block)[:-1]
    ]
    text_bytes, used = 0, {}
    for name in (name for name in book.namelist() if re.search(r"worksheets/[^/]+$", name)):
        rows: set[int] = set()
        columns: set[int] = set()
        for block in _blocks(book, name, b"row>"):
            cells = FILLED_CELL.findall(block)
            rows.update(int(row) - 1 for row in {cell[2] for cell in cells})
            columns.update(map(column_number, {cell[1] for cell in cells}))
            uses = Counter(map(int, SHARED_TEXT.findall(block)))
            text_bytes += sum(lengths[n] * count for n, count in uses.items() if n < len(lengths))
            _check_cells(file, packed, 0, text_bytes)
        if rows:
            used[name] = rows, columns
    all_rows = sorted({row for rows, _ in used.values() for row in rows})
    all_columns = sorted({column for _, columns in used.values() for column in columns})
    spread = sum((max(r) - min(r) + 1) * (max(c) - min(c) + 1) for r, c in used.values())
    closed = sum(_extent(r, all_rows) * _extent(c, all_columns) for r, c in used.values())
    is_sparse = spread > max(SMALL_CELLS, 2 * closed)
    _check_cells(file, packed, closed if is_sparse else spread, text_bytes)
    if not is_sparse:
        return None
    return CheckedWorkbook(
        _closed_up(book, set(used), all_rows, all_columns), all_rows, all_columns
    )


def _extent(own: set[int], kept: list[int]) -> int:
    """Return how many of the sorted `kept` lie from the first of `own` to the last."""
    return bisect.bisect_right(kept, max(own)) - bisect.bisect_left(kept, min(own))


def _closed_up(
    book: zipfile.ZipFile, sheets: set[str], rows: list[int], columns: list[int]
) -> bytes:
    """Return the workbook with its cells renumbered, so that only `rows` and `columns` remain."""
    numbers = {row + 1: b"%d" % place for place, row in enumerate(rows, start=1)}
    letters = {_column_name(old): _column_name(new) for new, old in enumerate(columns)}

    def moved(cell: re.Match[bytes]) -> bytes:
        return cell[1] + letters[cell[2]] + numbers[int(cell[3])]

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy:
        for name in dict.fromkeys(book.namelist()):
            with copy.open(name, "w") as part:
                for block in _blocks(book, name, b"row>"):
                    part.write(FILLED_CELL.sub(moved, block) if name in sheets else block)
    return content.getvalue()


def _blocks(book: zipfile.ZipFile, name: str, end: bytes) -> Iterator[bytes]:
    """Yield a part of the workbook in pieces that stop only after `end`."""
    held: list[bytes] = []
    with book.open(name) as part:
        while block := part.read(BLOCK_BYTES):
            before, found, after = block.rpartition(end)
            if found:
                yield b"".join([*held, before, found])
                held = []
            held.append(after)
    yield b"".join(held)


def column_number(name: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(name[::-1])) - 1


def _column_name(number: int) -> bytes:
    rest, last = divmod(number, 26)
    return (_column_name(rest - 1) if rest else b"") + bytes([ord("A") + last])


def _check_open_document(
    file: DataFile, book: zipfile.ZipFile, packed: int
) -> dict[str, list[Range]]:
    """Return each sheet's merged cells. This format stores a run of equal cells or rows once."""
    spans: dict[str, list[Range]] = defaultdict(list)
    name, row, width, earlier, cells, text_bytes = "", 0, 0, 0, 0, 0
    with book.open("content.xml") as part:
        for event, element in ElementTree.iterparse(part, ("start", "end")):
            if event == "start" and element.tag == f"{TABLE}table":
                name, row, width, earlier = element.get(f"{TABLE}name", ""), 0, 0, cells
            elif event == "end" and element.tag == f"{TABLE}table-row":
                column, height = 0, int(element.get(f"{TABLE}number-rows-repeated", 1))
                for cell in element:
                    count = int(cell.get(f"{TABLE}number-columns-repeated", 1))
                    if (span := int(cell.get(f"{TABLE}number-rows-spanned", 1))) > 1:
                        spans[name].append(((row, column), (row + span - 1, column)))
                    column += count
                    if len(cell) or any(key.endswith("}value-type") for key in cell.attrib):
                        width = max(width, column)
                        cells = earlier + (row + height) * width
                        text_bytes += len("".join(cell.itertext()).encode()) * count * height
                _check_cells(file, packed, cells, text_bytes)
                row += height
                element.clear()
    return spans
