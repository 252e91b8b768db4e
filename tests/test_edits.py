"""names.csv, and what follows it."""

import csv
import shutil

import numpy as np
import pytest
from pyarrow import parquet as pq

from star_dist import operations
from star_dist.categories.catalog import Catalog
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.model.names_file import Edits
from star_dist.model.results import edited_id, read_edits, set_edits_aside
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from tests.helpers import DEMO, RELEASED, categories_of, edit_names

CATALOG = Catalog(np.eye(4, dtype=np.float32), list("abcd"), list("xxyy"), ids=[0, 1, 5, 9])


def read(tmp_path, content):
    (tmp_path / "names.csv").write_bytes(content)
    return Edits.read(Location.parse(tmp_path / "names.csv"), CATALOG)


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
    assert predicted.drop("similarity").equals(edited.drop(["row", "similarity"]))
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


def test_a_known_label_restricts_the_category_and_an_unknown_one_does_not():
    vectors = np.float32([[0.8, 0, 0.6, 0]] * 4)
    catalog = Catalog(CATALOG.centroids, CATALOG.names, CATALOG.coarse, threshold=0.7)
    predicted = catalog.assign(vectors, [" Y", "x", None, "z"]).to_pydict()
    assert predicted["name"] == list("caaa")
    assert predicted["outlier"] == [True, False, False, False]
    assert catalog.unknown([" Y", None, "z"]) == {"z"}
