"""predict's confidence, its next likeliest categories, and the user's own columns."""

import csv
import datetime
import json
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet as pq
from python_calamine import CalamineWorkbook

import star_dist
from star_dist import operations
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.progress import Progress
from star_dist.sections import RuntimeSettings
from tests.helpers import DEMO, RELEASED, demo_rows, edit_names

RUN = str(RELEASED / "v4/adapter")
OURS = ["category", "name", "coarse", "similarity", "outlier", "row", "confidence"]
TABLE = pa.table(
    {
        "zip": ["00501", "10001", None],
        "text": ["my card", None, "=the parcel"],
        "amount": [1.5, -2.25, None],
        "count": [1, None, 3],
        "day": [datetime.date(2025, 3, 4), None, datetime.date(2025, 3, 5)],
        "name": ["a", "b", "c"],
    }
)
NAMES = [*TABLE.column_names[:-1], "name (input)"]


def predicted(source, out, top=1, **columns):
    operations.predict(RUN, Source([str(source)], **columns), str(out), Progress(), top)
    return out


def write(file):
    rows = [TABLE.column_names, *(row.values() for row in TABLE.to_pylist())]
    if file.suffix == ".parquet":
        pq.write_table(TABLE, file)
    elif file.suffix == ".csv":
        with file.open("w", newline="") as stream:
            csv.writer(stream).writerows(rows)
    else:
        options = {"default_date_format": "yyyy-mm-dd", "strings_to_formulas": False}
        with xlsxwriter.Workbook(file, options) as book:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return file


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
def test_kept_columns_have_their_order_and_types_and_a_clash_loses_neither(tmp_path, suffix):
    table = pq.read_table(
        predicted(write(tmp_path / f"in{suffix}"), tmp_path / "o.parquet", keep=None)
    )
    assert table.column_names == [*NAMES, *OURS]
    assert table.select(NAMES).equals(TABLE.rename_columns(NAMES))
    assert table["category"].is_null().to_pylist() == [False, True, False]


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".csv"])
def test_a_workbook_has_typed_cells_filters_and_a_sheet_of_totals(tmp_path, suffix):
    out = predicted(write(tmp_path / f"in{suffix}"), tmp_path / "out.xlsx", keep=None)
    book = CalamineWorkbook.from_path(out)
    _, first, second, third = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert first[:5] == ["00501", "my card", 1.5, 1, datetime.date(2025, 3, 4)]
    assert (second[2], third[1]) == (-2.25, "=the parcel")
    header, *totals = book.get_sheet_by_name("Categories", load_merged_cells=False).to_python()
    assert sum(row[header.index("rows")] for row in totals) == 3
    sheet = zipfile.ZipFile(out).read("xl/worksheets/sheet1.xml")
    assert (
        b'state="frozen"' in sheet and b'<autoFilter ref="A1:M4"' in sheet and b"<f>" not in sheet
    )


def cells_of(file):
    return list(openpyxl.load_workbook(file).worksheets[0].iter_cols(min_row=2))


def test_what_a_csv_file_spells_stays_as_it_is(tmp_path):
    columns = {
        "text": ["my card", " a\r\nb "],
        "version": ["1.10", "2.0"],
        "price": ["10.50", "3"],
        "phone": ["+447700900123", "-"],
        "time": ["2025-03-14T09:30", "2025-03-14"],
        "markup": ["<r>x</r>", "a_x0041_b"],
    }
    with (file := tmp_path / "in.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([columns, *zip(*columns.values(), strict=True)])
    book = CalamineWorkbook.from_path(predicted(file, tmp_path / "out.xlsx", keep=None))
    with predicted(file, tmp_path / "out.csv", keep=None).open(newline="") as stream:
        for rows in (
            book.get_sheet_by_index(0, load_merged_cells=False).to_python(),
            list(csv.reader(stream)),
        ):
            assert columns.items() <= {name: own for name, *own in zip(*rows, strict=True)}.items()


def test_a_workbooks_cells_keep_their_types_formats_and_links(tmp_path):
    book = openpyxl.Workbook()
    (sheet := book.active).append(["text", "zip", "share", "mixed", "link", "formula"])
    sheet.append(["my card", 501, 0.256, 1.5, "Ticket", "=B2*2"])
    sheet.append(["the app", 10001, 1, datetime.datetime(2025, 1, 2, 9, 30), 7, "#N/A"])
    sheet.append(["a box", None, None, True])
    for name, format in {"B2": "00000", "B3": "00000", "C2": "0.0%", "C3": "0%"}.items():
        sheet[name].number_format = format
    sheet["E2"].hyperlink, sheet["E3"].hyperlink = "https://example.com/1?a=b", "mailto:a@b.c"
    book.save(file := tmp_path / "in.xlsx")

    def content(column):
        return [(c.value, c.number_format, c.hyperlink and c.hyperlink.target) for c in column]

    written = cells_of(predicted(file, tmp_path / "out.xlsx", keep=None))
    assert list(map(content, written[:6])) == list(map(content, cells_of(file)))
    assert written[5][0].data_type == "s"
    for columns in ({"keep": None}, {"id": "zip"}):
        table = pq.read_table(predicted(file, tmp_path / "out.parquet", **columns))
        assert table["zip"].to_pylist()[:2] == ["00501", "10001"]


def test_what_excel_cannot_hold_is_written_as_text_or_refused(tmp_path):
    paris = datetime.datetime(2025, 3, 4, 9, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))
    columns = {
        "text": ["my card", "a box"],
        "exact": [Decimal("1.50"), Decimal("1234567890123456.78")],
        "time": [datetime.datetime(1900, 3, 1, 12), datetime.datetime(1900, 1, 1, 12)],
        "wait": [datetime.timedelta(hours=30), datetime.timedelta(hours=-2)],
        "zoned": [paris, None],
    }
    pq.write_table(pa.table(columns), file := tmp_path / "in.parquet")
    _, exact, time, wait, zoned, *_ = cells_of(predicted(file, tmp_path / "o.xlsx", keep=None))
    assert [cell.value for cell in exact] == [1.5, "1234567890123456.78"]
    assert [cell.value for cell in time] == [columns["time"][0], "1900-01-01 12:00:00"]
    assert [cell.value for cell in wait] == [columns["wait"][0], "-2:00:00"]
    assert (exact[0].number_format, zoned[0].value.hour) == ("0.00", 9)
    assert zoned[0].number_format.endswith('"+0100"')
    pq.write_table(pa.table({"text": ["my card"], "emoji": ["😀" * 20_000]}), file)
    with pytest.raises(InputError, match="32,767 characters"):
        predicted(file, tmp_path / "o.xlsx", keep=None)


def test_json_keeps_numbers_and_lists_and_keys_that_come_late(tmp_path):
    records = [{"text": "my card", "n": 1, "tags": ["x"]}, {"text": "app", "n": 2.5, "late": True}]
    (file := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    lines = predicted(file, tmp_path / "out.jsonl", keep=None).read_text().splitlines()
    for line, record in zip(lines, records, strict=True):
        assert record.items() <= json.loads(line).items()
    file.write_text('{"text": "app", "empty": {}}')
    assert (
        pq.read_table(predicted(file, tmp_path / "o.parquet", keep=None))["empty"][0].as_py()
        == "{}"
    )


def test_an_id_cannot_have_a_name_of_ours_and_a_missing_column_is_named(tmp_path):
    (file := tmp_path / "in.csv").write_text("text,confidence,more\nmy card,x,-5\n")
    with pytest.raises(InputError, match="Rename the id column"):
        predicted(file, tmp_path / "out.csv", id="confidence")
    with pytest.raises(InputError, match=r"no column 'less'.*--keep"):
        predicted(file, tmp_path / "out.csv", keep=["less"])


def test_shards_take_the_same_flags_and_refuse_to_go_on_with_others(tmp_path):
    file, runtime = write(tmp_path / "in.parquet"), RuntimeSettings(engine="local")
    whole = pq.read_table(predicted(file, tmp_path / "out.parquet", 2, keep=["day", "name"]))
    arguments = (
        Source([str(file)], keep=["day", "name"]),
        str(tmp_path / "out"),
        runtime,
        Progress(),
    )
    operations.predict_sharded(RUN, *arguments, top=2)
    assert pq.read_table(tmp_path / "out").select(whole.column_names).equals(whole)
    with pytest.raises(InputError, match="other columns"):
        operations.predict_sharded(RUN, *arguments)


def test_confidence_ranks_the_categories_and_merged_ones_pool_it(teachable_run):
    texts = [row["text"] for row in demo_rows()]
    model = star_dist.load(teachable_run)
    table = model.predict(texts, top=3)
    chances = np.stack([table[f"confidence{n}"].to_numpy() for n in ("", "_2", "_3")])
    assert (np.diff(chances, axis=0) <= 0).all() and (chances.sum(axis=0) <= 1.001).all()
    assert model.predict(["Quantum chromodynamics"])["confidence"][0].as_py() < 0.3

    first, second = (table[name][0].as_py() for name in ("category", "category_2"))
    edit_names(teachable_run, {second: {"merge_into": first}})
    operations.report(str(teachable_run), Progress())
    merged = star_dist.load(teachable_run).predict(texts)["confidence"].to_numpy()
    assert merged[0] == pytest.approx(chances[:2, 0].sum(), abs=1e-4)
    stored = pq.read_table(teachable_run / "assignments")["confidence"]
    within = star_dist.load(teachable_run).predict(str(DEMO))["confidence"]
    np.testing.assert_allclose(stored, within, atol=1e-3)
