"""names.csv, and what follows it."""

import csv
import shutil

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet as pq

import star_dist
from star_dist import operations
from star_dist.categories.catalog import Catalog
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from star_dist.taxonomy.record import read_edits
from star_dist.taxonomy.replacing import clear_edits
from tests.helpers import DEMO, RELEASED, Recorded, categories_of, edit_names

NAMED = ["category", "name", "coarse", "outlier"]


def edits_of(run, content=None, progress=None):
    if content is not None:
        (run / "names.csv").write_bytes(content)
    return read_edits(RunFolder(Location.parse(run)), progress)


def report(run):
    operations.report(str(run), progress := Recorded())
    return "\n".join(progress.lines)


def test_edits_reach_every_result_and_can_be_taken_back(own_run, tmp_path):
    before = categories_of(own_run)
    saved, names = pq.read_table(own_run / "assignments"), pd.read_csv(own_run / "names.csv")
    model = {file: file.read_bytes() for file in (own_run / "model").glob("*.*")}
    first_id = edits_of(own_run).version()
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
    assert edits_of(own_run).version() != first_id
    assert model == {file: file.read_bytes() for file in model}

    (own_run / "names.csv").unlink()
    operations.report(str(own_run), Progress())
    assert pq.read_table(own_run / "assignments").equals(saved)
    assert categories_of(own_run) == before
    assert pd.read_csv(own_run / "names.csv").iloc[:, :-1].equals(names.iloc[:, :-1])


@pytest.mark.parametrize(
    "content",
    [
        "id,name,merge_into\n0,é,\n1,,5\n5,c,0\n",
        "id,name,Merge into\n0,é,\n1,,5.0\n5,c,0.0\n",
        "id,name,Merge into,merge_into\n0,é,,\n1,,,5\n5,c,,0\n",
        "\ufeff ID ;Merge_Into;Name;note\r\n5;0;c;x\r\n;;;\r\n1; 5 ;;\r\n0;0; é ;\r\n",
    ],
)
def test_merges_chain_however_the_file_was_saved(own_run, content):
    edited = edits_of(own_run, content.encode()).catalog
    assert (edited.ids[:6], edited.names.count("é")) == ([0, 0, 2, 3, 4, 0], 3)
    assert edited.coarse[5] == edited.coarse[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,name\n12,a\n", "id is '12'"),
        (b"id,name\n,a\n", "id is ''"),
        (b"id,name,merge_into\n0,a,b\n", "merge_into is 'b'"),
        (b"id,name\n0,a\n0,b\n", "two rows with the id 0"),
        (b"id,name,merge_into\n0,a,1\n1,b,5\n5,c,1\n", "circle"),
        (b"id,name\n0,a,b\n", "line 2"),
        (b"id,name\n0,\xe9\n", "CSV UTF-8"),
        (b"", "columns id and name"),
    ],
)
def test_mistakes_are_named(own_run, content, message):
    with pytest.raises(InputError, match=message):
        edits_of(own_run, content)


def test_titles_and_added_columns_are_written_again_and_formulas_stay_text(own_run):
    content = b"Agreed in March\n\nid;name;Owner;;;note;note\n5;=1+1;sales;one;two;three;four\n"
    (own_run / "names.csv").write_bytes(content)
    report(own_run)
    title, _, *lines = (own_run / "names.csv").read_text("utf-8-sig").splitlines()
    row = list(csv.DictReader(lines))[5]
    assert (title, row["name"], row["Owner"]) == ("Agreed in March", "'=1+1", "sales")
    assert {"one", "two", "three", "four"} <= set(row.values())
    assert edits_of(own_run).catalog.names[5] == "=1+1"
    assert "sales" not in (own_run / "model/names.csv").read_text()


def test_siblings_with_one_name_get_a_notice(own_run):
    edit_names(own_run, {0: {"name": "same"}, 1: {"name": "same"}})
    assert "2 sibling categories are named 'same'" in report(own_run)


def test_a_stale_save_adds_its_own_changes_once_and_takes_back_no_others(own_run):
    stale = pd.read_csv(file := own_run / "names.csv", dtype=str)
    edit_names(own_run, {0: {"name": "Later"}, 3: {"merge_into": 4}})
    report(own_run)
    stale.loc[1, "name"] = "Mine"
    stale.to_csv(file, index=False)
    assert "opened before the latest changes" in report(own_run)
    edit_names(own_run, {1: {"name": "Better"}})
    report(own_run)
    stale.to_csv(file, index=False)
    report(own_run)
    categories = categories_of(own_run)
    assert (categories[0]["name"], categories[1]["name"]) == ("Later", "Better")
    assert categories[4]["merged"] == [3]


def test_an_edit_that_is_saved_byte_for_byte_as_we_would_write_it_can_be_taken_back(own_run):
    file, first = own_run / "names.csv", categories_of(own_run)[3]["name"]
    for old, new in [(f"3,{first},", "3,Mine,"), ("3,Mine,", "3,,")]:
        assert old.encode() in file.read_bytes()
        file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))
        report(own_run)
    assert categories_of(own_run)[3]["name"] == first


def test_a_missing_log_is_named(own_run):
    (own_run / "edits.jsonl").unlink()
    with pytest.raises(InputError, match=r"edits\.jsonl is missing"):
        report(own_run)


def test_a_filtered_file_and_a_merge_turned_round_lose_nothing(own_run):
    edit_names(own_run, {0: {"name": "Mine"}, 3: {"merge_into": 4}})
    report(own_run)
    edit_names(own_run, {3: {"merge_into": ""}, 4: {"merge_into": 3}})
    pd.read_csv(file := own_run / "names.csv")[:0:-1].to_csv(file, index=False)
    report(own_run)
    assert (categories_of(own_run)[0]["name"], categories_of(own_run)[3]["merged"]) == ("Mine", [4])


def test_a_copy_of_the_model_has_the_edits_and_takes_a_newer_file(own_run, tmp_path):
    edit_names(own_run, {0: {"name": "First"}, 3: {"merge_into": 4}})
    report(own_run)
    copy = shutil.copytree(own_run / "model", tmp_path / "copy", symlinks=True)
    assert edits_of(copy).version() == edits_of(own_run).version()
    edit_names(own_run, {0: {"name": "Second"}})
    shutil.copy(own_run / "names.csv", copy)
    assert [(c["id"], c["name"]) for c in star_dist.load(copy).categories] == [
        (c["id"], c["name"]) for c in star_dist.load(own_run).categories
    ]
    assert edits_of(copy).catalog.names[0] == "Second"


@pytest.mark.parametrize("name", ["v1/backbone", "v1/search", "v3/adapter"])
def test_released_runs_take_edits_and_a_report(name, tmp_path):
    run = shutil.copytree(RELEASED / name, tmp_path / "run")
    report(run)
    edit_names(run, {0: {"name": "mine"}, 1: {"merge_into": 0}})
    report(run)
    assignments, released = (pq.read_table(own / "assignments") for own in (run, RELEASED / name))
    assert list(assignments.schema)[: released.num_columns] == list(released.schema)
    assert assignments["name"].to_pylist().count("mine") == categories_of(run)[0]["size"]


@pytest.mark.parametrize("options", [{}, {"index": False, "sep": ";"}, {"quoting": csv.QUOTE_ALL}])
def test_a_file_from_another_run_is_refused_unless_its_mark_is_removed(own_run, old_run, options):
    edit_names(own_run, {2: {"name": "mine"}})
    saved = pd.read_csv(own_run / "names.csv")[:4].sort_values("id", ascending=False)
    for run in (own_run, old_run):
        saved.to_csv(run / "names.csv", **options)
    assert edits_of(own_run).catalog.names[2] == "mine"
    with pytest.raises(InputError, match="written for another run"):
        edits_of(old_run)
    saved.drop(columns="run_mark").to_csv(old_run / "names.csv", **options)
    assert edits_of(old_run).catalog.names[2] == "mine"


@pytest.mark.parametrize(
    ("content", "meant"),
    [
        (b"id,name,merge\n5,c,0\n", ["meant as merge_into"]),
        (b"id,name,merge_into,Merged with\n5,c,,0\n", ["meant as merge_into"]),
        (b"id,name,join\n5,c,0\n", ["meant as merge_into"]),
        (b"id,name,desc,New name\n5,c,x,y\n", ["meant as description", "meant as name"]),
        (b"id,name,coarse\n5,c,Payments\n", ["column coarse of"]),
        (b",id,name,owner,note,team,merge\n0,5,c,x,y,z,\n", []),
    ],
)
def test_a_cell_that_has_no_effect_is_told_from_an_added_one(own_run, content, meant):
    edits_of(own_run, content, progress := Recorded())
    assert all(part in line for part, line in zip(meant, progress.lines, strict=True))


@pytest.fixture
def old_run(tmp_path):
    ignored = shutil.ignore_patterns("embeddings")  # A report would make a map of them.
    return shutil.copytree(RELEASED / "v3/adapter", tmp_path / "old", ignore=ignored)


def test_an_added_column_outlives_its_model_and_an_untouched_file_does_not(old_run):
    for owner in (None, "sales", "support"):
        report(old_run)
        edit_names(old_run, {0: {"owner": owner}} if owner else {})
        clear_edits(RunFolder(Location.parse(old_run)))
    owners = [pd.read_csv(file)["owner"][0] for file in old_run.glob("names*.csv")]
    assert sorted(owners) == ["sales", "support"]


@pytest.mark.parametrize("name", ["assignments/rows-000000000000.parquet", "metrics.jsonl"])
def test_a_truncated_file_is_named_and_restoring_it_is_enough(old_run, name):
    (old_run / "names.csv").write_text("id,name\n0,mine\n")
    whole = (old_run / name).read_bytes()
    (old_run / name).write_bytes(whole[:-20])
    with pytest.raises(InputError, match=f"old/{name} is damaged or cut short"):
        report(old_run)
    (old_run / name).write_bytes(whole)
    report(old_run)
    assert "mine" in pq.read_table(old_run / "assignments")["name"].to_pylist()


def test_a_known_label_restricts_the_category_and_an_unknown_one_does_not():
    vectors = np.float32([[0.8, 0, 0.6, 0]] * 4)
    catalog = Catalog(np.eye(4, dtype=np.float32), list("abcd"), list("xxyy"), threshold=0.7)
    predicted = catalog.assign(vectors, [" Y", "x", None, "z"]).to_pydict()
    assert predicted["name"] == list("caaa")
    assert predicted["outlier"] == [True, False, False, False]
    assert catalog.unknown([" Y", None, "z"]) == {"z"}
