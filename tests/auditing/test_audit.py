"""`audit`, on the demo's messages."""

import csv
import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient
from pyarrow import parquet as pq

import star_dist
from star_dist import cli, operations
from star_dist.auditing.accepting import chosen_threshold
from star_dist.auditing.bounds import lowest_threshold
from star_dist.auditing.wording import summary_lines
from star_dist.categories.thresholds import NEVER, Thresholds
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.model.description import model_id
from star_dist.operations import summaries
from star_dist.operations.publishing import editing, finished_run
from star_dist.run.folder import RunFolder
from star_dist.sections import RuntimeSettings
from star_dist.serving.application import load_app
from star_dist.storage import Location
from star_dist.taxonomy.answer_files import NamedAnswer
from tests.helpers import Recorded, demo_rows, edit_names

ROWS = demo_rows()
FINE = np.array([row["fine"] for row in ROWS])


def filled(rows, names=None):
    rows = np.array(rows)
    return {"row": rows, "text": [""] * len(rows), "answer": names or FINE[rows].tolist()}


def column(run, name="name"):
    return pq.read_table(run / "assignments")[name].to_numpy()


@pytest.fixture
def run(teachable_run):
    """The demo, with each category named after its commonest fine label."""
    ids = column(teachable_run, "category")
    names = {id: max(FINE[ids == id], key=list(FINE[ids == id]).count) for id in set(ids.tolist())}
    edit_names(teachable_run, {id: {"name": name} for id, name in names.items()})
    return teachable_run


def test_the_command_draws_blind_rows_and_measures_them(run, tmp_path, capsys):
    def command(*arguments):
        cli.app(["audit", str(run), *map(str, arguments)], standalone_mode=False)
        return capsys.readouterr()

    command("--out", file := tmp_path / "audit.csv", "--count", 300)
    with file.open(encoding="utf-8-sig") as stream:
        header, *lines = csv.reader(stream)
    rows, model = [int(line[0]) for line in lines], model_id(Location.parse(run / "model"))
    assert (header, len(set(rows))) == (["row", "text", "answer"], 300)
    assert not set(star_dist.ask(run, 100)["row"].to_pylist()) & set(rows)
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows(
            [header, *([*own[:2], FINE[int(own[0])]] for own in lines[1:])]
        )
    with pytest.raises(InputError, match="another --out"):
        command("--out", file)

    printed = command(file, "--precision", 0.8, "--json")
    figures, is_right = json.loads(printed.out), column(run) == FINE
    assert "passed over: 1." in printed.err
    assert figures["low"] < figures["accuracy"] == is_right[rows[1:]].mean() < figures["high"]
    is_routed = column(run, "confidence") >= figures["threshold"]
    assert figures["coverage"] == is_routed.mean() and is_right[is_routed].mean() > 0.8
    assert model_id(Location.parse(run / "model")) == model
    assert f"Accuracy on 299 audited rows: {figures['accuracy']:.1%}" in command(file).out
    assert "Accuracy on 299 audited rows" in (run / "report.html").read_text()
    assert "cannot vouch" in command("--precision", 0.999).out

    command("--out", file, "--count", 300)
    assert len(file.read_text().splitlines()) == 1 + 480 - 299
    assert "no audited rows" in command("--forget").out
    assert 'id="audit"' not in (run / "report.html").read_text()


def test_a_whole_audit_gives_the_true_counts_and_follows_renames_and_merges(run):
    figures = star_dist.audit(run, filled(range(480)))
    for own in figures["categories"]:
        assert own["count_low"] < own["count"] == 40 < own["count_high"]
        assert own["precision"] == np.mean(FINE[column(run) == own["name"]] == own["name"])
    one, other = (own["id"] for own in figures["categories"][:2])
    edit_names(run, {one: {"name": "Renamed"}})
    assert star_dist.audit(run)["accuracy"] == figures["accuracy"]
    edit_names(run, {other: {"merge_into": one}})
    merged = star_dist.audit(run)
    assert merged["accuracy"] >= figures["accuracy"]
    assert (star_dist.load(run).predict(ROWS)["name"].to_numpy() == column(run)).all()
    assert merged["unknown_names"] == figures["unknown_names"]


def test_audited_rows_never_teach_and_show_what_teaching_and_a_recut_change(
    teachable_run, tmp_path
):
    run, audited = teachable_run, list(range(0, 480, 4))
    other = shutil.copytree(run, tmp_path / "other", symlinks=True)
    assert star_dist.audit(run, filled(audited))["unknown_names"] == 120
    asked = star_dist.ask(run, 30)["row"].to_pylist()
    assert not set(asked) & set(audited)
    star_dist.teach(other, filled(asked))
    star_dist.teach(run, filled([*asked, *audited], [*FINE[asked], *["Wrong"] * 120]))
    is_audited = np.arange(480) % 4 == 0
    assert set(column(run)[is_audited]) == {"Wrong"}
    assert (column(run) == column(other))[~is_audited].all()
    accuracy = np.mean((column(other) == FINE)[is_audited])
    assert star_dist.audit(run)["accuracy"] == accuracy > 0.7

    result = operations.recut(str(run), str(new := tmp_path / "new"), 13, Recorded())
    line = f"Accuracy on 120 audited rows: {accuracy:.1%} before, and now "
    assert f"{line}{star_dist.audit(new)['accuracy']:.1%}" in "".join(
        summaries.summary_lines(result, "new")
    )


def test_teach_gives_the_accuracy_before_and_after(teachable_run, capsys):
    star_dist.audit(teachable_run, filled(range(100)))
    star_dist.teach(teachable_run, filled(range(100, 160)))
    now = np.mean((column(teachable_run) == FINE)[:100])
    assert f"100 audited rows: 0.0% before, and now {now:.1%}" in capsys.readouterr().err
    assert star_dist.audit(teachable_run, filled([100, 101]))["rows"] == 100
    assert "the run was taught their texts: 2." in capsys.readouterr().err


def test_questions_leave_the_rows_of_a_later_audit_alone(run, tmp_path, capsys):
    untaught = shutil.copytree(run, tmp_path / "untaught", symlinks=True)
    star_dist.teach(run, filled(star_dist.ask(run, 240)["row"].to_pylist()), quiet=True)
    drawn = star_dist.draw_audit(run, 90)["row"].to_pylist()
    assert drawn == star_dist.draw_audit(untaught, 90)["row"].to_pylist()
    figures = star_dist.audit(run, filled(drawn))
    assert (figures["answered"], figures["taken"]) == (0.5, 0)
    assert "have answers" not in capsys.readouterr().err + (run / "report.html").read_text()

    star_dist.audit(run, filled(star_dist.draw_audit(run, 300)["row"].to_pylist()))
    assert "% of the rows in this random sample have answers" in capsys.readouterr().err
    assert "% of the rows in this random sample" in (run / "report.html").read_text()


def test_a_mistyped_name_is_shown(run, capsys):
    figures = star_dist.audit(run, filled(range(3), [FINE[0].upper(), "Late parsel", FINE[2]]))
    assert figures["unknown_names"] == 1
    assert "with their rows: 'Late parsel' (1)." in capsys.readouterr().err


def test_no_guess_is_pinned_on_an_audited_text(run):
    star_dist.audit(run, filled([0]))
    with editing(finished_run(str(run)), Recorded()) as edits:
        edits.add_guesses("teach", [NamedAnswer(0, ROWS[0]["text"], "A", origin="list")])
    assert not edits.taxonomy.answers


def test_what_is_no_audit_is_refused(run):
    with pytest.raises(InputError, match="has no audited rows"):
        star_dist.audit(run)
    with pytest.raises(InputError, match=r"such as 0\.95, not 95"):
        star_dist.audit(run, filled([1]), precision=95)
    with pytest.raises(InputError, match="neither blind nor random"):
        star_dist.audit(run, {**filled([1]), "suggestion": ["a"]})
    with pytest.raises(InputError, match="about row 9999"):
        star_dist.audit(run, filled([9999], ["a"]))


@pytest.mark.slow
def test_a_refresh_keeps_the_audited_rows_even_those_that_it_lacks(run, tmp_path, capsys):
    before = star_dist.audit(run, filled(range(100)))["accuracy"]
    data = {key: [row[key] for row in ROWS[50:]] for key in ("text", "coarse")}
    settings = {"training.epochs": 0}
    model = star_dist.fit(data, new := tmp_path / "new", start_from=run, settings=settings)
    now = np.mean(model.predict(ROWS[:100])["name"].to_numpy() == FINE[:100])
    changes = json.loads((new / "changes.json").read_bytes())["audit"]
    assert (changes["rows"], changes["before"], changes["accuracy"]) == (100, before, now)


def test_predict_and_serve_accept_the_texts_that_the_audit_vouches_for(run, tmp_path):
    def predict(*flags):
        arguments = ["predict", run, data, "--out", out := tmp_path / "out.parquet", *flags]
        cli.app(list(map(str, arguments)), standalone_mode=False)
        return pq.read_table(out)

    texts = [row["text"] for row in ROWS[:30]] + ["The ambassador dines at eight", None]
    pq.write_table(pa.table({"text": texts}), data := tmp_path / "data.parquet")
    with pytest.raises(InputError, match="needs a whole run with audited rows"):
        predict("--precision", 0.9)
    answers = filled(range(300))
    for row in np.argsort(column(run, "confidence")[:300])[:80]:
        answers["answer"][row] = "Other"
    threshold = star_dist.audit(run, answers, precision=0.85)["threshold_without_labels"]
    with pytest.raises(InputError, match="cannot vouch"):
        predict("--precision", 0.999)
    table = predict("--precision", 0.85)
    expected = [own and own >= threshold for own in table["confidence"].to_pylist()]
    assert table.columns[-1].to_pylist() == expected and set(expected) == {True, False, None}
    assert (
        star_dist.load(run).predict(texts, threshold=threshold)["accepted"].to_pylist() == expected
    )
    with TestClient(load_app(RunFolder(Location.parse(run)), threshold)) as client:
        served = client.post("/predict", json={"texts": texts}).json()["predictions"]
    assert [own["accepted"] for own in served] == expected


def test_a_row_with_no_label_is_accepted_by_the_audit_without_labels(run, tmp_path):
    texts, labels = ([row[key] for row in ROWS] for key in ("text", "coarse"))
    free = star_dist.load(run).predict(texts)
    names, confidences = free["name"].to_numpy(), free["confidence"].to_numpy()
    # The texts that are least sure without their labels are wrong, and a label makes some surer.
    is_right = confidences > np.quantile(confidences, 0.2)
    answers = filled(range(480), np.where(is_right, names, "Other").tolist())
    figures = star_dist.audit(run, answers, precision=0.95)
    assert "Texts that come without their coarse label need" in "".join(summary_lines(figures))
    labelled, unlabelled = figures["threshold"], figures["threshold_without_labels"]
    assert unlabelled == pytest.approx(lowest_threshold(confidences, is_right, 0.95), abs=2e-4)
    assert chosen_threshold(str(run), 0.95, None, Recorded()) == (labelled, unlabelled)

    mixed = [(label, None, "no such team")[row % 3] for row, label in enumerate(labels)]
    least = np.where(np.arange(len(texts)) % 3, unlabelled, labelled)
    data, out = tmp_path / "data.parquet", tmp_path / "out.parquet"
    for columns, own in (({}, unlabelled), ({"coarse": mixed}, least)):
        pq.write_table(pa.table({"text": texts, **columns}), data)
        arguments = ["predict", run, data, "--out", out, "--precision", 0.95]
        cli.app(list(map(str, arguments)), standalone_mode=False)
        table = pq.read_table(out)
        accepted, sure = table["accepted"].to_numpy(), table["confidence"].to_numpy().astype(float)
        assert (accepted == (sure >= own)).all() and (accepted != (sure >= labelled)).any()

    with TestClient(load_app(RunFolder(Location.parse(run)), Thresholds(0, NEVER))) as client:
        served = client.post("/predict", json={"texts": texts[:3], "coarse": mixed[:3]}).json()
    assert [own["accepted"] for own in served["predictions"]] == [True, False, False]


def test_sharded_predictions_take_the_one_threshold_that_holds_for_all_rows(run, tmp_path):
    def recorded(name, labels, thresholds):
        table = pa.table({"text": [row["text"] for row in ROWS[:2]], "coarse": labels})
        pq.write_table(table, data := tmp_path / f"{name}.parquet")
        arguments = Source([str(data)]), str(tmp_path / name), RuntimeSettings(engine="local")
        operations.predict_sharded(str(run), *arguments, Recorded(), threshold=thresholds)
        return json.loads((tmp_path / name / "_SUCCESS").read_bytes())["threshold"]

    label = ROWS[0]["coarse"]
    assert recorded("labelled", [label, label], Thresholds(0.5, NEVER)) == 0.5
    assert recorded("mixed", [label, None], Thresholds(0.5, 0.7)) == 0.7
    with pytest.raises(InputError, match="rows without a coarse label"):
        recorded("unknown", [label, "no such team"], Thresholds(0.5, NEVER))
