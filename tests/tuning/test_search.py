"""A search's decisions and records, with Ray not started."""

import csv
import io
import statistics
from collections import Counter
from itertools import product

import optuna
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet as pq

from star_dist.cluster.pruning import Pruning
from star_dist.cluster.searcher import SPREAD_TRIALS, Searcher
from star_dist.corpus.writer import write_parquet
from star_dist.errors import DivergedError, InputError, StorageError, WorkerError
from star_dist.operations.summaries import search_lines
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.run.prepared import Prepared, stratified_quotas
from star_dist.run.records import DataRecord
from star_dist.sizes import resolve
from star_dist.storage import Location
from star_dist.tracking import tracking
from star_dist.tuning.folder import SearchFolder
from star_dist.tuning.options import SearchOptions
from star_dist.tuning.record import Plan, SearchRecord, Trial, check_search
from star_dist.tuning.space import Space
from star_dist.tuning.study import export_study, untried
from star_dist.tuning.supervisor import Supervisor
from tests.helpers import configured

SETTINGS = configured(categories__count=10, training__epochs=2)
DATA = DataRecord(files=["a"], fingerprint="f", rows=1000, skipped=0, unlabelled=0, coarse={})


def new_record(sample=None, space=None, trial_batch=33):
    return SearchRecord(
        settings=resolve(SETTINGS, 1000),
        requested=SETTINGS,
        data=DATA,
        trial_batch=trial_batch,
        plan=Plan(sample=sample),
        space=Space(space or {"neighbors.k": [10, 20, 30, 40]}),
        encoder_revisions={SETTINGS.encoder.name: "r"},
        versions={},
    )


@pytest.fixture
def search_folder(tmp_path):
    return SearchFolder(RunFolder(Location.parse(tmp_path)), new_record())


@pytest.fixture
def tracker(search_folder):
    with tracking(None, search_folder.run, Progress()) as tracker:
        yield tracker


@pytest.fixture
def supervisor(search_folder, tracker):
    return Supervisor(search_folder, tracker, Progress())


def play(supervisor, trial, curve, score=None, failure=None):
    supervisor.start(trial)
    for epoch, value in enumerate(curve, start=1):
        folder = RunFolder(supervisor.search_folder.run.trials / trial.name).checkpoints
        (folder / "weights").write_bytes(trial.name.encode())
        supervisor.epoch(trial, {"epoch": epoch, "score": value})
    supervisor.end(trial, score, failure)


@pytest.fixture
def played(search_folder, supervisor):
    play(supervisor, search_folder.reopened()[0], [0.4, 0.5], 0.5)
    play(supervisor, search_folder.add({"neighbors.k": 10}), [0.9])
    play(supervisor, search_folder.add({"neighbors.k": 20}), [0.5, 0.6], 0.62)
    play(
        supervisor,
        search_folder.add({"neighbors.k": 30}),
        [],
        failure=DivergedError("NaN. Try this."),
    )
    play(
        supervisor,
        search_folder.add({"neighbors.k": 40}),
        [0.1],
        failure=WorkerError("Out of memory"),
    )
    return search_folder


def test_every_outcome_is_recorded_and_only_the_leader_keeps_checkpoints(played, supervisor):
    rows = list(csv.DictReader(io.StringIO(played.run.trials_table.read_bytes().decode())))
    assert [(r["neighbors.k"], r["status"], r["score"], r["error"]) for r in rows] == [
        ("67", "complete", "0.5", ""),
        ("10", "pruned", "", ""),
        ("20", "complete", "0.62", ""),
        ("30", "diverged", "", "NaN"),
        ("40", "failed", "", "Out of memory"),
    ]
    assert [folder.name for folder in played.run.trials.children()] == ["trial-002"]
    assert not supervisor.must_stop()
    assert check_search(played.run, SETTINGS, Plan()) == played.record


def test_optuna_opens_the_study_and_agrees_on_the_winner(played):
    export_study(played.record, played.run.study)
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{played.run.study}")
    states = ["COMPLETE", "PRUNED", "COMPLETE", "FAIL", "FAIL"]
    assert [trial.state.name for trial in study.trials] == states
    assert study.best_params == {"neighbors.k": 20}
    assert study.best_trial.intermediate_values == {1: 0.5, 2: 0.6}


def test_the_winner_becomes_the_folders_run_with_its_checkpoints(played):
    winner = played.record.ranked()[0]
    record = played.adopt(winner, SETTINGS.runtime)
    assert record.settings.neighbors.k == 20
    assert (played.run.checkpoints / "weights").read_bytes() == b"trial-002"
    assert not played.is_finished(SearchOptions(5, seeds=1))
    played.run.save_record(record.model_copy(update={"finished": True}))
    assert played.is_finished(SearchOptions(5, seeds=1))
    assert played.is_finished(SearchOptions(6, seeds=1))  # The space holds no more.
    assert not played.is_finished(SearchOptions(5, seeds=2))
    played.record.trials.pop()
    assert not played.is_finished(SearchOptions(5, seeds=1))


@pytest.mark.parametrize(("other_seed", "is_luck"), [(0.61, False), (0.48, True)])
def test_the_lead_is_shown_beside_the_spread_of_seeds(played, supervisor, other_seed, is_luck):
    (repeat,) = played.repeats(played.record.ranked()[0], seeds=2)
    assert played.record.settings_of(repeat).seed == 1
    play(supervisor, repeat, [0.5, 0.6], other_seed)
    text = "\n".join(search_lines(played.record))
    assert "It leads the defaults by 0.1200." in text
    assert f"a spread of {0.62 - other_seed:.4f}." in text
    assert ("may be luck" in text) == is_luck


@pytest.mark.parametrize(
    ("changes", "plan", "message"),
    [
        ({"loss.gamma": 1}, Plan(), "loss.gamma is 0.05 there and 1.0 here"),
        ({}, Plan(sample=500), "another --sample"),
        ({}, Plan(labelled="x"), "another --labelled"),
        ({}, Plan(space=Space({"loss.gamma": [1.0]})), "another --space"),
    ],
)
def test_a_search_goes_on_only_if_its_scores_stay_comparable(played, changes, plan, message):
    with pytest.raises(InputError, match=message):
        check_search(played.run, SETTINGS.updated(changes), plan)


def test_a_spent_budget_waits_for_one_trial_and_leaves_the_rest_to_resume(search_folder, tracker):
    supervisor = Supervisor(search_folder, tracker, Progress(), seconds=1e-9)
    assert not supervisor.must_stop()
    play(supervisor, search_folder.reopened()[0], [0.4, 0.5], 0.5)
    assert supervisor.must_stop()
    play(supervisor, late := search_folder.add({"neighbors.k": 10}), [0.9])
    assert search_folder.reopened() == [late]
    (search_folder.run.prepared / "rows").write_bytes(b"")
    search_folder.tidy(SearchOptions(2))
    assert (search_folder.run.trials / late.name).files()
    assert search_folder.run.prepared.files()


def test_the_summary_says_if_the_defaults_did_not_complete(search_folder, supervisor):
    play(supervisor, search_folder.reopened()[0], [], failure=WorkerError("Out of memory"))
    play(supervisor, search_folder.add({"neighbors.k": 10}), [0.4, 0.5], 0.5)
    assert "did not complete (failed)" in "".join(search_lines(search_folder.record))


def test_a_full_disk_ends_the_search_and_is_not_blamed_on_the_trial(search_folder, supervisor):
    play(supervisor, trial := search_folder.reopened()[0], [0.4], failure=StorageError("No space"))
    assert supervisor.must_stop()
    assert search_folder.reopened() == [trial]


def test_the_defaults_come_first_and_no_values_come_twice(search_folder, supervisor):
    searcher, tried = Searcher(supervisor, search_folder.reopened(), 9), []
    while (config := searcher.suggest(str(len(tried)))) != searcher.FINISHED:
        if config is None:  # It has no more, and waits for those that run.
            for trial in search_folder.record.trials:
                trial.status = "pruned"
        else:
            tried.append(config["trial"]["values"]["neighbors.k"])
    assert (tried[0], sorted(tried[1:])) == (67, [10, 20, 30, 40])


def test_later_trials_go_where_the_earlier_ones_scored_best(tmp_path, tracker):
    record = new_record(space={"loss.gamma": {"low": 0.0, "high": 1.0}})
    folder = SearchFolder(RunFolder(Location.parse(tmp_path)), record)
    supervisor, misses = Supervisor(folder, tracker, Progress()), []
    searcher = Searcher(supervisor, folder.reopened(), 29)
    for id in map(str, range(30)):
        misses.append(abs(searcher.suggest(id)["trial"]["values"]["loss.gamma"] - 0.7))
        searcher.trials[id].status, searcher.trials[id].score = "complete", -misses[-1]
        searcher.learn(id)
    assert statistics.median(misses[SPREAD_TRIALS:]) < statistics.median(misses[:SPREAD_TRIALS]) / 2


def test_the_last_values_of_a_large_grid_are_found():
    keys, choices = ("neighbors.k", "training.batch_size"), list(range(10, 35))
    record = new_record(space=dict.fromkeys(keys, choices))
    *tried, last = (dict(zip(keys, own, strict=True)) for own in product(choices, repeat=2))
    record.trials += [Trial(number=number, values=own) for number, own in enumerate(tried)]
    assert untried(record) == last


def test_only_one_trial_goes_untrained():
    record = new_record(space={"training.epochs": [0, 2], "neighbors.k": [10, 20]})
    while values := untried(record):
        record.trials.append(Trial(number=len(record.trials), values=values))
    assert sorted(trial.values["training.epochs"] for trial in record.trials) == [0, 2, 2]
    assert not record.space.has_comparable_epochs
    assert new_record().space.has_comparable_epochs


def test_the_first_trials_reach_every_part_of_each_range():
    keys = "loss.gamma", "loss.coarse_weight"
    record = new_record(space={key: {"low": 0.0, "high": 1.0} for key in keys})
    for number in range(9):
        record.trials.append(Trial(number=number, values=untried(record)))
    for key in keys:
        assert {int(8 * trial.values[key]) for trial in record.trials} == set(range(8))


def test_the_winners_rivals_are_complete_and_sought_about_as_many_categories():
    record = new_record(space={"categories.count": [10, 12, 20]})
    for count, status in ((10, "complete"), (20, "complete"), (12, "complete"), (10, "pruned")):
        values = {"categories.count": count}
        record.trials.append(Trial(number=len(record.trials), values=values, status=status))
    assert record.rivals_of(record.trials[0]) == [record.trials[2]]


def test_pruning_stops_a_poor_trial_early_but_never_the_defaults():
    pruning = Pruning()

    def epochs(number, score):
        return pruning.replay(Trial(number=number, values={}, curve=[score] * 10), 10)

    assert [epochs(1, 0.5), epochs(3, 0.6), epochs(0, 0.1)] == [10, 10, 10]
    assert epochs(2, 0.2) == 3
    pruning.resume(Trial(number=4, values={}, curve=[0.1] * 9), 10)
    assert epochs(4, 0.1) == 10


def test_an_automatic_batch_follows_the_sample_and_then_the_corpus(tmp_path):
    (tmp_path / "space.yaml").write_text("training.batch_size: {low: 64, high: 128}")
    space = Space.load(str(tmp_path / "space.yaml"), SETTINGS)
    record = new_record(sample=300, space=space.root, trial_batch=10)
    assert space.including(record.defaults).extremes("training.batch_size") == [10, 128]
    for on_sample, on_corpus in ((10, 33), (64, 64)):
        run = record.run_of(Trial(number=1, values={"training.batch_size": on_sample}))
        assert run.settings.training.batch_size == on_corpus
        assert (run.requested.training.batch_size is None) == (on_sample == 10)


def test_k_is_rescaled_from_the_sample_to_the_corpus():
    record = new_record(sample=250)
    assert record.defaults.neighbors.k == 17
    for on_sample, on_corpus in ((17, 67), (10, 40)):
        trial = Trial(number=1, values={"neighbors.k": on_sample})
        assert record.settings_of(trial).neighbors.k == on_sample
        assert record.run_of(trial).settings.neighbors.k == on_corpus


@given(st.lists(st.integers(0, 500), min_size=1).filter(any), st.data())
def test_quotas_add_up_keep_every_label_and_follow_its_share(counts, data):
    size = data.draw(st.integers(sum(map(bool, counts)), sum(counts)))
    quotas = stratified_quotas(counts, size)
    assert sum(quotas) == size
    for quota, count in zip(quotas, counts, strict=True):
        assert bool(count) <= quota <= count
        assert abs(quota - count * size / sum(counts)) <= len(counts) + 1


def test_a_sample_is_a_prepared_corpus_of_its_own(tmp_path):
    prepared, labels = Prepared(Location.parse(tmp_path)), [0] * 7 + [-1, 0, 1, 1, 1]
    table = pa.table({"slot": range(12), "row": range(100, 112), "label": labels})
    for first in (0, 4, 8):
        write_parquet(prepared.part(first), [table.slice(first, 4)])
    prepared.manifest.write_json([[0, 4], [4, 4], [8, 4]])
    prepared.write_sample([1, 3, 2])
    parts = prepared.sample.parts_holding(range(6))
    sample = pq.read_table([part.path for part in parts]).to_pydict()
    assert sample["slot"] == list(range(6))
    assert sample["corpus_slot"] == [row - 100 for row in sample["row"]]
    assert Counter(sample["label"]) == {-1: 1, 0: 3, 1: 2}
    assert [labels[row - 100] for row in sample["row"]] == sample["label"]
