"""Whole runs: on the local engine, and again on two Ray workers that share one embedded Ray."""

import json
import shutil
import threading

import numpy as np
import psutil
import pyarrow as pa
import pytest
import yaml
from pyarrow import parquet as pq

from star_dist import operations
from star_dist.corpus.source import Source
from star_dist.errors import DivergedError, InputError
from star_dist.local.engine import LocalEngine
from star_dist.model.description import model_id
from star_dist.operations.inputs import open_corpus
from star_dist.progress import Progress
from star_dist.recipes import load_recipe
from star_dist.run.folder import RunFolder
from star_dist.run.sharded_predictions import Manifest, Shards
from star_dist.sections import RuntimeSettings
from star_dist.stages.scan import read_corpus, summarise
from star_dist.storage import Location
from tests.helpers import DEMO, assert_same_predictions, blobs, configured, demo_rows
from tests.servers import ray_actors, wait_until

EMPTY, UNLABELLED = [0, 200, 482], range(5, 480, 10)


ON_RAY = pytest.param("ray", marks=[pytest.mark.ray, pytest.mark.slow])


@pytest.fixture(scope="module", params=["local", ON_RAY])
def runtime(request):
    """Give the settings that choose the engine."""
    if request.param == "local":
        yield {"runtime.engine": "local"}
        return
    from star_dist.cluster.session import session

    with session(verbose=False):
        yield {"runtime.engine": "ray", "runtime.workers": 2}


def one_predictor(runtime):
    return RuntimeSettings(engine=runtime["runtime.engine"], workers=1)


def write_corpus(folder, with_fine):
    """The demo's rows in two files sorted by label, with gaps and a label of one row."""
    rows = sorted(demo_rows(), key=lambda row: row["fine"])
    for position in EMPTY:
        rows.insert(position, {"text": " ", "coarse": "app", "fine": "crashes"})
    for position, row in enumerate(rows):
        row["ticket"] = 9000 - position
        row["coarse"] = None if position in UNLABELLED else row["coarse"]
    rows[1]["coarse"] = "1.10"
    rows[2]["coarse"] = f" {rows[2]['coarse'].upper()}"
    table = pa.Table.from_pylist(rows)
    table = table if with_fine else table.drop("fine")
    pq.write_table(table.slice(0, 301), folder / "a.parquet")
    pq.write_table(table.slice(301), folder / "b.parquet")
    return [str(folder)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("data"), with_fine=True)


@pytest.fixture(scope="module")
def run(runtime, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    settings = configured(
        categories__count=13,
        columns__id="ticket",
        encoder__max_tokens=32,
        training__batch_size=17,
        training__epochs=7,
    )
    operations.fit(Source(data), str(folder), settings.updated(runtime), Progress())
    return folder


def test_training_finds_the_fine_categories(run):
    history = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [metrics["epoch"] for metrics in history] == list(range(1, 8))
    assert history[-1]["contrast_loss"] < 0.95 * history[0]["contrast_loss"]
    for inference in ("centroid", "clustering"):
        scores = operations.evaluate(str(run), Source([str(DEMO)]), "fine", inference, Progress())
        assert scores["rows"] == 480
        assert scores["acc"] > 80


def test_every_input_row_is_assigned_once_and_in_order(run):
    assignments = pq.read_table(run / "assignments").to_pydict()
    assert list(assignments) == [
        "row",
        "ticket",
        "category",
        "name",
        "coarse",
        "similarity",
        "outlier",
        "confidence",
    ]
    assert assignments["row"] == list(range(483))
    assert assignments["ticket"] == [9000 - row for row in range(483)]
    assert [row for row, name in enumerate(assignments["name"]) if name is None] == EMPTY

    categories = json.loads((run / "categories.json").read_text())
    assert [c["size"] for c in categories] == [assignments["category"].count(i) for i in range(13)]
    assert categories[0]["coarse"] == "1.10"
    assert all(c["keywords"] and "," not in c["name"] for c in categories)
    assert any("invoice" in c["name"] for c in categories)
    assert 0.03 < assignments["outlier"].count(True) / 480 <= 0.05
    assert categories[-1]["name"] in (run / "report.html").read_text()
    data = json.loads((run / "run.json").read_text())["data"]
    assert (data["rows"], data["skipped"], data["unlabelled"]) == (483, 3, len(UNLABELLED))
    assert list(data["coarse"]) == ["1.10", *sorted({row["coarse"] for row in demo_rows()})]
    assert yaml.safe_load((run / "config.yaml").read_text())["neighbors"]["k"] == 25
    assert not (run / "prepared").exists()


def test_a_moved_model_predicts_the_saved_assignments(run, data, tmp_path):
    shutil.copytree(run / "model", tmp_path / "model")
    out = tmp_path / "out.parquet"
    assert operations.predict(
        str(tmp_path / "model"), Source(data, id="ticket"), str(out), Progress()
    ) == (
        483,
        3,
    )
    predicted, saved = pq.read_table(out), pq.read_table(run / "assignments")
    assert_same_predictions(predicted.drop("row"), saved.drop("row"))

    texts = pq.read_table(data[0])["text"].to_pylist()
    category_of = dict(zip(texts, saved["category"].to_pylist(), strict=True))
    for category in json.loads((run / "categories.json").read_text()):
        assert {category_of[text] for text in category["examples"]} == {category["id"]}


def test_a_recut_is_a_whole_run_and_cutting_it_back_gives_the_first(run, data, tmp_path):
    finer, back, out = tmp_path / "finer", tmp_path / "back", tmp_path / "out.parquet"
    assert len(operations.recut(str(run), str(finer), 20, Progress()).categories) == 20
    operations.predict(str(finer), Source(data, id="ticket"), str(out), Progress())
    saved = pq.read_table(finer / "assignments")
    assert_same_predictions(pq.read_table(out).drop("row"), saved.drop("row"))

    operations.recut(str(finer), str(back), 13, Progress())
    for name in (
        "model/head.safetensors",
        "model/model.json",
        "categories.json",
        "names.csv",
        "config.yaml",
    ):
        assert (back / name).read_bytes() == (run / name).read_bytes()
    assert pq.read_table(back / "assignments").equals(pq.read_table(run / "assignments"))


def test_a_rerun_of_a_sharded_prediction_writes_only_what_is_missing(runtime, run, data, tmp_path):
    """One predictor then takes every CPU, and must still be fed."""
    corpus = open_corpus(Source(data, ["text"], "coarse", "ticket"), Progress())
    summary = summarise(read_corpus(LocalEngine(RuntimeSettings(), Progress()), corpus))
    shards = Shards(Location.parse(tmp_path))
    model = model_id(Location.parse(run / "model"))
    counts = {"rows": 483, "skipped": 3, "part_rows": 200}
    begun = Manifest(model_id=model, fingerprint=summary.fingerprint, id="ticket", **counts)
    shards.start(begun, Progress())
    shards.part(200).write_bytes(b"written before")
    arguments = (str(tmp_path), one_predictor(runtime), Progress())

    assert operations.predict_sharded(str(run), Source(data, id="ticket"), *arguments) == (483, 3)
    assert shards.marker.is_file()
    assert shards.part(200).read_bytes() == b"written before"
    shards.part(200).delete()
    predicted, saved = pq.read_table(tmp_path), pq.read_table(run / "assignments")
    expected = saved.take([*range(200), *range(301, 483)])
    assert_same_predictions(predicted, expected)
    with pytest.raises(InputError, match="other rows"):
        operations.predict_sharded(
            str(run), Source([f"{data[0]}/a.parquet"], id="ticket"), *arguments
        )


class Saboteur(Progress):
    """Kills a FAISS actor after the second epoch, and a worker in the middle of a later one."""

    def __init__(self, checkpoints):
        super().__init__()
        self.checkpoints, self.notices, self.killed = checkpoints, [], []

    def notice(self, text):
        self.notices.append(text)

    def strike(self):
        for victim, sign in (("FaissShard", "epoch-0002*"), ("RayTrainWorker", "step-0000001*")):
            wait_until(lambda sign=sign: any(self.checkpoints.glob(sign)), 300)
            ray_actors(psutil.Process(), victim)[0].kill()
            self.killed.append(victim)


@pytest.mark.slow
def test_the_config_repeats_the_run_exactly_despite_kills_and_no_fine_column(
    runtime, run, tmp_path
):
    (tmp_path / "data").mkdir()
    data = write_corpus(tmp_path / "data", with_fine=False)
    again, on_ray = tmp_path / "again", runtime["runtime.engine"] == "ray"
    settings = load_recipe(str(run / "config.yaml")).updated({"runtime.checkpoint_minutes": 1e-9})
    saboteur = Saboteur(again / "checkpoints")
    if on_ray:
        threading.Thread(target=saboteur.strike, daemon=True).start()
    operations.fit(Source(data), again.as_uri(), settings, saboteur)
    if on_ray:
        assert saboteur.killed == ["FaissShard", "RayTrainWorker"]
        assert any("Restarting from the last checkpoint" in text for text in saboteur.notices)
    for name in ("model/head.safetensors", "categories.json"):
        assert (again / name).read_bytes() == (run / name).read_bytes()
    assert pq.read_table(again / "assignments").equals(pq.read_table(run / "assignments"))


def test_assignments_too_many_for_one_file_are_sorted_by_the_engine(
    runtime, data, tmp_path, monkeypatch
):
    monkeypatch.setattr("star_dist.stages.assign.ROWS_PER_FILE", 200)
    settings = configured(categories__count=13, encoder__max_tokens=8, training__epochs=0)
    operations.fit(Source(data), str(tmp_path), settings.updated(runtime), Progress())
    files = sorted((tmp_path / "assignments").iterdir())
    assert len(files) == 3
    assert [row for file in files for row in pq.read_table(file)["row"].to_pylist()] == [
        *range(483)
    ]


def test_a_finished_run_is_never_overwritten(run, data):
    def contents():
        return {path: path.stat().st_mtime_ns for path in run.rglob("*")}

    before, settings = contents(), load_recipe(str(run / "config.yaml"))
    result = operations.fit(
        Source(data), str(run), settings.updated({"runtime.workers": 1}), Progress()
    )
    assert len(result.categories) == 13
    with pytest.raises(InputError, match="other data"):
        operations.fit(
            Source([f"{data[0]}/b.parquet", f"{data[0]}/a.parquet"]), str(run), settings, Progress()
        )
    assert contents() == before


def test_own_vectors_with_copies_train_in_rounds_and_every_row_is_assigned(runtime, tmp_path):
    vectors, labels, fine = blobs(4000, noise=0.1)
    source = np.random.default_rng(0).permutation([*range(4000), *[7] * 900, *range(100)])
    table = pa.table({"vec": list(vectors), "coarse": labels, "fine": fine}).take(source)
    table = table.append_column("ticket", [np.arange(5000) + 10])
    data, run = str(tmp_path / "data.parquet"), tmp_path / "run"
    pq.write_table(pa.concat_tables([table, table.take(pa.nulls(1, pa.int64()))]), data)
    settings = configured(
        categories__count="auto",
        columns__embedding="vec",
        columns__id="ticket",
        scale__exact_rows=0,
        training__batch_size=128,
        training__epochs=2,
    ).updated(runtime)
    result = operations.fit(Source([data]), str(run), settings, Progress())

    assert (result.record.data.copies, result.record.data.skipped) == (1000, 1)
    assert (len(result.categories), result.record.settings.neighbors.k) == (6, 120)
    assert RunFolder(Location.parse(run)).check_settings(settings).finished
    assert (
        operations.recut(str(run), str(tmp_path / "cut"), 6, Progress()).categories
        == result.categories
    )
    assert all(epoch["recall"] > 0.9 for epoch in result.history)
    assert operations.evaluate(str(run), Source([data]), "fine", "centroid", Progress())["acc"] > 99
    saved = pq.read_table(run / "assignments")
    assert saved["row"].to_pylist() == list(range(5001))
    assert [c["size"] for c in result.categories] == np.bincount(saved["category"][:-1]).tolist()
    operations.predict_sharded(
        str(run),
        Source([data], id="ticket"),
        str(tmp_path / "out"),
        one_predictor(runtime),
        Progress(),
    )
    assert_same_predictions(pq.read_table(tmp_path / "out"), saved)


@pytest.mark.parametrize(
    ("last_line", "changes", "message"),
    [
        ("x,c", {}, "has 3 coarse labels.*--categories 3 or more"),
        ("x,a", {"runtime__workers": 100_000}, "Cannot place 100000 workers|runs one worker"),
        ("x,a", {"runtime__memory_gb": 0.1}, "cannot fit"),
        ("x,a,ragged", {}, "line 20002: the row has 3 fields"),
    ],
)
def test_late_refusals_leave_no_run_folder(
    runtime, tmp_path, tiny_encoder, last_line, changes, message
):
    (tmp_path / "data.csv").write_text("text,coarse\n" + "x,a\ny,b\n" * 10_000 + last_line)
    settings = configured(categories__count=2, encoder__name=str(tiny_encoder), **changes)
    settings = settings.updated({"runtime.engine": runtime["runtime.engine"]})
    with pytest.raises(InputError, match=message):
        operations.fit(
            Source([str(tmp_path / "data.csv")]), str(tmp_path / "run"), settings, Progress()
        )
    assert not (tmp_path / "run").exists()


def test_divergence_on_a_worker_reaches_the_user(runtime, tmp_path):
    data, run = tmp_path / "data.parquet", tmp_path / "run"
    pq.write_table(pa.table({"vec": list(blobs(480)[0])}), data)
    settings = configured(
        categories__count=4,
        columns__coarse=None,
        columns__embedding="vec",
        training__learning_rate=1e30,
    ).updated(runtime)
    with pytest.raises(DivergedError, match="epoch 1"):
        operations.fit(Source([str(data)]), str(run), settings, Progress())
    assert not (run / "model").exists()


def test_dec_runs_with_no_labels_and_saves_its_grid(runtime, data, tiny_encoder, tmp_path):
    changes = {"encoder.name": str(tiny_encoder), "dec.head": "som", **runtime}
    changes |= {"categories.count": 7, "training.epochs": 2}
    run, out = str(tmp_path / "run"), str(tmp_path / "out.parquet")
    result = operations.fit(
        Source(data), run, load_recipe("dec-bilstm").updated(changes), Progress()
    )
    assert [category["grid"] for category in result.categories][2:4] == [[0, 2], [1, 0]]
    assert all(category["size"] and not category["coarse"] for category in result.categories)
    assert all(metrics["clustering_loss"] > 0 for metrics in result.history)
    operations.predict(run, Source(data), out, Progress())
    assert pq.read_table(out)["category"].equals(pq.read_table(f"{run}/assignments")["category"])
    assert operations.recut(run, f"{run}-4", 4, Progress()).categories[3]["grid"] == [1, 1]
