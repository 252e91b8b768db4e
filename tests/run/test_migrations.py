"""What becomes of a command that meets the work of an earlier release."""

import copy
import json
import shutil

import pytest
from pyarrow import parquet as pq

from star_dist import operations
from star_dist.config import Settings
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.model.description import model_id
from star_dist.operations.previous import base_settings
from star_dist.recipes import load_recipe
from star_dist.run.folder import RunFolder
from star_dist.run.migrations import FORMAT_VERSION, upgraded
from star_dist.run.migrations.steps import To6
from star_dist.sections import RuntimeSettings
from star_dist.storage import Location
from star_dist.tuning.options import SearchOptions
from star_dist.tuning.record import read_search
from tests.helpers import RELEASED, Recorded, configured

SPACE = "loss.temperature: {low: 0.02, high: 0.3, log: true}\nneighbors.k: [4, 8, 12]"
KINDS = {
    "run.json": "record",
    "search.json": "record",
    "model.json": "model",
    "_manifest.json": "manifest",
}
# What the user gave to make the released runs, apart from the columns.
CHOSEN = {
    "encoder__name": "tiny-encoder",
    "encoder__adapter_width": 8,
    "loss__gaussian_dimension": 4,
    "training__epochs": 2,
    "training__batch_size": 16,
    "categories__count": 6,
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def copied(name, tmp_path):
    return shutil.copytree(RELEASED / name, tmp_path / "copy")


def record_of(folder):
    return RunFolder(Location.parse(folder)).record()


def test_a_step_changes_nothing_in_place_and_is_taken_once():
    files = [(file, kind) for name, kind in KINDS.items() for file in RELEASED.rglob(name)]
    assert {kind for _, kind in files} == set(KINDS.values())
    for file, kind in files:
        stored = json.loads(file.read_bytes())
        content = copy.deepcopy(stored)
        today = upgraded(kind, content)
        assert content == stored
        assert today["format_version"] == FORMAT_VERSION
        assert upgraded(kind, today) == today


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_record_and_its_config_say_how_the_run_was_made(version, tmp_path):
    run = RELEASED / f"v{version}" / ("search" if version == 2 else "adapter")
    settings = record_of(run).settings
    assert (settings.texts.clean, settings.categories.refine) == (False, False)
    assert settings.categories.start == ("random" if version < 3 else "ward")
    assert settings.scale.distinct == (version > 1)
    stated = tmp_path / "config.yaml"
    stated.write_text(f"format_version: {version}\n{(run / 'config.yaml').read_text()}")
    assert load_recipe(str(stated)).flat() == settings.flat()


def test_a_refresh_takes_todays_defaults_apart_from_what_was_chosen():
    old = str(RELEASED / "v1/adapter")
    expected = configured(**CHOSEN, encoder__max_tokens=128, start_from=old)
    assert base_settings(None, old) == expected
    assert expected.categories.refine


def test_a_changed_default_is_neither_inherited_nor_taken_for_another_command(monkeypatch):
    content = json.loads((RELEASED / "v5/adapter/run.json").read_bytes())
    for name in ("settings", "requested"):
        content[name]["loss"] |= {"gamma": 0.5, "temperature": 0.9}
    monkeypatch.setattr(To6, "SETTINGS", {**To6.SETTINGS, "loss.gamma": 0.5, "loss.temperature": 1})
    record = type(record_of(RELEASED / "v5/adapter")).model_validate(content)
    loss = record.requested.loss
    assert (loss.gamma, loss.temperature) == (Settings().loss.gamma, 0.9)
    assert record.settings.loss.gamma == 0.5
    record.require_settings(record.requested, Location.parse(RELEASED))


def test_the_usual_k_of_an_older_search_was_not_chosen():
    content = json.loads((RELEASED / "v3/unfinished/search/search.json").read_bytes())
    assert "k" not in upgraded("record", content)["requested"]["neighbors"]
    content["settings"]["neighbors"]["k"] = 11
    assert upgraded("record", content)["requested"]["neighbors"]["k"] == 11


def test_values_that_a_run_only_had_for_its_age_were_not_chosen():
    content = json.loads((RELEASED / "v3/adapter/run.json").read_bytes())
    content["settings"]["categories"]["start"] = "random"
    assert upgraded("record", content)["requested"]["categories"]["start"] == "random"
    requested = upgraded("record", {**content, "predates_ward": True})["requested"]
    assert "start" not in requested["categories"]

    content = json.loads((RELEASED / "v5/adapter/run.json").read_bytes())
    requested = upgraded("record", {**content, "pinned": ["categories.refine"]})["requested"]
    assert "refine" not in requested["categories"]


@pytest.mark.parametrize(("start_from", "cleans"), [(None, False), ("old", True), ("old", False)])
def test_what_a_refresh_took_over_from_an_older_run_was_not_chosen(start_from, cleans):
    content = json.loads((RELEASED / "v5/adapter/run.json").read_bytes())
    content["requested"] |= {
        "start_from": start_from,
        "texts": {"clean": cleans, "templates": False},
    }
    content["requested"]["categories"]["refine"] = False
    requested = Settings.model_validate(upgraded("record", content)["requested"])
    assert requested.categories.refine == (start_from is not None and not cleans)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("v1/adapter", {}),
        ("v4/adapter", {"encoder__prompt": "my: ", "training__precision": "fp32"}),
        (
            "v5/adapter",
            {"columns__date": "day", "columns__by": "shop", "training__precision": "fp32"},
        ),
    ],
)
def test_repeating_the_command_of_a_finished_run_says_so_and_writes_nothing(name, more, tmp_path):
    run, data, progress = copied(name, tmp_path), (RELEASED / name).parent / "data.csv", Recorded()
    before, settings = contents(run), configured(**CHOSEN, **more)
    operations.fit(Source([str(data)]), str(run), settings, progress)
    assert "This run has already finished." in progress.lines
    (other := tmp_path / "other.csv").write_text(data.read_text().replace("card", "cart"))
    with pytest.raises(InputError, match="on other data"):
        operations.fit(Source([str(other)]), str(run), settings, progress)
    with pytest.raises(InputError, match="seed is 0 there and 1 here"):
        operations.fit(Source([str(data)]), str(run), settings.updated({"seed": 1}), progress)
    assert contents(run) == before


def test_an_unfinished_run_starts_again_with_todays_defaults_and_its_answers(tmp_path):
    folder, progress = copied("v3/unfinished", tmp_path), Recorded()
    run, source = folder / "run", Source([str(folder / "data.csv")])
    content = json.loads((run / "run.json").read_bytes())
    content["settings"]["training"]["epochs"] = 2
    (run / "run.json").write_text(json.dumps(content))
    (run / "answers.csv").write_text("row,text,answer\n0,,Mine\n")
    settings = record_of(run).requested.updated({"runtime.engine": "local"})

    before = contents(run)
    with pytest.raises(InputError, match="other settings"):
        operations.fit(source, str(run), settings.updated({"seed": 1}), progress)
    assert contents(run) == before

    result = operations.fit(source, str(run), settings, progress)
    assert sum("so it starts again" in line for line in progress.lines) == 1
    assert not any("Resuming" in line for line in progress.lines)
    assert (result.record.resumable, result.record.settings.categories.refine) == (True, True)
    assert "Mine" in (run / "answers.csv").read_text()
    assert pq.read_table(run / "assignments")["name"][0].as_py() == "Mine"


def test_a_finished_search_says_so_and_is_not_extended(tmp_path):
    search, progress = copied("v2/search", tmp_path), Recorded()
    (space := tmp_path / "space.yaml").write_text(SPACE)
    before, source = contents(search), Source([str(RELEASED / "v2/data.csv")])
    settings = read_search(RunFolder(Location.parse(search))).requested

    def tune(trials):
        options = SearchOptions(trials, str(space), seeds=2)
        return operations.tune(source, str(search), settings, options, progress)

    assert len(tune(3)[1].trials) == 3
    assert "This search has already finished." in " ".join(progress.lines)
    with pytest.raises(InputError, match="could not be compared with its own"):
        tune(4)
    assert contents(search) == before


def test_sharded_predictions_are_left_if_whole_and_else_made_again(tmp_path):
    folder, run = copied("v4/predictions", tmp_path), RELEASED / "v4/search"
    source, runtime = Source([str(RELEASED / "v4/data.csv")]), RuntimeSettings(engine="local")

    def predict():
        progress = Recorded()
        assert operations.predict_sharded(str(run), source, str(folder), runtime, progress) == (
            48,
            0,
        )
        return any("so it starts again" in line for line in progress.lines)

    before = contents(folder)
    assert not predict()
    assert contents(folder) == before

    (part,) = folder.glob("rows-*")
    pq.write_table(pq.read_table(part).slice(0, 24), part)
    assert predict()
    assert len(pq.read_table(folder, columns=["confidence"])) == 48
    manifest = json.loads((folder / "_SUCCESS").read_bytes())
    assert (manifest["model_id"], manifest["resumable"]) == (
        model_id(Location.parse(run / "model")),
        True,
    )
