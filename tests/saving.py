"""One table, saved in each supported format by the library that users would save it with."""

import csv
import gzip
import json
import zipfile

import polars as pl
import pyarrow as pa
import xlsxwriter
import xlwt
from odf import opendocument, table, teletype, text
from pyarrow import feather
from pyarrow import parquet as pq

from star_dist.corpus.reader import Corpus
from star_dist.corpus.source import Source


def opened(*paths, text=("text",), coarse="coarse", **options):
    return Corpus.open(Source(list(map(str, paths)), text, coarse, **options))


def rows_of(corpus, *columns):
    """Each row's text and label, or the `columns`."""
    names = columns or ("text", "label")
    rows = (row for batch in corpus.batches() for row in batch.to_pylist())
    return [tuple(row[name] for name in names) for row in rows]


def read(*paths, **options):
    return rows_of(opened(*paths, **options))


def save_delimited(path, rows, **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def save_xlsx(path, rows, merges=()):
    """A merge is its first row, its last row and its column."""
    options = {"strings_to_formulas": False, "strings_to_urls": False}
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet()
        for top, bottom, column in merges:
            sheet.merge_range(top, column, bottom, column, None)
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)


def save_xls(path, rows, merges=()):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Tickets", cell_overwrite_ok=True)
    for top, bottom, column in merges:
        sheet.merge(top, bottom, column, column)
    for number, row in enumerate(rows):
        for column, value in enumerate(row):
            if value is not None:
                sheet.write(number, column, value)
    book.save(str(path))


def save_ods(path, rows, merges=()):
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="Tickets")
    for number, row in enumerate(rows):
        sheet.addElement(line := table.TableRow())
        for column, value in enumerate(row or [None]):
            line.addElement(cell := table.TableCell())
            for top, bottom, merged in merges:
                if (top, merged) == (number, column):
                    cell.setAttribute("numberrowsspanned", bottom - top + 1)
            if value is not None:
                cell.setAttribute("valuetype", "string")
                for part in value.split("\n"):
                    cell.addElement(paragraph := text.P())
                    teletype.addTextToElement(paragraph, part)
    book.spreadsheet.addElement(sheet)
    book.save(str(path))


def records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def arrow(rows):
    return pa.Table.from_pylist(records(rows), pa.schema((name, pa.string()) for name in rows[0]))


def json_lines(rows):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records(rows))


def save_zip(path, rows, name):
    SAVERS[name](path.with_name(name), rows)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path.with_name(name), f"export/{name}")


def save_categorical(path, rows):
    pl.from_arrow(arrow(rows)).with_columns(pl.col("coarse").cast(pl.Categorical)).write_ipc(path)


WORKBOOKS = {"a.xlsx": save_xlsx, "a.xlsm": save_xlsx, "a.xls": save_xls, "a.ods": save_ods}
SAVERS = {
    "a.csv": save_delimited,
    "semicolons.csv": lambda path, rows: save_delimited(path, rows, delimiter=";"),
    "quoted.csv": lambda path, rows: save_delimited(path, rows, quoting=csv.QUOTE_ALL),
    "a.tsv": lambda path, rows: save_delimited(path, rows, delimiter="\t"),
    "a.txt": lambda path, rows: save_delimited(path, rows, delimiter="\t"),
    "a.jsonl": lambda path, rows: path.write_bytes(json_lines(rows).encode()),
    "a.jsonl.gz": lambda path, rows: path.write_bytes(gzip.compress(json_lines(rows).encode())),
    "a.json": lambda path, rows: path.write_text(json.dumps(records(rows), indent=1)),
    "a.parquet": lambda path, rows: pq.write_table(arrow(rows), path),
    "a.feather": lambda path, rows: feather.write_feather(arrow(rows), path),
    "polars.arrow": save_categorical,
    "csv.zip": lambda path, rows: save_zip(path, rows, "a.csv"),
    "parquet.zip": lambda path, rows: save_zip(path, rows, "a.parquet"),
    **WORKBOOKS,
}
