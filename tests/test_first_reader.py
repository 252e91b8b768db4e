"""Work that the first release left unfinished gets the rows that that release read."""

import pyarrow as pa
import pytest
from pyarrow import parquet as pq

from star_dist.corpus import limits
from tests.saving import SAVERS, opened, read, rows_of, save_xlsx


@pytest.mark.parametrize(
    ("name", "content", "coarse", "expected"),
    [
        ("a.csv", "text\na\n\nb\n", None, [("a", None), ("b", None)]),
        ("a.txt", "a\n\nb\n", None, [("a", None), ("b", None)]),
        ("a.txt", "Call, text\nHi, it broke\n", None, [("it broke", None)]),
        ("a.csv", "text,coarse\ntext,coarse\n", "coarse", [("text", "coarse")]),
        ("a.csv", 'text,coarse\na, "x"\n', "coarse", [("a", '"x"')]),
        ("a.jsonl", '{"text": "a"}\n{"Text": "b"}', None, [("a", None), (None, None)]),
        ("~$a.csv", "text\na\n", None, [("a", None)]),
        ("a.csv", "text,other\na," + "x" * 60, None, [("a", None)]),
    ],
)
def test_text_files(tmp_path, monkeypatch, name, content, coarse, expected):
    monkeypatch.setattr(limits, "ROW_BYTES", 50)
    (tmp_path / name).write_text(content)
    assert read(tmp_path / name, coarse=coarse, reader_version=1) == expected


def test_workbooks_and_floats(tmp_path):
    rows = [["text", "coarse", "id"], ["a", "x", 2e15], ["b"], [], [None, None, None, "stray"]]
    save_xlsx(tmp_path / "a.xlsx", rows, merges=[(1, 2, 1)])
    table = pa.table({"text": ["c"], "coarse": [1.0], "id": [12345678901.0]})
    pq.write_table(table, tmp_path / "b.parquet")
    corpus = opened(*sorted(tmp_path.iterdir()), id="id", reader_version=1)
    assert rows_of(corpus, "text", "label", "id") == [
        ("a", "x", "2e+15"),
        ("b", None, ""),
        (None, None, ""),
        ("c", "1", "1.2345678901e+10"),
    ]


def test_the_list_of_files(tmp_path):
    for name in ("a.txt", "a.ods", "a.xls"):
        SAVERS[name](tmp_path / name, [["text", "coarse"], ["a", "x"]])
    (tmp_path / "b.zip").touch()
    (tmp_path / "link.txt").symlink_to(tmp_path / "a.txt")
    corpus = opened(tmp_path, tmp_path / "a.txt", reader_version=1)
    assert [file.location.name for file in corpus.files] == ["a.txt", "link.txt", "a.txt"]
