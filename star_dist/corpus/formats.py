"""The reader for each file format. Values in text formats stay as they were typed."""

import functools
from collections.abc import Callable, Iterator

import pyarrow as pa
from pyarrow import compute as pc

from star_dist.corpus import limits
from star_dist.corpus.cells import TEXT
from star_dist.corpus.columnar import read_arrow, read_parquet
from star_dist.corpus.columns import Batch, ColumnRequest
from star_dist.corpus.kept import CELLS, cells_array, kept_places, workbook_cells
from star_dist.corpus.margins import without_margins, without_repeats
from star_dist.corpus.records import read_json
from star_dist.corpus.sheets import Table, delimited_tables, text_tables
from star_dist.corpus.streams import DataFile, Format, explaining_damage
from star_dist.corpus.workbooks import workbook_tables
from star_dist.errors import InputError

MAX_TEXT_CHARACTERS = 1_000_000
TEXT_FORMATS = ("csv", "tsv", "txt", "jsonl")


def read_file(file: DataFile, wanted: ColumnRequest) -> Iterator[Batch]:
    """Yield the file's rows in order. A file with a header and no rows gives one empty batch."""
    with explaining_damage(file, file.suffix[1:]):
        try:
            yield from _READERS[file.format](file, wanted)
        except UnicodeError:
            if file.format not in TEXT_FORMATS:
                raise
            raise InputError(
                f"{file} is not valid {file.encoding} text. Save it as UTF-8, or name its "
                "encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from None


def _read_sheets(
    tables: Callable[[DataFile, ColumnRequest], Iterator[Table]],
    file: DataFile,
    wanted: ColumnRequest,
) -> Iterator[Batch]:
    for rows in tables(file, wanted):
        header = next(rows)
        kept = [i for i, name in enumerate(header) if wanted(name)]
        if wanted.is_export:
            rows = without_margins(header, rows, file, wanted)
        # A file with a text on each line has no header to repeat.
        if kept and (file.format != "txt" or len(header) > 1):
            rows = without_repeats(header, rows, file, wanted)
        for chunk in limits.chunks(rows, ",".join, flat=True):
            columns = [pa.array(chunk[i :: len(header)], TEXT) for i in kept]
            if wanted.keeps_any:  # The line breaks were left as they are, for the kept columns.
                columns = [pc.replace_substring_regex(own, r"\r\n?", "\n") for own in columns]
            names = [header[i] for i in kept]
            for name, place in kept_places(header, wanted.keeps).items():
                cells = chunk[place :: len(header)]
                names, columns = [*names, name], [*columns, cells_array(cells)]
                if file.format == "xlsx":
                    names, columns = [*names, CELLS + name], [*columns, workbook_cells(cells)]
            yield header, pa.table(columns, names=names)


_READERS: dict[Format, Callable[[DataFile, ColumnRequest], Iterator[Batch]]] = {
    "parquet": read_parquet,
    "arrow": read_arrow,
    "csv": functools.partial(_read_sheets, delimited_tables),
    "tsv": functools.partial(_read_sheets, delimited_tables),
    "xlsx": functools.partial(_read_sheets, workbook_tables),
    "txt": functools.partial(_read_sheets, text_tables),
    "jsonl": read_json,
}
