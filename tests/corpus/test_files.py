import csv
import gzip
import json
import zipfile

import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import feather
from pyarrow import parquet as pq

from star_dist.corpus import limits
from star_dist.corpus.reader import Column, Corpus
from star_dist.corpus.source import Source
from star_dist.corpus.writer import write_tables
from star_dist.errors import InputError
from star_dist.storage import Location

TEXTS = ['a "quoted", word', "two\nlines; é", "NA", None, "null"]
LABELS = ["1.10", "1.1", "007", "x", None]
TABLE = pa.table({"other": range(5), "text": TEXTS, "coarse": LABELS})


def read(*paths, text=("text",), id=None, encoding="utf-8"):
    label = Column("coarse", "Fix it.")
    corpus = Corpus.open(Source(list(map(str, paths)), text, id=id, encoding=encoding), label)
    return pa.concat_tables(corpus.batches()).drop("padded").to_pydict()


def assert_reads_table(*paths):
    assert read(*paths) == {"text": TEXTS, "label": LABELS, "id": [None] * 5}


def write_csv(path, delimiter=",", encoding="utf-8", end="\n", header=TABLE.column_names, title=""):
    with path.open("w", encoding=encoding, newline=end) as file:
        file.write(title)
        rows = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        rows.writerows([header, *zip(*TABLE.to_pydict().values(), strict=True), []])


def write_excel(path):
    """A cover, the rows over two sheets with a title and margins, and a hidden copy."""
    rows = list(zip(*TABLE.to_pydict().values(), strict=True))
    sheets = {
        "Cover": [["All tickets"]],
        "May": [["Export"], [], TABLE.column_names, rows[0], rows[1]],
        "Empty": [],
        "June": [row[::-1] for row in [TABLE.column_names, *rows[2:]]],
        "Old": [TABLE.column_names, *rows],
    }
    with xlsxwriter.Workbook(path) as book:
        for name, lines in sheets.items():
            sheet = book.add_worksheet(name)
            for number, line in enumerate(lines):
                sheet.write_row(number + 1, 1, line)
        sheet.hide()


def write_stream(path):
    with pa.ipc.new_stream(path, TABLE.schema) as writer:
        writer.write_table(TABLE)


def json_lines():
    rows = ({k: v for k, v in row.items() if v is not None} for row in TABLE.to_pylist())
    return "".join(json.dumps(row) + "\n" for row in rows).replace('"1.10"', "1.10").encode()


def append(path, text):
    path.write_text(path.read_text() + text)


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
    "semicolon.csv": lambda path: write_csv(path, header=["a;b", "text", "coarse"]),
    "wrapped.csv": lambda path: write_csv(path, ";", header=["Ticket\nno.\n1", "text", "coarse"]),
    "survey.csv": lambda path: path.write_text(
        '"Q1\nhow",text,coarse,"Q2\nwhy"\n"","a ""quoted"", word",1.10,\n,"two\nlines; é",1.1,\n'
        ",NA,007,\n,,x,\n,null,,\n"
    ),
    "inches.csv": lambda path: write_csv(path, title='Our 27" screens\n'),
    "commas.txt": write_csv,
    "bars.txt": lambda path: write_csv(path, "|", title="Export\n"),
    "title.csv": lambda path: write_csv(path, ";", title='sep=;\nTickets, "May\n;;\n\nBy:;me;\n'),
    "gaps.csv": lambda path: write_csv(path, title=",,\n\n") or append(path, " \n,\n,,,,\n"),
    "tabs.txt": lambda path: write_csv(path, "\t"),
    "book.xlsx": write_excel,
    "plain.jsonl": lambda path: path.write_bytes(json_lines()),
    "packed.jsonl.gz": lambda path: path.write_bytes(gzip.compress(json_lines())),
}


@pytest.mark.parametrize("batch_rows", [1, 1000])
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(tmp_path, monkeypatch, name, batch_rows):
    monkeypatch.setattr(limits, "BATCH_ROWS", batch_rows)
    WRITERS[name](tmp_path / name)
    assert_reads_table(tmp_path / name)


def test_a_uri_and_a_folder_of_mixed_files(tmp_path):
    pq.write_table(TABLE.slice(0, 2), tmp_path / "part-0.parquet")
    feather.write_feather(TABLE.slice(2).select(["coarse", "text"]), tmp_path / "part-1.arrow")
    for name in ("part-2.csv", "_SUCCESS", ".part-0.parquet.crc", "notes.docx"):
        (tmp_path / name).touch()
    (tmp_path / "state.json").write_text("{\n}")
    assert_reads_table(tmp_path.as_uri())
    assert [f.name for f in Corpus.open(Source([str(tmp_path)], ["text"])).ignored] == [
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
        ("a.csv", b'text,coarse\n"x\nx",y\nx,y,z\n', "line 4: the row has 3 fields"),
        ("a.tsv", b'text\tcoarse\n"open\ty\nx\ty\n', "line 2.*double quote"),
        ("a.csv", "text,coarse\ncafé,y\n".encode("cp1252"), "Save it as UTF-8.*--encoding"),
        ("a.csv", b"Title\n\ntext,coarse\nx,y\nx\n", "line 5: the row has 1 fields.*Add a ','"),
        ("a.txt", b"body\tteam\nx\ty\nx\ty\n", "Its columns are 'body', 'team'"),
        ("a.csv", b"Title\nbody,team\nx,y\nx,y\n", "Its columns are 'body', 'team'"),
        ("a.xlsx", b"text,coarse\n", "Cannot read .*a.xlsx as xlsx"),
        ("a.txt", b"one\ntwo\n", "no column 'coarse'"),
        ("a.json", b'[\n["x", "y"]]', "line 2: not a JSON object .it is an array"),
        ("a.jsonl", b'{"text": {"a": 1}, "coarse": "y"}', "line 1: 'text' holds an.*'text.a'"),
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


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "feather", "csv", "tsv", "jsonl", "xlsx"])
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


@pytest.mark.parametrize("encoding", ["cp1252", "UTF-16", "utf8"])
def test_another_encoding_is_named(tmp_path, encoding):
    write_csv(tmp_path / "a.csv", encoding=encoding.replace("utf8", "utf-8-sig"))
    assert read(tmp_path / "a.csv", encoding=encoding)["text"] == TEXTS
    with pytest.raises(InputError, match="no encoding 'windows'"):
        read(tmp_path / "a.csv", encoding="windows")


def test_a_text_file_has_a_text_a_line_under_whichever_columns_are_asked_for(tmp_path):
    (tmp_path / "a.txt").write_bytes(b'\xef\xbb\xbf"one, two\r\n\r\nNA\tNone\r\nlast')
    (table,) = Corpus.open(Source([str(tmp_path)], ["subject", "body"])).batches()
    assert table["text"].to_pylist() == ['"one, two', None, "NA\tNone", "last"]


def test_a_text_that_looks_like_a_header_and_a_wrapped_header_need_no_notice(tmp_path):
    (tmp_path / "a.txt").write_text("Text, or call me\nmy card is lost\nrefund me\n")
    (tmp_path / "b.csv").write_text('"How was\nit?",text\nfine,hello\n')
    corpus = Corpus.open(Source([str(tmp_path / name) for name in ("a.txt", "b.csv")], ["text"]))
    assert (sum(map(len, corpus.batches())), list(corpus.notes)) == (4, [])


def test_a_folder_gives_notes_and_workbooks_only_if_it_has_nothing_better(tmp_path):
    (tmp_path / "README.txt").write_text("About these files")
    (tmp_path / "~$book.xlsx").write_text("Excel's lock")
    write_excel(tmp_path / "book.xlsx")
    assert_reads_table(tmp_path)
    write_csv(tmp_path / "rows.csv")
    assert_reads_table(tmp_path)


def test_excel_gets_text_as_text_and_long_ids_whole(tmp_path):
    table = pa.table({"text": ["=1+1", "https://a.b"], "coarse": [1.5, 2], "id": [10**17 + 1, 7]})
    write_tables(Location.parse(tmp_path / "out.xlsx"), table.schema, [table])
    assert b"<f>" not in zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml")
    assert read(tmp_path / "out.xlsx", id="id") == {
        "text": ["=1+1", "https://a.b"],
        "label": ["1.5", "2"],
        "id": ["100000000000000001", "7"],
    }
    long = pa.table({"text": ["x" * 40_000]})
    with pytest.raises(InputError, match="32,767 characters"):
        write_tables(Location.parse(tmp_path / "out.xlsx"), long.schema, [long])
