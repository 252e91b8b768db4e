"""JSON as APIs, labelling tools and data frames write it."""

import json

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet as pq

from star_dist.corpus.kept import KEPT
from star_dist.errors import InputError
from tests.saving import opened, read, rows_of

CLEAN = [("card lost", "1.10"), ("box late", "post")]
RECORDS = [{"text": text, "coarse": label, "n": n} for n, (text, label) in enumerate(CLEAN)]


def saved(folder, *values):
    (folder / "a.json").write_text("\n".join(map(json.dumps, values)))
    return folder / "a.json"


@pytest.mark.parametrize(
    ("path", "values"),
    [
        ("mails", [{"mails": [None, *({**own, "from": "a@b.c"} for own in RECORDS)]}]),
        ("tickets", [{"id": "export-1", "tickets": RECORDS}]),
        ("result", [{"result": [record]} for record in RECORDS]),
        ("data.rows", [{"data": {"rows": RECORDS}, "errors": [], "users": [{"name": "a"}]}]),
        ("items", [{"items": own, "next_page": None} for own in (RECORDS[:1], RECORDS[1:], [])]),
        ("items", [[{"items": [record], "offset": 0} for record in RECORDS]]),
    ],
)
def test_records_inside_an_object_go_by_plain_or_dotted_names(tmp_path, path, values):
    file = saved(tmp_path, *values)
    for prefix in ("", f"{path}."):
        corpus = opened(file, text=[f"{prefix}text"], coarse=f"{prefix}coarse", keep=None)
        assert rows_of(corpus) == CLEAN
        assert rows_of(corpus, f"{KEPT}{prefix}n") == [(0,), (1,)]


def test_hits_of_a_search(tmp_path):
    file = saved(tmp_path, {"took": 3, "hits": {"hits": [{"_source": own} for own in RECORDS]}})
    for prefix in ("_source.", "hits.hits._source."):
        assert read(file, text=[f"{prefix}text"], coarse=f"{prefix}coarse") == CLEAN


def test_a_wrong_name_shows_the_columns_of_the_records(tmp_path):
    with pytest.raises(InputError, match="Its columns are 'text', 'coarse', 'n'"):
        read(saved(tmp_path, {"records": RECORDS}), text=["body"])


def test_two_lists_of_records_are_ambiguous(tmp_path):
    file = saved(tmp_path, {"open": RECORDS, "closed": RECORDS[:1]})
    with pytest.raises(InputError, match=r"each of 'open', 'closed'.*'open\.text'"):
        read(file)
    assert read(file, text=["open.text"], coarse="open.coarse") == CLEAN


def test_one_ticket_or_conversation_stays_one_row(tmp_path):
    for record in ({"id": 7, "all": RECORDS}, {"all": [{"role": "user", **r} for r in RECORDS]}):
        found = read(saved(tmp_path, record), text=["all.text"], coarse=None)
        assert found == [("card lost box late", None)]


@pytest.mark.parametrize("orient", ["columns", "split", "table", "index", "records", "list"])
def test_the_layouts_of_pandas(tmp_path, orient):
    frame = pd.DataFrame(RECORDS)
    value = frame.to_dict("list") if orient == "list" else json.loads(frame.to_json(orient=orient))
    assert read(saved(tmp_path, value)) == CLEAN


@pytest.mark.parametrize("name", ["a.json", "a.parquet"])
def test_a_field_inside_lists_of_lists_is_read_and_can_be_kept(tmp_path, name):
    tasks = [
        {"data": {"text": text}, "annotations": [{"result": [{"value": {"choices": [label]}}]}]}
        for text, label in CLEAN
    ] + [{"data": {"text": "new"}, "annotations": []}]
    saved(tmp_path, tasks)
    pq.write_table(pa.Table.from_pylist(tasks), tmp_path / "a.parquet")
    label = "annotations.result.value.choices"
    corpus = opened(tmp_path / name, text=["data.text"], coarse=label, keep=["data.text"])
    assert rows_of(corpus) == [*CLEAN, ("new", None)]
    assert rows_of(corpus, f"{KEPT}data.text") == [("card lost",), ("box late",), ("new",)]
