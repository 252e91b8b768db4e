"""Folders as each released format wrote them. Add a folder for a new format; change none."""

import shutil

import numpy as np
import pytest
from pyarrow import parquet as pq

import star_dist
from star_dist import operations
from star_dist.corpus.source import Source
from star_dist.model.description import model_id
from star_dist.progress import Progress
from star_dist.recipes import load_recipe
from star_dist.run.folder import RunFolder
from star_dist.run.sharded_predictions import Shards
from star_dist.storage import Location
from star_dist.training.checkpoints import read_tensors
from star_dist.tuning.folder import SearchFolder
from star_dist.tuning.options import SearchOptions
from star_dist.tuning.record import Plan, check_search, read_search
from star_dist.tuning.space import Space
from tests.helpers import RELEASED, categories_of


def released(name, marker):
    """Parametrise `name` by the folders that hold the file `marker`."""
    folders = sorted(path.parent for path in RELEASED.glob(f"*/*/{marker}"))
    assert folders
    return pytest.mark.parametrize(name, folders, ids=lambda p: f"{p.parent.name}-{p.name}")


@released("run", "run.json")
def test_the_model_predicts_what_it_did(run, tmp_path):
    out = tmp_path / "out.parquet"
    operations.predict(str(run), Source([str(run.parent / "data.csv")]), str(out), Progress())
    predicted, saved = pq.read_table(out), pq.read_table(run / "assignments")
    assert predicted["name"].equals(saved["name"])
    np.testing.assert_allclose(predicted["similarity"], saved["similarity"], atol=1e-5)


@released("run", "run.json")
def test_the_config_is_still_the_runs_own(run):
    record = RunFolder(Location.parse(run)).check_settings(load_recipe(str(run / "config.yaml")))
    assert record.finished


@released("run", "changes.json")
def test_the_edits_and_changes_give_the_results_that_they_did(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    page = operations.report(str(copy), Progress()).read_bytes().decode()
    assert categories_of(copy) == categories_of(run)
    released = pq.read_table(run / "assignments")
    assert pq.read_table(copy / "assignments").select(released.column_names).equals(released)
    assert categories_of(copy)[0]["merged"] == [4]
    assert "Split from Signing in" in page


@released("run", "embeddings")
def test_the_embeddings_can_be_recut(run, tmp_path):
    result = operations.recut(str(run), str(tmp_path / "new"), 7, Progress())
    edited = {c["name"] for c in categories_of(run).values() if c["name"][0].isupper()}
    assert edited <= {category["name"] for category in result.categories}
    assert result.changes or len(result.categories) == 7
    assert sum(category["size"] for category in result.categories) == result.record.data.texts


def test_every_checkpoint_can_be_read():
    files = [*RELEASED.rglob("epoch-*.safetensors"), *RELEASED.rglob("step-*/*.safetensors")]
    assert files
    assert all(read_tensors(file, file) for file in map(Location.parse, files))


@released("search", "search.json")
def test_the_search_opens_with_its_trials(search, tmp_path):
    run = RunFolder(Location.parse(shutil.copytree(search, tmp_path / "search")))
    space = {"loss.temperature": {"low": 0.02, "high": 0.3, "log": True}, "neighbors.k": [4, 8, 12]}
    record = read_search(run)  # Its config.yaml is the winner's, which may be another trial.
    is_default = record.ranked()[0].number == 0
    settings = load_recipe(str(search / "config.yaml")) if is_default else record.requested
    search_folder = SearchFolder(run, check_search(run, settings, Plan(space=Space(space))))
    trials = 4 if search.name == "stability" else 3
    assert search_folder.is_finished(SearchOptions(trials, seeds=2))
    assert search_folder.has_trials_left(SearchOptions(trials + 1))
    search_folder.save()
    assert run.trials_table.read_bytes() == (search / "trials.csv").read_bytes()


@released("search", "partitions")
def test_a_searchs_categories_keep_their_stability(search, tmp_path):
    copy = shutil.copytree(search, tmp_path / "search")
    assert "marked as unstable" in operations.report(str(copy), Progress()).read_bytes().decode()
    assert categories_of(copy) == categories_of(search)
    assert all(0 < category["stability"] <= 1 for category in categories_of(copy).values())


def test_a_search_with_no_stability_says_so(tmp_path):
    copy = shutil.copytree(RELEASED / "v6/search", tmp_path / "search")
    assert "have no stability" in operations.report(str(copy), Progress()).read_bytes().decode()


@released("predictions", "_manifest.json")
def test_sharded_predictions_still_belong_to_their_model(predictions):
    model = model_id(Location.parse(predictions.parent / "search/model"))
    manifest = Shards(Location.parse(predictions)).check_model(model)
    assert manifest.rows == len(pq.read_table(predictions)) == 48


def test_a_marked_names_file_still_belongs_to_its_run():
    run = RELEASED / "v4/adapter"
    assert "run_mark" in (run / "names.csv").read_text(encoding="utf-8-sig")
    assert star_dist.load(run).categories[0]["name"] == "Mine"


@released("run", "teaching.json")
def test_a_taught_run_keeps_its_lessons_and_they_can_be_taken_back(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    assert star_dist.load(copy).predict(["my invoice"])["name"].to_pylist() == ["Mine"]
    operations.report(str(copy), Progress())
    assert (copy / "trends.csv").read_bytes() == (run / "trends.csv").read_bytes()
    (copy / "answers.csv").unlink()
    operations.split(str(copy), 0, 1, Progress())
    assert pq.read_table(copy / "assignments").equals(pq.read_table(run / "untaught/assignments"))


@released("run", "names.csv")
def test_upgrading_in_place_changes_no_category_and_no_prediction(run, tmp_path):
    copy, data = shutil.copytree(run, tmp_path / "run"), run.parent / "data.csv"
    model, before = star_dist.load(run), model_id(Location.parse(run / "model"))
    for _ in range(2):
        operations.report(str(copy), Progress())
        assert model_id(Location.parse(copy / "model")) == before
        assert star_dist.load(copy).categories == model.categories
        assert categories_of(copy) == categories_of(run)
    assert star_dist.load(copy).predict(data).equals(model.predict(data))
    assert pq.read_table(copy / "assignments")["name"] == pq.read_table(run / "assignments")["name"]
    assert not {"teaching.json", "unedited", "untaught"} & {part.name for part in copy.iterdir()}
