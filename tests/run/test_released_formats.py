"""Folders as each released format wrote them. Add a folder for a new format; change none."""

import json
import shutil

import numpy as np
import pytest
from pyarrow import parquet as pq

import star_dist
from star_dist import operations
from star_dist.corpus.source import Source
from star_dist.encoders.adapter import Adapter
from star_dist.encoders.backbone import Backbone
from star_dist.errors import InputError
from star_dist.model.description import model_id
from star_dist.progress import Progress
from star_dist.queue.torch_search import TorchSearch
from star_dist.recipes import load_recipe
from star_dist.run.folder import RunFolder
from star_dist.run.sharded_predictions import Shards
from star_dist.sections import RuntimeSettings
from star_dist.storage import Location
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.loop import Callbacks
from star_dist.training.star import StarTraining
from star_dist.tuning.folder import SearchFolder
from star_dist.tuning.options import SearchOptions
from star_dist.tuning.record import Plan, check_search, read_search
from star_dist.tuning.space import Space
from tests.helpers import CPU, RELEASED, Steps, blobs, categories_of, on_vectors, shard_of


def released(name, marker, but=None):
    """Parametrise `name` by the folders that hold the file `marker`."""
    folders = sorted(path.parent for path in RELEASED.glob(f"*/*/{marker}"))
    folders = [folder for folder in folders if folder.name != but]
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


def test_format_1_goes_on_as_it_began_whatever_the_defaults_are_now(tmp_path):
    run = RunFolder(Location.parse(shutil.copytree(RELEASED / "v1/adapter", tmp_path / "run")))
    stored = load_recipe(str(run.root / "config.yaml"))
    assert (stored.scale.exact_rows, stored.scale.distinct) == (None, False)
    same_command = stored.model_copy(update={"scale": load_recipe("fast").scale})
    for _ in range(2):  # Saving it writes the current format.
        record = run.check_settings(same_command)
        assert record.settings == stored
        run.save_record(record)
    assert load_recipe(str(run.root / "config.yaml")) == stored


@pytest.mark.parametrize("name", ["v1/adapter", "v2/search"])
def test_older_runs_keep_the_random_start_of_their_k_means(name):
    run = RunFolder(Location.parse(RELEASED / name))
    stored = load_recipe(str(run.root / "config.yaml"))
    assert stored.categories.start == "random"
    same_command = stored.updated({"categories.start": "ward"})
    assert run.check_settings(same_command).continued(same_command) == stored


@released("run", "run.json", but="refreshed")  # That one was given its old run's limit.
def test_a_command_with_no_token_limit_goes_on_only_with_a_run_that_was_given_none(run, tmp_path):
    folder = RunFolder(Location.parse(shutil.copytree(run, tmp_path / "run")))
    same_command = load_recipe(str(run / "config.yaml")).updated({"encoder.max_tokens": None})
    assert folder.check_settings(same_command).finished

    content = json.loads((run / "run.json").read_text())
    content["settings"]["encoder"]["max_tokens"] = 16
    content.pop("automatic", None)
    content.pop("requested", None)
    folder.record_file.write_json(content)
    with pytest.raises(InputError, match="max_tokens is 16 there and null here"):
        folder.check_settings(same_command)


@pytest.mark.parametrize("name", ["v1/adapter", "v2/search", "v3/adapter"])
def test_a_small_run_that_began_with_the_fixed_default_batch_goes_on_with_it(name, tmp_path):
    folder = RunFolder(Location.parse(shutil.copytree(RELEASED / name, tmp_path / "run")))
    same_command = load_recipe(str(folder.root / "config.yaml"))
    same_command = same_command.updated({"training.batch_size": None})
    with pytest.raises(InputError, match="batch_size is 16 there and 8 here"):
        folder.check_settings(same_command)

    content = json.loads(folder.record_file.read_bytes())
    content["settings"]["training"]["batch_size"] = 256
    folder.record_file.write_json(content)
    assert folder.check_settings(same_command).continued(same_command).batch_rows(48) == 256


@released("run", "changes.json")
def test_the_edits_and_changes_give_the_results_that_they_did(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    page = operations.report(str(copy), Progress()).read_bytes().decode()
    assert categories_of(copy) == categories_of(run)
    assert pq.read_table(copy / "assignments").equals(pq.read_table(run / "assignments"))
    assert categories_of(copy)[0]["merged"] == [4]
    assert "Split from Signing in" in page


@released("run", "embeddings")
def test_the_embeddings_can_be_recut(run, tmp_path):
    result = operations.recut(str(run), str(tmp_path / "new"), 7, Progress())
    assert len(result.categories) == 7
    assert sum(category["size"] for category in result.categories) == result.record.data.texts


@released("run", "run.json")
def test_the_checkpoint_resumes(run, tmp_path):
    settings = load_recipe(str(run / "config.yaml"))
    if settings.encoder.train == "adapter":
        encoder, inputs, lengths = Adapter(16, settings.encoder.adapter_width), blobs(48)[0], None
    else:
        encoder = Backbone.load(run / "model/backbone", settings.encoder)
        inputs, lengths = encoder.tokenize([f"card {letter}" for letter in "abcdefgh" * 6])
        encoder.freeze_for_training(False)
    shard = shard_of(inputs, np.arange(48) % 4, lengths)
    longer = settings.updated({"training.epochs": 3, "categories.count": 6})
    training = StarTraining(longer, encoder, shard, 4, TorchSearch(CPU), CPU)
    shutil.copytree(run / "checkpoints", tmp_path, dirs_exist_ok=True)
    training.run(Checkpoints(Location.parse(tmp_path)), Callbacks())
    saved = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert training.history[:-1] == saved
    assert training.history[-1]["epoch"] == 3


@released("folder", "step-*")
def test_the_midpoint_resumes_inside_its_epoch(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    scale = {} if folder.parent.name == "v1" else {"scale__exact_rows": 0}
    training, steps = on_vectors(*blobs(50)[:2], loss__gaussian_dimension=4, **scale), Steps()
    training.run(Checkpoints(Location.parse(tmp_path)), steps)
    assert steps.done == list(range(3, 17))
    assert len(training.history) == 4


@released("search", "search.json")
def test_the_search_can_be_extended(search, tmp_path):
    run = RunFolder(Location.parse(shutil.copytree(search, tmp_path / "search")))
    space = {"loss.temperature": {"low": 0.02, "high": 0.3, "log": True}, "neighbors.k": [4, 8, 12]}
    record = read_search(run)  # Its config.yaml is the winner's, which may be another trial.
    is_default = record.ranked()[0].number == 0
    settings = load_recipe(str(search / "config.yaml")) if is_default else record.requested
    search_folder = SearchFolder(run, check_search(run, settings, Plan(space=Space(space))))
    assert search_folder.is_finished(SearchOptions(3, seeds=2))
    assert search_folder.has_trials_left(SearchOptions(4))
    search_folder.save()
    assert run.trials_table.read_bytes() == (search / "trials.csv").read_bytes()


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


def test_shards_that_were_begun_without_confidence_are_finished_without_it(tmp_path):
    released = RELEASED / "v4"
    folder = shutil.copytree(released / "predictions", tmp_path / "predictions")
    next(folder.glob("rows-*")).unlink()
    source, runtime = Source([str(released / "data.csv")]), RuntimeSettings(engine="local")
    operations.predict_sharded(str(released / "search"), source, str(folder), runtime, Progress())
    assert pq.read_table(folder).schema.equals(pq.read_table(released / "predictions").schema)
