"""names.csv, and what follows it."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet as pq

from star_dist import operations
from star_dist.categories.catalog import Catalog
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.model.names_file import Edits
from star_dist.model.results import apply_edits, edited_id, read_edits, set_edits_aside
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from tests.helpers import DEMO, RELEASED, categories_of, edit_names

CATALOG = Catalog(np.eye(4, dtype=np.float32), list("abcd"), list("xxyy"), ids=[0, 1, 5, 9])


def read(tmp_path, content):
    (tmp_path / "names.csv").write_bytes(content)
    return Edits.read(Location.parse(tmp_path / "names.csv"), CATALOG)


NAMED = ["category", "name", "coarse", "outlier"]


def test_edits_reach_every_result_and_can_be_taken_back(own_run, tmp_path):
    folder, before = RunFolder(Location.parse(own_run)), categories_of(own_run)
    saved, names = pq.read_table(own_run / "assignments"), (own_run / "names.csv").read_bytes()
    model = {file: file.read_bytes() for file in (own_run / "model").glob("*.*")}
    first_id = edited_id(folder, read_edits(folder))
    edit_names(own_run, {0: {"name": "Größe", "description": "Both"}, 11: {"merge_into": 0}})

    operations.predict(str(own_run), Source([str(DEMO)]), str(tmp_path / "p.parquet"), Progress())
    operations.report(str(own_run), Progress())
    edited, merged = pq.read_table(own_run / "assignments"), categories_of(own_run)
    predicted = pq.read_table(tmp_path / "p.parquet")
    assert predicted.select(NAMED).equals(edited.select(NAMED))
    assert edited["category"].to_pylist() == [id % 11 for id in saved["category"].to_pylist()]
    assert list(merged) == list(range(11))
    assert merged[0]["size"] == before[0]["size"] + before[11]["size"]
    assert merged[0]["size"] == edited["name"].to_pylist().count("Größe")
    assert "Größe" in (own_run / "report.html").read_text()
    assert edited_id(folder, read_edits(folder)) != first_id
    assert model == {file: file.read_bytes() for file in model}

    (own_run / "names.csv").unlink()
    operations.report(str(own_run), Progress())
    assert pq.read_table(own_run / "assignments").equals(saved)
    assert categories_of(own_run) == before
    assert (own_run / "names.csv").read_bytes() == names


@pytest.mark.parametrize(
    "content",
    [
        "id,name,merge_into\n0,é,\n1,,5\n5,c,0\n",
        "id,name,Merge into\n0,é,\n1,,5.0\n5,c,0.0\n",
        "id,name,Merge into,merge_into\n0,é,,\n1,,,5\n5,c,,0\n",
        "\ufeff ID ;Merge_Into;Name;note\r\n5;0;c;x\r\n;;;\r\n1; 5 ;;\r\n0;0; é ;\r\n",
    ],
)
def test_merges_chain_however_the_file_was_saved(tmp_path, content):
    edited = read(tmp_path, content.encode()).applied()
    assert (edited.ids, edited.names, edited.coarse) == ([0, 0, 0, 9], list("éééd"), list("xxxy"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,name\n2,a\n", "id is '2'"),
        (b"id,name\n,a\n", "id is ''"),
        (b"id,name,merge_into\n0,a,b\n", "merge_into is 'b'"),
        (b"id,name\n0,a\n0,b\n", "two rows with the id 0"),
        (b"id,name,merge_into\n0,a,1\n1,b,5\n5,c,1\n", "circle"),
        (b"id,name\n0,a,b\n", "line 2"),
        (b"id,name\n0,\xe9\n", "CSV UTF-8"),
        (b"", "columns id and name"),
    ],
)
def test_mistakes_are_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_writing_keeps_added_columns_and_formulas_stay_text(tmp_path):
    file = Location.parse(tmp_path / "names.csv")
    categories = [{"id": id, "name": "n", "coarse": "@x", "size": 1} for id in CATALOG.ids]
    read(tmp_path, b"id,name,Owner\n5,=1+1,sales\n").write(file, categories)
    row = list(csv.DictReader(file.read_bytes().decode("utf-8-sig").splitlines()))[2]
    assert (row["name"], row["coarse"], row["Owner"]) == ("'=1+1", "'@x", "sales")
    assert Edits.read(file, CATALOG).applied().names[2] == "=1+1"


def test_added_columns_need_no_names_of_their_own(tmp_path):
    file = Location.parse(tmp_path / "names.csv")
    categories = [{"id": id, "name": "n", "coarse": "x", "size": 1} for id in CATALOG.ids]
    read(tmp_path, b"id,name,,,note,note\n0,a,one,two,three,four\n").write(file, categories)
    assert {"one", "two", "three", "four"} <= set(Edits.read(file, CATALOG).rows[0].values())


def test_siblings_with_one_name_get_a_notice(own_run, capsys):
    edit_names(own_run, {0: {"name": "same"}, 1: {"name": "same"}})
    operations.report(str(own_run), Progress())
    assert "2 sibling categories are named 'same'" in capsys.readouterr().err


def test_edits_of_a_replaced_model_are_kept_under_another_name(own_run):
    edit_names(own_run, {0: {"name": "mine"}})
    operations.report(str(own_run), Progress())
    set_edits_aside(RunFolder(Location.parse(own_run)))
    (kept,) = own_run.glob("names*.csv")
    assert kept.name != "names.csv"
    assert "mine" in kept.read_text()
    assert not (own_run / "unedited").exists()


@pytest.mark.parametrize("name", ["v1/backbone", "v1/search", "v3/adapter"])
def test_released_runs_take_edits_and_a_report(name, tmp_path):
    run = shutil.copytree(RELEASED / name, tmp_path / "run")
    operations.report(str(run), Progress())
    edit_names(run, {0: {"name": "mine"}, 1: {"merge_into": 0}})
    operations.report(str(run), Progress())
    assignments = pq.read_table(run / "assignments")
    assert assignments.schema == pq.read_table(RELEASED / name / "assignments").schema
    assert assignments["name"].to_pylist().count("mine") == categories_of(run)[0]["size"]


def written(tmp_path, edits):
    file = Location.parse(tmp_path / "names.csv")
    entries = zip(CATALOG.ids, CATALOG.names, strict=True)
    edits.write(file, [{"id": id, "name": name, "coarse": "x", "size": 1} for id, name in entries])
    return file


@pytest.mark.parametrize("options", [{}, {"index": False, "sep": ";"}, {"quoting": csv.QUOTE_ALL}])
def test_a_file_from_another_run_is_refused_unless_its_mark_is_removed(tmp_path, options):
    other = replace(CATALOG, centroids=CATALOG.centroids[::-1])
    file = written(tmp_path, Edits(CATALOG, {5: {"name": "mine"}}))
    saved = pd.read_csv(file.path).sort_values("id", ascending=False)
    saved.to_csv(file.path, **options)
    assert Edits.read(file, CATALOG).applied().names[2] == "mine"
    with pytest.raises(InputError, match="written for another run"):
        Edits.read(file, other)
    saved.drop(columns="run_mark").to_csv(file.path, **options)
    assert Edits.read(file, other).applied().names[2] == "mine"


def test_rows_that_a_new_run_inherits_get_its_mark(tmp_path):
    new = replace(CATALOG, centroids=CATALOG.centroids[::-1])
    old = Edits.read(written(tmp_path, Edits(CATALOG, {5: {"name": "mine"}})), CATALOG)
    assert Edits.read(written(tmp_path, Edits(new, old.rows)), new).applied().names[2] == "mine"


@pytest.mark.parametrize(
    ("content", "meant"),
    [
        (b"id,name,merge\n5,c,0\n", {"merge": "merge_into"}),
        (b"id,name,merge_into,Merged with\n5,c,,0\n", {"Merged with": "merge_into"}),
        (b"id,name,join\n5,c,0\n", {"join": "merge_into"}),
        (b"id,name,desc,New name\n5,c,x,y\n", {"desc": "description", "New name": "name"}),
        (b",id,name,owner,note,team,merge\n0,5,c,x,y,z,\n", {}),
    ],
)
def test_a_mistyped_column_is_told_from_an_added_one(tmp_path, content, meant):
    assert read(tmp_path, content).mistyped_columns() == meant


def test_a_mistyped_column_gets_a_notice(old_run, tmp_path, capsys):
    (old_run / "names.csv").write_text("id,name,merge\n1,B,0\n")
    data = Source([str(RELEASED / "v3/data.csv")])
    operations.predict(str(old_run), data, str(tmp_path / "out.csv"), Progress())
    operations.report(str(old_run), Progress())
    assert capsys.readouterr().err.count("The column 'merge' of") == 2


def test_lines_above_the_header_are_written_again(tmp_path):
    edits = read(tmp_path, b"Agreed in March\n\nid;name\n5;mine\n")
    file = written(tmp_path, edits)
    assert file.read_bytes().startswith(b"\xef\xbb\xbfAgreed in March\r\n\r\nid,name,")
    assert Edits.read(file, CATALOG).applied().names[2] == "mine"


@pytest.fixture
def old_run(tmp_path):
    ignored = shutil.ignore_patterns("embeddings")  # A report would make a map of them.
    return shutil.copytree(RELEASED / "v3/adapter", tmp_path / "old", ignore=ignored)


def test_an_added_column_outlives_its_model_and_an_untouched_file_does_not(old_run):
    run = RunFolder(Location.parse(old_run))
    for owner in (None, "sales", "support"):
        apply_edits(run)
        edit_names(old_run, {0: {"owner": owner}} if owner else {})
        set_edits_aside(run)
    owners = [pd.read_csv(file)["owner"][0] for file in old_run.glob("names*.csv")]
    assert sorted(owners) == ["sales", "support"]


def test_without_unedited_a_merge_stays_and_cannot_be_taken_back(old_run):
    run = RunFolder(Location.parse(old_run))
    apply_edits(run)
    edit_names(old_run, {1: {"merge_into": 0}})
    apply_edits(run)
    merged = pq.read_table(old_run / "assignments"), categories_of(old_run)
    shutil.rmtree(old_run / "unedited")
    for _ in range(2):  # The second time, unedited/ is a copy that holds the merge.
        edit_names(old_run, {1: {"merge_into": ""}})
        with pytest.raises(InputError, match="Cannot take back the merge of category 1 into 0"):
            apply_edits(run)
        edit_names(old_run, {1: {"merge_into": 0}})
        apply_edits(run)
        assert (pq.read_table(old_run / "assignments"), categories_of(old_run)) == merged


def test_without_unedited_a_name_can_be_taken_back(old_run):
    run = RunFolder(Location.parse(old_run))
    assignments, first = pq.read_table(old_run / "assignments"), categories_of(old_run)[0]
    apply_edits(run)
    edit_names(old_run, {0: {"name": "mine", "description": "why"}})
    apply_edits(run)
    shutil.rmtree(old_run / "unedited")
    (old_run / "names.csv").unlink()
    apply_edits(run)
    assert pq.read_table(old_run / "assignments").equals(assignments)
    assert categories_of(old_run)[0] == {**first, "description": None}


@pytest.mark.parametrize("name", ["assignments/rows-000000000000.parquet", "metrics.jsonl"])
def test_a_truncated_file_is_named_and_restoring_it_is_enough(old_run, name):
    (old_run / "names.csv").write_text("id,name\n0,mine\n")
    whole = (old_run / name).read_bytes()
    (old_run / name).write_bytes(whole[:-20])
    with pytest.raises(InputError, match=f"old/{name} is damaged or cut short"):
        operations.report(str(old_run), Progress())
    (old_run / name).write_bytes(whole)
    operations.report(str(old_run), Progress())
    assert "mine" in pq.read_table(old_run / "assignments")["name"].to_pylist()


def test_a_known_label_restricts_the_category_and_an_unknown_one_does_not():
    vectors = np.float32([[0.8, 0, 0.6, 0]] * 4)
    catalog = Catalog(CATALOG.centroids, CATALOG.names, CATALOG.coarse, threshold=0.7)
    predicted = catalog.assign(vectors, [" Y", "x", None, "z"]).to_pydict()
    assert predicted["name"] == list("caaa")
    assert predicted["outlier"] == [True, False, False, False]
    assert catalog.unknown([" Y", None, "z"]) == {"z"}
