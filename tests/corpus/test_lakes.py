"""Folders as warehouses and data-set libraries write them."""

import gzip
import json
import shutil
import struct
import uuid
import zlib

import datasets
import pyarrow as pa
import pytest
import xlsxwriter
from deltalake import DeltaTable, write_deltalake
from pyarrow import fs
from pyarrow import parquet as pq

from star_dist.corpus.lakes import delta_files
from star_dist.errors import InputError
from star_dist.storage import Location
from tests.saving import opened, read, rows_of

TABLE = pa.table({"text": list("abcd"), "coarse": ["x y/%", "007", "007", None]})
ROWS = [tuple(row.values()) for row in TABLE.to_pylist()]


def test_a_delta_table_gives_its_live_rows(tmp_path):
    table = tmp_path / "lake" / "my tickets"
    write_deltalake(table, TABLE, partition_by=["coarse"])
    DeltaTable(table).delete("text = 'b'")
    DeltaTable(table).create_checkpoint()
    DeltaTable(table).update(new_values={"text": "e"}, predicate="text = 'a'")
    live = [("c", "007"), ("d", None), ("e", "x y/%")]
    assert sorted(read(table)) == sorted(read(table.parent)) == live
    store = Location(fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "lake/my tickets")
    assert [file.location.is_file() for file in delta_files(store)] == [True] * 3
    for part in (table / "coarse=007", shutil.make_archive(tmp_path / "packed", "zip", table)):
        with pytest.raises(InputError, match="Delta format"):
            read(part)


def test_a_deletion_vector_hides_its_rows(tmp_path):
    """The library reads deletion vectors but writes none, so this one follows the protocol."""
    table = tmp_path / "my tickets"
    write_deltalake(table, TABLE, configuration={"delta.enableDeletionVectors": "true"})
    lines = next((table / "_delta_log").glob("*0.json")).read_text().splitlines()
    added = next(action["add"] for action in map(json.loads, lines) if "add" in action)
    bitmap = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 0, 2)
    content = (
        b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    (table / f"deletion_vector_{uuid.UUID(int=0)}.bin").write_bytes(content)
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "cardinality": 2}
    vector["sizeInBytes"] = len(bitmap)
    actions = (
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": {**added, "deletionVector": vector}},
    )
    (table / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert read(table) == ROWS[1::2]
    store = Location(fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), table.name)
    assert [file.deleted for file in delta_files(store)] == [[0, 2]]


@pytest.mark.parametrize(
    ("kind", "mark"),
    [("Iceberg", "metadata/v2.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_other_table_formats_are_refused_by_name(tmp_path, kind, mark):
    for name in (mark, "data/a.parquet"):
        (tmp_path / "table" / name).parent.mkdir(parents=True)
        pq.write_table(TABLE, tmp_path / "table" / name)
    for path in ("", "table", "table/data"):
        with pytest.raises(InputError, match=f"{kind} format.*Export its rows"):
            read(tmp_path / path)


def test_files_with_no_suffix_are_known_by_their_start(tmp_path):
    (folder := tmp_path / "out" / "coarse=x").mkdir(parents=True)
    pq.write_table(TABLE.select(["text"]), folder / "20250304_091011_00012_abcde")
    for name in ("README", "query-manifest.csv", "manifest"):
        (folder.parent / name).write_text('{"entries": []}')
    expected = [(text, "x") for text in "abcd"]
    assert read(folder.parent) == read(shutil.make_archive(tmp_path / "a", "zip", folder.parent))
    assert read(folder.parent) == expected
    (tmp_path / "000000_0.gz").write_bytes(gzip.compress(b'{"text": "a", "coarse": "x"}\n'))
    assert read(tmp_path / "000000_0.gz") == expected[:1]


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_a_column_that_was_added_is_empty_in_older_files(tmp_path, suffix):
    frame = TABLE.append_column("Shop", [[1, 2, 3, 4]]).to_pandas()
    for name, part in {"1": frame[["text"]][:2], "2": frame[2:], "3": frame[:1]}.items():
        if suffix == "jsonl":
            part.to_json(tmp_path / f"{name}.jsonl", orient="records", lines=True)
        else:
            getattr(part, f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    corpus = opened(tmp_path, by=["shop"], keep=["shop"])
    expected = [(None, None), (None, None), ("007", "3"), (None, "4"), ("x y/%", "1")]
    assert rows_of(corpus, "label", "by-0") == expected
    assert corpus.kept_schema().types == [pa.string() if suffix == "csv" else pa.int64()]
    assert len(corpus.notes) == 2
    with pytest.raises(InputError, match="no column 'city'"):
        opened(tmp_path, by=["city"])


def test_an_older_sheet_is_read_but_a_renamed_label_is_refused(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        for rows in ([["text"], ["a"]], [["text", "shop"], ["b", "web"]]):
            sheet = book.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    found = rows_of(opened(tmp_path, coarse=None, by=["shop"]), "text", "by-0")
    assert found == [("a", None), ("b", "web")]
    pq.write_table(TABLE, tmp_path / "1.parquet")
    pq.write_table(TABLE.rename_columns(["text", "team"]), tmp_path / "2.parquet")
    with pytest.raises(InputError, match="no column 'coarse'"):
        read(tmp_path)


def test_minus_one_is_no_label_only_in_a_class_label(tmp_path):
    data = datasets.Dataset.from_dict({"text": list("ab"), "coarse": [1, -1]})
    data.to_parquet(tmp_path / "plain.parquet")
    data.cast_column("coarse", datasets.ClassLabel(names=["x", "y"])).to_parquet(tmp_path / "a.pq")
    assert read(tmp_path / "plain.parquet") == [("a", "1"), ("b", "-1")]
    found = rows_of(opened(tmp_path / "a.pq", by=["coarse"]), "label", "by-0")
    assert found == [("1", "y"), (None, None)]
