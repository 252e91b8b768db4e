import csv
import gzip
import json

import pyarrow as pa
import pytest
from pyarrow import feather
from pyarrow import parquet as pq

from star_dist.corpus import formats
from star_dist.corpus.reader import Column, Corpus
from star_dist.corpus.writer import write_tables
from star_dist.errors import InputError
from star_dist.storage import Location

TEXTS = ['a "quoted", word', "two\nlines; é", "NA", None, "null"]
LABELS = ["1.10", "1.1", "007", "x", None]
TABLE = pa.table({"other": range(5), "text": TEXTS, "coarse": LABELS})


def read(*paths, text=("text",), id=None):
    corpus = Corpus.open([str(path) for path in paths], text, Column("coarse", "Fix it."), id)
    return pa.concat_tables(corpus.batches()).to_pydict()


def assert_reads_table(*paths):
    assert read(*paths) == {"text": TEXTS, "label": LABELS, "id": [None] * 5}


def write_csv(path, delimiter=",", encoding="utf-8", end="\n", header=TABLE.column_names):
    with path.open("w", encoding=encoding, newline=end) as file:
        rows = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        rows.writerows([header, *zip(*TABLE.to_pydict().values(), strict=True), []])


def write_stream(path):
    with pa.ipc.new_stream(path, TABLE.schema) as writer:
        writer.write_table(TABLE)


def json_lines():
    rows = ({k: v for k, v in row.items() if v is not None} for row in TABLE.to_pylist())
    return "".join(json.dumps(row) + "\n" for row in rows).replace('"1.10"', "1.10").encode()


WRITERS = {
    "plain.parquet": lambda path: pq.write_table(TABLE, path),
    "dictionary.PARQUET": lambda path: pq.write_table(
        TABLE.set_column(2, "coarse", TABLE["coarse"].dictionary_encode()), path
    ),
    "file.feather": lambda path: feather.write_feather(TABLE, path),
    "stream.arrow": write_stream,
    "plain.csv": write_csv,
    "plain.tsv": lambda path: write_csv(path, "\t"),
    "excel.csv": lambda path: write_csv(path, ";", "utf-8-sig", "\r\n"),
    "headers.csv": lambda path: write_csv(path, header=["Other", " Text", "COARSE "]),
    "comma.tsv": lambda path: write_csv(path, "\t", header=["City, State", "text", "coarse"]),
    "comma.csv": lambda path: write_csv(path, ";", header=["City, State", "text", "coarse"]),
    "plain.jsonl": lambda path: path.write_bytes(json_lines()),
    "packed.jsonl.gz": lambda path: path.write_bytes(gzip.compress(json_lines())),
}


@pytest.mark.parametrize("batch_rows", [1, 1000])
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(tmp_path, monkeypatch, name, batch_rows):
    monkeypatch.setattr(formats, "BATCH_ROWS", batch_rows)
    WRITERS[name](tmp_path / name)
    assert_reads_table(tmp_path / name)


def test_a_uri_and_a_folder_of_mixed_files(tmp_path):
    pq.write_table(TABLE.slice(0, 2), tmp_path / "part-0.parquet")
    feather.write_feather(TABLE.slice(2).select(["coarse", "text"]), tmp_path / "part-1.arrow")
    for name in ("part-2.csv", "_SUCCESS", ".part-0.parquet.crc", "notes.docx"):
        (tmp_path / name).touch()
    (tmp_path / "state.json").write_text("{\n}")
    assert_reads_table(tmp_path.as_uri())
    assert [f.name for f in Corpus.open([str(tmp_path)], ["text"]).ignored] == [
        "notes.docx",
        "state.json",
    ]


def test_a_folder_of_sparks_json_with_half_an_emoji(tmp_path):
    (tmp_path / "part-0.json").write_text('{"text": "cut \\ud83d", "coarse": true}')
    assert read(tmp_path) == {"text": ["cut ?"], "label": ["true"], "id": [None]}


def test_hive_folders_are_columns_of_text(tmp_path):
    for folder in ("coarse=007/day=1", "coarse=__HIVE_DEFAULT_PARTITION__", "coarse=a%2Fb", "_tmp"):
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"text": ["hello"]}), tmp_path / folder / "0.parquet")
    assert read(tmp_path)["label"] == ["007", None, "a/b"]


def test_text_columns_join_and_numbers_become_labels(tmp_path):
    columns = {"subject": ["Hi ", None, " "], "body": ["there", "only", None]}
    table = pa.table({**columns, "coarse": [1.0, 2.5, float("nan")], "ticket": [7, 8, 9]})
    pq.write_table(table, tmp_path / "a.parquet")
    assert read(tmp_path, text=["subject", "body"], id="ticket") == {
        "text": ["Hi there", "only", None],
        "label": ["1", "2.5", None],
        "id": [7, 8, 9],
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"body,team\nx,y\n", "no column 'text'. Its columns are 'body', 'team'.*--text"),
        ("a.jsonl", b'{"text": "x"}\n{"team": 1}', "no column 'coarse'.*'text', 'team'. Fix it"),
        ("a.csv", b"text,coarse,text\nx,y,z\n", "more than one column 'text'"),
        ("a.csv", b'text,coarse\n"x\nx",y\nx,y,z\n', "line 4: the row has 3 fields"),
        ("a.tsv", b'text\tcoarse\n"open\ty\nx\ty\n', "line 2.*double quote"),
        ("a.csv", "text,coarse\ncafé,y\n".encode("cp1252"), "Save it as UTF-8"),
        ("a.json", b'[{"text": "x", "coarse": "y"}]', "line 1: not a JSON object"),
        ("a.jsonl", b'{"text": ["x"], "coarse": "y"}', "line 1: 'text' must be text"),
        ("a.parquet", b"text,coarse\n", "Cannot read .*a.parquet as parquet"),
        ("a.arrow", b"text,coarse\n", "Cannot read .*a.arrow as arrow"),
        ("a.docx", b"", "Cannot tell the format"),
        pytest.param(
            "a.csv", b"text,coarse\n" + b"x" * 1_000_001 + b",y", "row 1.*1,000,000", id="long"
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "feather", "csv", "tsv", "jsonl"])
def test_outputs_read_back(tmp_path, suffix):
    target = tmp_path / "new" / f"out.{suffix}"
    write_tables(Location.parse(target), TABLE.schema, [TABLE.slice(0, 2), TABLE.slice(2)])
    assert_reads_table(target)
    assert list(target.parent.iterdir()) == [target]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    table = pa.table({"name": ["=1+1", "@x", "-a", "+b", "a=b"], "similarity": [-0.5] * 5})
    write_tables(Location.parse(tmp_path / "out.csv"), table.schema, [table])
    assert (tmp_path / "out.csv").read_text().split() == [
        "name,similarity",
        *(f"{name},-0.5" for name in ("'=1+1", "'@x", "'-a", "'+b", "a=b")),
    ]


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    def failing():
        yield TABLE
        raise InputError("bad row")

    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(InputError):
        write_tables(Location.parse(tmp_path / "out.csv"), TABLE.schema, failing())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
