"""Tables → one file, in the format that its suffix names."""

import csv
import io
import itertools
import json
from collections.abc import Iterable

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import parquet as pq

from star_dist.corpus.files import Format, format_of
from star_dist.errors import InputError
from star_dist.storage import Location


def output_format(target: Location) -> Format:
    kind = format_of(target.name)
    # Inputs may be .json or compressed. An output of that name would not be what it claims.
    if kind is None or target.name.lower().endswith((".json", ".gz")) or target.is_dir():
        raise InputError(
            f"Cannot write {target}. Give a file that ends in .parquet, .csv, .tsv, .jsonl, "
            ".arrow or .feather."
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


def _for_spreadsheet(values: pa.Array | pa.ChunkedArray) -> list[object]:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        values = pc.replace_substring_regex(values, r"^([=+\-@\t\r])", r"'\1")
    return values.to_pylist()
