"""Edits through `fit --from`, `recut` and a search's better model, on a run of vectors."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet as pq

import star_dist
from star_dist import operations
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from star_dist.taxonomy.replacing import clear_edits, keep_superseded
from tests.helpers import Recorded, blobs, categories_of, edit_names

VECTORS, COARSE, FINE = blobs(640, categories=8)
DATA = pa.table({"text": [f"text {n}" for n in range(640)], "vec": [*VECTORS], "coarse": COARSE})
OLD_ROWS = np.flatnonzero(FINE[:400] != 7)
OPTIONS = {"embedding": "vec", "settings": {"training.epochs": 0}, "quiet": True}


@pytest.fixture(scope="module", autouse=True)
def _no_map():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("star_dist.report.overview.map_points", lambda *_: None)
        yield


def fit(rows, run, count=None, data=DATA, **options):
    star_dist.fit(data.take(rows), run, count, **OPTIONS, **options)
    return run


def names_of(run, fine):
    return set(star_dist.load(run).predict(VECTORS[fine == FINE])["name"].to_pylist())


def id_of(run, fine):
    return np.bincount(star_dist.load(run).predict(VECTORS[fine == FINE])["category"]).argmax()


def changes_of(run):
    return json.loads((run / "changes.json").read_bytes())


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    """Topic 0 is taught and renamed, 1 is merged into it, 2 is split, and 3 is ignored."""
    run = fit(OLD_ROWS, tmp_path_factory.mktemp("edited") / "run", 7)
    rows = OLD_ROWS[FINE[OLD_ROWS] == 0][:8]
    star_dist.teach(run, {"text": DATA["text"].take(rows), "answer": ["first"] * 8}, quiet=True)
    (part,) = operations.split(str(run), int(id_of(run, 2)), 2, Recorded()).appeared
    changes = {
        id_of(run, 0): {"name": "Taught", "description": "Mine", "owner": "sales"},
        id_of(run, 1): {"merge_into": id_of(run, 0)},
        id_of(run, 3): {"name": "(ignore)"},
        id_of(run, 4): {"name": "Renamed"},
        part["id"]: {"name": "Part"},
    }
    edit_names(run, changes)
    return run


@pytest.mark.parametrize("way", ["refresh", "recut"])
def test_every_kind_of_edit_holds(edited, way, tmp_path):
    before, new = {file: file.read_bytes() for file in edited.glob("*.*")}, tmp_path / "new"
    if way == "refresh":
        fit(np.arange(640), new, 8, start_from=edited)
        (appeared,) = changes_of(new)["appeared"]
        assert appeared["id"] == id_of(new, 7)
    else:
        operations.recut(str(edited), str(new), 8, Recorded())
    for fine in range(4):
        assert names_of(new, fine) == names_of(edited, fine)
    assert "Renamed" in names_of(new, 4)
    assert categories_of(new)[id_of(edited, 0)]["description"] == "Mine"
    assert "sales" in (new / "names.csv").read_text()
    assert changes_of(new)["vanished"] == []
    assert all(category["size"] for category in categories_of(new).values())
    assert before == {file: file.read_bytes() for file in before}


def test_edits_hold_along_a_chain_of_fewer_and_more_categories(edited, tmp_path):
    operations.recut(str(edited), str(few := tmp_path / "few"), 4, Recorded())
    again = fit(OLD_ROWS, tmp_path / "again", start_from=few)
    operations.recut(str(again), str(many := tmp_path / "many"), 7, Recorded())
    for run in (few, again, many):
        assert [names_of(run, fine) for fine in range(4)] == [names_of(edited, n) for n in range(4)]
        assert "Renamed" in names_of(run, 4) - names_of(run, 5)
    whole = next(
        id
        for id in categories_of(many)
        if categories_of(many)[id]["name"] in names_of(many, 2) - {"Part"}
    )
    operations.split(str(many), whole, 1, Recorded())
    assert len(names_of(many, 2)) == 1


def test_what_no_longer_applies_is_listed_and_an_answer_brings_it_back(edited, tmp_path):
    rows = np.flatnonzero(~np.isin(FINE, [0, 4, 7]))
    new = fit(rows, tmp_path / "new", 5, start_from=edited)
    assert names_of(new, 1) == {"Taught"}
    gone, target = sorted(changes_of(new)["vanished"], key=lambda entry: entry["name"])
    assert (gone["name"], gone["edits"], target["id"]) == ("Renamed", ["name"], id_of(edited, 0))
    star_dist.teach(new, {"text": [f"text {rows[0]}"], "answer": ["renamed"]}, quiet=True)
    assert categories_of(new)[gone["id"]]["name"] == "Renamed"


def test_a_known_category_keeps_its_new_name_though_the_column_has_the_old(tmp_path):
    data = DATA.append_column(
        "reason", [np.where((FINE == 5) & (np.arange(640) < 90), "old", None)]
    )
    run = fit(OLD_ROWS, tmp_path / "run", 7, data, known="reason")
    edit_names(run, {id_of(run, 5): {"name": "New"}})
    new = fit(np.arange(640), tmp_path / "new", 8, data, start_from=run, known="reason")
    assert names_of(new, 5) == {"New"}
    assert "old" not in {category["name"] for category in categories_of(new).values()}


def test_an_answered_vector_is_found_again_without_a_text(tmp_path):
    run = fit(OLD_ROWS, tmp_path / "run", 7, DATA.drop("text"))
    star_dist.teach(run, {"row": [5], "text": [""], "answer": ["Odd"]}, quiet=True)
    new = fit(np.arange(640)[::-1], tmp_path / "new", data=DATA.drop("text"), start_from=run)
    assert pq.read_table(new / "assignments")["name"][639 - OLD_ROWS[5]].as_py() == "Odd"


def test_a_better_model_in_the_same_folder_inherits_even_after_a_kill(edited, tmp_path):
    run = shutil.copytree(edited, tmp_path / "run")
    keep_superseded(RunFolder(Location.parse(run)), print)
    clear_edits(RunFolder(Location.parse(run)))
    record = json.loads((run / "run.json").read_bytes())
    (run / "run.json").write_text(json.dumps({**record, "finished": False}))
    fit(OLD_ROWS, run, 7)
    assert [names_of(run, fine) for fine in range(5)] == [names_of(edited, n) for n in range(5)]
    assert not (run / "superseded").exists()
