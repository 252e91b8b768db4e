"""Work that the first release left unfinished gets the rows that that release read."""

import json

import pyarrow as pa
import pytest
from pyarrow import parquet as pq

import star_dist
from star_dist import operations
from star_dist.corpus import limits
from star_dist.corpus.source import Source
from star_dist.progress import Progress
from star_dist.sections import RuntimeSettings
from tests.helpers import RELEASED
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


def test_a_sharded_prediction_goes_on_with_the_rows_that_it_had(tmp_path):
    lines = ["ticket,text,coarse", "1,my card,billing", "", '2, "the parcel",delivery']
    lines += [lines[0], "3,,app", '4,"my', 'password",account', "5,the invoice,billing", ""]
    (tmp_path / "a.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    run, begun = RELEASED / "v3/refreshed", tmp_path / "begun"
    # The first release gives these ids to that run and to that file.
    ids = {
        "model_id": "796bfcd2f972c061-a0becddc",
        "fingerprint": "1fd54df839cafb6a27e0c20cff6934cf",
    }
    counts = {"rows": 6, "skipped": 1, "part_rows": 4}
    begun.mkdir()
    (begun / "_manifest.json").write_text(
        json.dumps({"format_version": 2, **ids, "id": "ticket", **counts})
    )
    (last := begun / "rows-000000000004.parquet").write_bytes(b"written before")

    def predict(out):
        source = Source([str(tmp_path / "a.csv")], id="ticket")
        local = RuntimeSettings(engine="local")
        return operations.predict_sharded(str(run), source, str(out), local, Progress())

    assert predict(begun) == (6, 1)
    assert last.read_bytes() == b"written before"
    last.unlink()
    assert predict(begun) == (6, 1)
    rows = pq.read_table(begun)
    texts = ["my card", '"the parcel"', "text", None, "my\npassword", "the invoice"]
    expected = star_dist.load(run).predict(texts)["similarity"].to_pylist()
    assert rows["ticket"].to_pylist() == ["1", "2", "ticket", "3", "4", "5"]
    assert rows["similarity"].to_pylist() == pytest.approx(expected, abs=1e-5)
    assert predict(tmp_path / "new") == (5, 1)
