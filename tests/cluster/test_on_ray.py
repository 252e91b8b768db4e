"""What only Ray does, and that it does the rest as the local engine does. One Ray is shared."""

import csv
import gc
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import ray
from pyarrow import parquet as pq
from ray.data.dataset import MaterializedDataset

import star_dist
from star_dist import operations
from star_dist.cluster import nodes
from star_dist.cluster.blocks import RayBlocks
from star_dist.cluster.faiss_service import caller, start_actor
from star_dist.cluster.session import session
from star_dist.corpus.source import Source
from star_dist.neighbors.exact import ExactSearch
from star_dist.neighbors.faiss_index import FaissShard
from star_dist.progress import Progress
from star_dist.review.session import Session
from star_dist.stages import shuffle
from star_dist.training.placement import Placement
from star_dist.tuning.options import SearchOptions
from tests.helpers import DEMO, RELEASED, Recorded, blobs, categories_of, configured, write_vectors
from tests.servers import wait_until

pytestmark = [pytest.mark.ray, pytest.mark.slow]
VECTORS = {"categories__count": 6, "columns__embedding": "vec"}
FEW_STEPS = {"training__batch_size": 60}


@pytest.fixture(scope="module", autouse=True)
def _ray():
    with session(verbose=False):
        yield


def nothing_is_reserved():
    return all(group["state"] == "REMOVED" for group in ray.util.placement_group_table().values())


def test_a_call_is_not_waited_for_once_its_node_is_given_up(monkeypatch):
    (node,) = nodes.listed_nodes()
    assert nodes._visit([node], lambda: "answer") == {node: "answer"}
    monkeypatch.setattr(nodes, "listed_nodes", dict)
    assert nodes._visit([node], lambda: time.sleep(20)) == {}


def witness(folder):
    return {"loss__plugin": "tests.cluster.witness:Witness", "loss__options__folder": str(folder)}


def trials_of(folder):
    with (folder / "trials.csv").open() as file:
        return [(row["status"], int(row["epochs"])) for row in csv.DictReader(file)]


def test_the_faiss_service_matches_brute_force_and_never_loads_torch():
    vectors, starts = blobs(200)[0], [0, 3, 120, 200]  # The first shard has fewer than k keys.
    actors = [start_actor(FaissShard, threads=1, gpu=None) for _ in range(3)]
    searches = [ExactSearch(caller(actors), own, 3) for own in range(3)]
    for keys in (-vectors[::-1], vectors):  # The second index replaces the first.
        for search, start, stop in zip(searches, starts, starts[1:], strict=False):
            search.index(keys[start:stop], start)
    similarities = vectors @ vectors.T
    for k in (1, 20, 200):
        found = searches[0].nearest(vectors, k)
        assert all(len(set(row)) == k for row in found)
        best = -np.sort(-similarities)[:, :k]
        np.testing.assert_allclose(np.take_along_axis(similarities, found, 1), best, atol=1e-6)
    modules = ray.get(actors[0].__ray_call__.remote(lambda _: set(__import__("sys").modules)))
    assert modules & {"faiss", "torch"} == {"faiss"}


def test_ray_accepts_the_plan_for_embedding_on_gpus():
    blocks = RayBlocks(ray.data.range(1), configured().runtime, print)
    plan = blocks.map_on_workers(lambda table: table, Placement(2, 1, gpu=True))
    assert isinstance(plan.dataset, ray.data.Dataset)


def test_both_engines_give_the_same_bits_and_continue_each_others_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "MIN_PART_ROWS", 200)
    settings = configured(
        categories__count=12,
        runtime__cpus_per_worker=2,
        scale__exact_rows=0,
        training__batch_size=48,
        training__epochs=12,
    )

    def fit(name, engine, progress):
        chosen = settings.updated({"runtime.engine": engine})
        return operations.fit(Source([str(DEMO)]), str(tmp_path / name), chosen, progress)

    fit("local", "local", Progress())
    for name, first, then in (("to-local", "ray", "local"), ("to-ray", "local", "ray")):
        with pytest.raises(KeyboardInterrupt):
            fit(name, first, Recorded(stop_after=1))
        wait_until(nothing_is_reserved, 60)
        assert fit(name, then, progress := Recorded()).record.engine == then
        assert any(line.startswith("Resuming after epoch") for line in progress.lines)
        for file in ("model/head.safetensors", "categories.json"):
            assert (tmp_path / name / file).read_bytes() == (tmp_path / "local" / file).read_bytes()
        ours, theirs = (pq.read_table(tmp_path / n / "assignments") for n in (name, "local"))
        assert ours.equals(theirs)


def test_many_small_blocks_are_joined_before_they_are_cut_into_ranges(monkeypatch):
    sort, mappers = ray.data.Dataset.sort, []

    def counting(dataset, *args, **options):
        mappers.append(dataset.materialize().num_blocks())
        return sort(dataset, *args, **options)

    monkeypatch.setattr(ray.data.Dataset, "sort", counting)
    reads = [lambda n=n: [pa.table({"key": range(n, 300, 30)})] for n in range(30)]
    blocks = RayBlocks.read(reads, configured().runtime, lambda _: None)
    ranges = [table["key"].to_pylist() for table in blocks.sorted("key", [0, 100]).tables()]
    assert sorted(ranges) == [list(range(100)), list(range(100, 300))]
    assert mappers == [1]


def test_the_long_stages_hold_no_block_that_ray_would_compute_again(tmp_path, tiny_encoder):
    held = {}

    class Counting(Progress):
        def stage(self, name):
            self.name = name

        def advance(self, done, total):
            stored = (own for own in gc.get_objects() if type(own) is MaterializedDataset)
            if self.name not in held:
                held[self.name] = sum(1 for _ in stored)

    settings = configured(
        categories__count=6, encoder__name=str(tiny_encoder), runtime__engine="ray"
    )
    operations.fit(Source([str(DEMO)]), str(tmp_path / "run"), settings, Counting())
    assert held == {"Embedding the texts": 0, "Training": 0}


def search(tmp_path, trials, **changes):
    """Run a search in which every trial but the defaults is bad enough for ASHA to stop."""
    rates = [30 + number for number in range(trials - 1)]
    (tmp_path / "space.yaml").write_text(f"training.learning_rate: {rates}")
    settings = configured(
        **VECTORS, **FEW_STEPS, training__clip_norm=100, training__warmup=0, **changes
    )
    options = SearchOptions(trials, str(tmp_path / "space.yaml"), seeds=1, concurrency=1)
    source, folder = Source([write_vectors(tmp_path / "data.parquet")]), tmp_path / "search"
    assert operations.tune(source, str(folder), settings, options, Progress())[0].record.finished
    wait_until(nothing_is_reserved, 60)
    return trials_of(folder)


def test_asha_stops_running_trials_and_one_actor_trains_them_all(tmp_path):
    found = search(tmp_path, trials=3, training__epochs=10, **witness(tmp_path))
    assert found == [("complete", 10), ("pruned", 3), ("pruned", 3)]
    visits = [path.name.split("-") for path in tmp_path.glob("visit-*")]
    assert (len(visits), len({pid for _, pid, _ in visits})) == (3, 1)


def test_asha_stops_a_trial_of_two_workers_and_the_next_gets_their_cpus(tmp_path):
    before = set(Path().glob("tmp*"))
    found = search(tmp_path, trials=2, training__epochs=20, runtime__workers=2)
    assert found == [("complete", 20), ("pruned", 6)]  # The winner's run came next, and finished.
    assert set(Path().glob("tmp*")) == before


@pytest.mark.parametrize(("sample", "workers"), [(None, 1), (150, 2)])
def test_the_trials_give_each_category_a_stability_that_predictions_keep(tmp_path, sample, workers):
    (tmp_path / "space.yaml").write_text("training.epochs: [0, 1]\ncategories.count: [8, 9]")
    data, folder = write_vectors(tmp_path / "data.parquet"), tmp_path / "search"
    changes = {**VECTORS, **FEW_STEPS, "categories__count": 8}  # There are six true ones.
    settings = configured(**changes, training__epochs=1, runtime__workers=workers)
    options = SearchOptions(4, str(tmp_path / "space.yaml"), sample, seeds=1)
    result, _ = operations.tune(Source([data]), str(folder), settings, options, Progress())
    assert sorted(trials_of(folder)) == [("complete", epochs) for epochs in (0, 0, 1, 1)]
    stabilities = {own["id"]: own["stability"] for own in result.categories}
    assert 0.2 < min(stabilities.values()) < 0.9 < max(stabilities.values()) <= 1
    assert "Stability across trials" in (folder / "report.html").read_text()
    shown = Session(str(folder)).overview()["categories"]
    assert {own["id"]: own["stability"] for own in shown} == stabilities

    saved = pq.read_table(folder / "assignments").to_pydict()
    pairs = zip(saved["category"], saved["confidence"], strict=True)
    assert all(confidence <= 2 / (1 + 1 / stabilities[id]) + 1e-3 for id, confidence in pairs)
    rows = pq.read_table(data).to_pydict()
    predicted = star_dist.load(folder).predict(np.array(rows["vec"]), coarse=rows["coarse"])
    assert predicted["confidence"].to_pylist() == pytest.approx(saved["confidence"], abs=1e-4)

    operations.split(str(folder), unstable := min(stabilities, key=stabilities.get), 2, Progress())
    after = {own["id"]: own["stability"] for own in categories_of(folder).values()}
    assert after == stabilities | dict.fromkeys([unstable, len(stabilities)])


def test_a_trial_outlives_more_crashes_than_the_limit_if_it_makes_progress(tmp_path):
    folder, killed = tmp_path / "search", []

    class Saboteur(Recorded):
        def advance(self, done, total):
            if done >= 10 * (len(killed) + 1) and len(killed) < 2 and total == 100:
                (pid,) = {int(f.name.split("-")[1]) for f in tmp_path.glob("visit-*")} - set(killed)
                killed.append(pid)
                os.kill(pid, signal.SIGKILL)

    source, progress = Source([write_vectors(tmp_path / "data.parquet")]), Saboteur()
    settings = configured(
        **VECTORS, **witness(tmp_path), training__epochs=20, runtime__max_failures=1
    )
    operations.tune(source, str(folder), settings, SearchOptions(1, seeds=1), progress)
    assert sum(line.endswith("Resuming it.") for line in progress.lines) == 2
    assert trials_of(folder) == [("complete", 20)]


def test_an_interrupted_search_frees_what_its_trials_held(tmp_path):
    class Impatient(Progress):
        is_pressed = False

        def advance(self, done, total):
            if self.is_searching and not self.is_pressed:
                self.is_pressed = True
                os.kill(os.getpid(), signal.SIGINT)

        def stage(self, name):
            self.is_searching = name.startswith("Searching")

    source, folder = Source([write_vectors(tmp_path / "data.parquet")]), tmp_path / "search"
    settings, options = configured(**VECTORS, training__epochs=100), SearchOptions(3, concurrency=1)
    with pytest.raises(KeyboardInterrupt):
        operations.tune(source, str(folder), settings, options, Impatient())
    wait_until(nothing_is_reserved, 60)
    assert [status for status, _ in trials_of(folder)] == ["stopped"]


def test_a_search_that_an_earlier_release_left_unfinished_starts_again(tmp_path):
    folder = shutil.copytree(RELEASED / "v3/unfinished", tmp_path / "unfinished")
    assert trials_of(folder / "search")[1][0] == "stopped"
    listed = (folder / "search/trials.csv").read_bytes()
    settings = configured(
        **VECTORS,
        columns__id="id",
        encoder__adapter_width=8,
        loss__gaussian_dimension=4,
        runtime__engine="ray",
        training__epochs=60,
        training__precision="fp32",
    )
    source, options = Source([str(folder / "data.csv")]), SearchOptions(2, seeds=1, prune=False)
    _, search = operations.tune(source, str(folder / "search"), settings, options, Progress())
    assert search.settings.categories.refine
    assert (folder / "search/trials-earlier.csv").read_bytes() == listed
    assert trials_of(folder / "search") == [("complete", 60), ("complete", 60)]
