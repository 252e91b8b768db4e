"""Files as help desks, spreadsheets and data frames really save them."""

import json
import os
import zipfile

import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet as pq

from star_dist.corpus import limits
from star_dist.corpus.writer import output_format
from star_dist.errors import InputError
from star_dist.storage import Location
from tests.saving import WORKBOOKS, opened, read, rows_of, save_xlsx

CLEAN = [("card lost", "bank"), ("box late", "post")]
CSV = "text,coarse\ncard lost,bank\nbox late,post\n"


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "lines",
    [
        ["Do you answer by mail, text", "Hello, my box is late", "Fine, thanks"],
        ["I can neither call, text, nor browse", "Well, it broke", "Yes, twice", "No"],
        ["First,second", "call,text", "third,fourth"],
        ["a\ttext", "no tab here", "nor here"],
        ["text"],
    ],
)
def test_prose_that_mentions_the_column_is_a_text_a_line(saved, lines):
    assert read(saved("a.txt", "\n".join(lines)), coarse=None) == [(line, None) for line in lines]


@pytest.mark.parametrize("header", ["id,text", "id\ttext", "id | text"])
def test_a_table_in_a_text_file_needs_only_the_one_column(saved, header):
    file = saved("a.txt", f"Export\n{header}\n" + header.replace("id", "1").replace("text", "hi"))
    assert read(file, coarse=None) == [("hi", None)]


def test_a_file_that_does_not_quote_gets_the_flag_named(saved):
    file = saved("a.tsv", 'text\tcoarse\n"it broke\tapp\nlate\tpost\na 27"\tshop\n')
    with pytest.raises(InputError, match=r"lines 2 to 4.*--no-quotes"):
        read(file)
    assert read(file, quotes=False) == [('"it broke', "app"), ("late", "post"), ('a 27"', "shop")]
    with pytest.raises(InputError, match="--no-quotes"):
        read(saved("b.tsv", 'text\tcoarse\n"Gold" costs more\tshop\n'))
    assert not opened(saved("c.tsv", 'text\tcoarse\n"two\nlines"\tapp\n')).notes


@pytest.mark.parametrize(("name", "header"), [("a.csv", "text\r\n"), ("a.txt", "")])
def test_a_blank_line_in_one_column_keeps_its_place(saved, name, header):
    file = saved(name, f"{header}\r\na\r\n\r\n\r\nb\r\n\r\n")
    assert [text for text, _ in read(file, coarse=None)] == [None, "a", None, None, "b"]


def test_a_blank_line_in_a_wider_table_is_no_row_and_is_noted(saved):
    corpus = opened(saved("a.csv", CSV.replace("bank\n", "bank\n\n")))
    assert rows_of(corpus) == CLEAN
    assert "line 3" in corpus.notes[0]


@pytest.mark.parametrize("name", WORKBOOKS)
def test_a_workbook_keeps_empty_rows_and_fills_merged_cells(tmp_path, name):
    rows = [[None, "x", "a"], [None, None, "b"], [], [None, None, "c"], [None, "y", "d"]]
    rows = [[], [None, "coarse", "text"], *rows, [None, None, "e"], [], ["a note in the margin"]]
    WORKBOOKS[name](tmp_path / name, rows, merges=[(2, 3, 1), (6, 7, 1)])
    expected = [("a", "x"), ("b", "x"), (None, None), ("c", None), ("d", "y"), ("e", "y")]
    assert read(tmp_path) == expected


@pytest.mark.parametrize("stray", ["Z1048576", "XFD1048576", "XFD9"])
def test_a_stray_cell_changes_nothing(tmp_path, stray):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet, notes = book.add_worksheet(), book.add_worksheet()
        sheet.write_row("C3", ["text", None, "coarse"])
        sheet.write_column("C4", ["a", None, "b"])
        sheet.merge_range("E4:E6", "x")
        sheet.write(stray, "oops")
        notes.write("A1", "About")
        notes.write("XFD1048576", "oops")
    assert read(tmp_path) == [("a", "x"), (None, None), ("b", "x")]


def test_a_long_gap_in_a_sheet_is_closed_with_a_notice(tmp_path):
    save_xlsx(tmp_path / "a.xlsx", [["text", "coarse"], CLEAN[0], *[[]] * 5000, CLEAN[1]])
    corpus = opened(tmp_path)
    assert rows_of(corpus) == CLEAN
    assert "row 5,003" in corpus.notes[0]


def test_whole_numbers_have_all_their_digits(tmp_path):
    numbers = [98765432101.0, None, 2e15, 0.5]
    pq.write_table(pa.table({"text": list("abcd"), "n": numbers}), tmp_path / "a.parquet")
    save_xlsx(tmp_path / "a.xlsx", [["text", "n"], *zip("abcd", numbers, strict=True)])
    for file in tmp_path.iterdir():
        found = rows_of(opened(file, coarse="n", id="n"), "label", "id")
        assert [label for label, _ in found] == ["98765432101", None, "2000000000000000", "0.5"]
        assert found[0][1] == "98765432101"


@pytest.mark.parametrize(
    "second",
    [
        "text,coarse\nbox late,post",
        '\ufeff"text","coarse"\nbox late,post',
        "Text,COARSE\nbox late,post",
        "coarse,text\npost,box late",
    ],
)
def test_a_repeated_header_is_skipped_with_one_notice(saved, monkeypatch, second):
    file = saved("a.csv", f"text,coarse\ncard lost,bank\n{second}")
    late = []
    assert len(list(opened(file).batches(late.append))) == 1
    assert (len(opened(file).notes), late) == (1, [])
    monkeypatch.setattr(limits, "BATCH_ROWS", 1)
    assert read(file) == CLEAN
    list(opened(file).named_batches(late.append))
    assert late == [f"Repeated headers are skipped: {file} has one after row 1."]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text, "coarse"\n"card lost", "bank"\n box late,  post\n'),
        ("a.csv", "text,coarse,coarse,text,text\ncard,,bank,,lost\nbox late,post,shop,,\n"),
        ("a.jsonl", '{"text":"card lost","Coarse":"bank"}\n{"TEXT ":"box late","coarse":"post"}'),
        ("a.json", '[{"text":"card lost","coarse":"bank"}][{"text":"box late","coarse":"post"}]'),
        ("a.json", '{\n"text":"card lost","coarse":"bank"\n}\n{"text":"box late","coarse":"post"}'),
        (
            "a.jsonl",
            '{"text":["card",null,"lost"],"coarse":["bank","app"]}\n'
            '\ufeff{"text":"box late","coarse":"post"}',
        ),
    ],
)
def test_an_untidy_file_reads_as_a_clean_one(saved, name, content):
    assert read(saved(name, content)) == CLEAN


def test_a_repeated_id_is_refused(saved):
    with pytest.raises(InputError, match="more than one column 'id'"):
        opened(saved("a.csv", "id,text,coarse,id\n1,a,b,2\n"), id="id")


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_nested_fields_and_conversations(tmp_path, suffix):
    talk = [("system", "Be kind."), ("user", "card"), ("assistant", None), ("user", "lost")]
    tickets = [
        {
            "Fields": {"summary": "card lost", "team": {"name": "bank"}},
            "parts": [{"name": "bank"}, {"name": "app"}],
            "messages": [{"role": role, "content": content} for role, content in talk],
        },
        {"Fields": None, "parts": None, "messages": []},
    ]
    file = tmp_path / f"a.{suffix}"
    if suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(tickets), file)
    else:
        file.write_text("\n".join(map(json.dumps, tickets)))
    expected = [CLEAN[0], (None, None)]
    assert read(file, text=["fields.summary"], coarse="fields.team.name") == expected
    assert read(file, text=["messages"], coarse="parts.name") == expected
    with pytest.raises(InputError, match=r"(?i)Name one of its fields: 'fields\.summary'"):
        read(file, text=["fields"], coarse=None)
    with pytest.raises(InputError, match=r"no column 'fields\.title'.*'Fields\.summary'"):
        read(file, text=["fields.title"], coarse=None)


def test_a_message_of_blocks_gives_its_words(saved):
    blocks = [{"type": "image_url", "image_url": {}}, {"type": "text", "text": "card lost"}]
    record = {"text": [{"role": "user", "content": blocks}], "coarse": "bank"}
    assert read(saved("a.jsonl", json.dumps(record))) == CLEAN[:1]


def test_a_zip_is_read_like_a_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("coarse=post/rows.csv", "text\nbox late\n")
        archive.writestr("coarse=bank/rows.csv", "text\ncard lost\n")
        archive.writestr("__MACOSX/._rows.csv", "\0")
        archive.writestr("README.txt", "About")
    corpus = opened(tmp_path)
    assert (rows_of(corpus), [file.name for file in corpus.ignored]) == (CLEAN, ["README.txt"])


@pytest.mark.parametrize("suffix", ["xls", "xlsm", "ods", "zip"])
def test_a_format_that_is_only_read_is_no_output(tmp_path, suffix):
    with pytest.raises(InputError, match="Cannot write"):
        output_format(Location.parse(tmp_path / f"out.{suffix}"))


def test_a_file_is_read_once_by_whatever_names(tmp_path, saved):
    file = saved("a.csv", CSV)
    (tmp_path / "soft.csv").symlink_to(file)
    (tmp_path / "hard.csv").hardlink_to(file)
    (tmp_path / "circle").symlink_to(tmp_path)
    corpus = opened(tmp_path, file, file.as_uri(), saved("~$a.xlsx", "Excel's lock"))
    assert rows_of(corpus) == CLEAN
    assert "read once: 4" in corpus.notes[0]
    with pytest.raises(InputError, match="lock file"):
        opened(tmp_path / "~$a.xlsx")


def test_a_name_need_not_be_utf_8(tmp_path, saved):
    file = saved(os.fsdecode(b"caf\xe9.csv"), CSV)
    assert read(file) == read(tmp_path) == CLEAN
    assert str(opened(file).files[0]).endswith("caf\\xe9.csv")


def test_a_files_size_is_its_own(tmp_path, saved):
    saved(os.fsdecode(b"caf\xe9.csv"), CSV)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", CSV * 50)
        archive.writestr("b.csv", CSV)
    files = opened(*sorted(tmp_path.iterdir())).files
    assert [file.size() for file in files] == [50 * len(CSV), len(CSV), len(CSV)]


def test_the_list_of_columns_is_short_and_has_the_likeliest(saved):
    header = ",".join([*(f"field {n} " + "x" * 500 for n in range(1000)), "texts"])
    with pytest.raises(InputError, match=r"are 'texts', 'field 0.*and 971 more") as error:
        read(saved("a.csv", header))
    assert len(str(error.value)) < 3000
