"""ask, teach and split, on the demo's messages."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet as pq
from python_calamine import CalamineWorkbook

import star_dist
from star_dist import operations
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.model.description import model_id
from star_dist.operations import publishing, summaries
from star_dist.operations.publishing import finished_run
from star_dist.storage import Location
from star_dist.taxonomy.answer_files import NamedAnswer
from star_dist.taxonomy.matching import matched
from star_dist.taxonomy.record import EditRecord
from star_dist.teaching import spreading
from tests.helpers import RELEASED, Recorded, categories_of, demo_rows, edit_names, write_vectors

ROWS = demo_rows()
FINE = np.array([row["fine"] for row in ROWS])


@pytest.fixture
def run(teachable_run):
    return teachable_run


def column(run, name="name"):
    return pq.read_table(run / "assignments")[name].to_numpy()


def teach(run, answers=None):
    """Teach names by row or by text, and return the outcome and the notices."""
    progress, source = Recorded(), None
    if answers:
        with (file := run.parent / "answers-to-add.csv").open("w", newline="") as stream:
            rows = ([k, "", v] if isinstance(k, int) else ["", k, v] for k, v in answers.items())
            csv.writer(stream).writerows([["row", "text", "answer"], *rows])
        source = Source([str(file)])
    return operations.teach(str(run), source, progress), "\n".join(progress.lines)


def rows_of(fine, count=None):
    return np.flatnonzero(fine == FINE)[:count].tolist()


def id_of(run, fine):
    return int(np.bincount(column(run, "category")[fine == FINE]).argmax())


def test_two_rounds_give_the_users_own_names_everywhere(run):
    first = star_dist.ask(run)
    assert first.column_names == ["row", "text", "coarse", "suggestion", "answer"]
    assert len(set(first["suggestion"].to_pylist()[:12])) == 12
    result, _ = teach(run, {row: FINE[row] for row in first["row"].to_pylist()})
    assert (result.new_answers, result.compared, len(result.appeared)) == (20, 0, 12)
    assert "nothing to compare yet" in "".join(summaries.teaching_lines(result))
    assert len(result.emptied) == 12
    assert (after_one := (column(run) == FINE).mean()) > 0.85

    second = star_dist.ask(run, 30)["row"].to_pylist()
    assert len({*second, *first["row"].to_pylist()}) == 50
    result, _ = teach(run, {row: FINE[row] for row in second})
    assert 15 < result.foreseen <= result.new_answers == 30
    assert (column(run) == FINE).mean() > max(after_one, 0.92)
    assert {entry["name"] for entry in categories_of(run).values()} == set(FINE)
    predicted = star_dist.load(run).predict(ROWS)
    assert (predicted["name"].to_numpy() == column(run)).all()
    np.testing.assert_allclose(predicted["confidence"], column(run, "confidence"), atol=1e-3)


def test_one_new_name_in_a_whole_round_of_found_names_takes_its_category(run):
    first, before = star_dist.ask(run, 12), column(run)
    rows, (replaced, *kept) = first["row"].to_pylist(), first["suggestion"].to_pylist()
    teach(run, dict(zip(rows, ["Mine", *kept], strict=True)))
    assert replaced not in column(run)
    assert np.mean(column(run)[before == replaced] == "Mine") > 0.85


def test_wrong_answers_among_many_teach_nothing_and_every_answer_counts(run, monkeypatch):
    monkeypatch.setattr(spreading, "MOST_IN_PROCESS", 60)
    answers = {row: FINE[row] for row in range(0, 480, 2)}
    wrong = {row: FINE[(row + 7) % 480] for row in range(0, 480, 16)}
    teach(run, answers | wrong)
    assert list(column(run)[list(wrong)]) == list(wrong.values())
    is_right, confidences = (column(run) == FINE)[1::2], column(run, "confidence")[1::2]
    assert is_right.mean() > 0.91
    assert abs(confidences.mean() - is_right.mean()) < 0.08  # These 240 rows were in the pool.
    odd = star_dist.load(run).predict(["The ambassador dines at eight"])
    assert odd["confidence"][0].as_py() < 0.7  # The pages count it as unsure.


def test_an_answer_that_spans_coarse_labels_is_open_to_all(run):
    rows = [*rows_of("crashes", 8), *rows_of("late_parcel", 8)]
    teach(run, dict.fromkeys(rows, "Broken"))
    assert (column(run) == "Broken")[np.isin(FINE, ["crashes", "late_parcel"])].mean() > 0.8
    assert categories_of(run)[id_of(run, "crashes")]["coarse"] is None


def test_a_stray_answer_moves_only_its_neighbours_and_can_be_taken_back_exactly(run):
    before, first_id = pq.read_table(run / "assignments"), model_id(Location.parse(run / "model"))
    categories, row = categories_of(run), rows_of("late_parcel")[0]
    source, target = id_of(run, "late_parcel"), id_of(run, "crashes")
    teach(run, {row: categories[target]["name"].upper()})
    moved = np.flatnonzero(column(run, "category") != before["category"].to_numpy())
    assert row in moved and len(moved) <= 5
    assert set(before["category"].take(moved).to_pylist()) == {source}
    assert all(
        categories_of(run)[id] == categories[id] for id in categories.keys() - {source, target}
    )

    (run / "answers.csv").write_text("row,text,answer\n")
    teach(run)
    assert pq.read_table(run / "assignments").equals(before)
    assert (model_id(Location.parse(run / "model")), categories_of(run)) == (first_id, categories)


def test_a_new_name_takes_its_topic_out_of_a_wider_category(run, tmp_path):
    operations.recut(str(run), str(wide := tmp_path / "wide"), 4, Recorded())
    before, is_invoice = column(wide), FINE == "invoice_request"
    teach(wide, dict.fromkeys(rows_of("invoice_request", 6), "Invoices"))
    is_taken = column(wide) == "Invoices"
    assert is_taken[is_invoice].mean() > 0.6
    assert is_taken[(before == before[is_invoice][0]) & ~is_invoice].mean() < 0.5
    assert len(categories_of(wide)) == 5

    # Answers from one side alone leave the line loose. A few from the other side draw it.
    teach(wide, {int(row): before[row] for row in np.flatnonzero(is_taken & ~is_invoice)[::8]})
    is_taken = column(wide) == "Invoices"
    assert is_taken[is_invoice].mean() >= 0.5
    assert is_taken[~is_invoice].sum() <= 8


def test_the_weight_of_the_answers_merges_two_categories(run):
    gone, kept = id_of(run, "crashes"), categories_of(run)[id_of(run, "slow_loading")]
    rows = np.flatnonzero(column(run, "category") == gone)[:8].tolist()
    result, _ = teach(run, dict.fromkeys(rows, kept["name"]))
    assert [entry["id"] for entry in result.emptied] == [gone]
    assert gone not in categories_of(run)


def test_answers_that_were_taken_back_leave_no_trace_and_ids_stay(run, tmp_path):
    other = shutil.copytree(run, tmp_path / "other", symlinks=True)
    crashes, late = (dict.fromkeys(rows_of(f, 3), f) for f in ("crashes", "late_parcel"))
    teach(run, crashes)
    teach(run, late)
    teach(other, late | {rows_of("double_charge")[0]: "mistake"})
    first_id = id_of(other, "late_parcel")
    edit_names(other, {first_id: {"description": "Mine"}})
    (other / "answers.csv").unlink()
    teach(other, crashes)
    teach(other, late)
    assert (column(run) == column(other)).all()
    assert (id_of(other, "late_parcel"), categories_of(other)[first_id]["description"]) == (
        first_id,
        "Mine",
    )


def test_edits_in_names_csv_hold_and_an_answer_may_use_the_new_name(run):
    crashes, slow = id_of(run, "crashes"), id_of(run, "slow_loading")
    edit_names(run, {crashes: {"name": "App trouble"}, slow: {"merge_into": crashes}})
    result, _ = teach(run, {rows_of("search_results")[0]: "app  trouble"})
    assert not result.appeared
    assert column(run)[rows_of("search_results")[0]] == "App trouble"
    assert categories_of(run)[crashes]["merged"] == [slow]


def test_examples_that_are_not_in_the_corpus_describe_a_category(run):
    examples = ["Do you sell gift vouchers?", "How can I buy a gift card for my sister?"]
    teach(run, dict.fromkeys(examples, "Gifts") | {"thanks a lot!": "(Ignore)"})
    model = star_dist.load(run)
    names = model.predict([*examples, "thanks  a lot!", ROWS[0]["text"]])["name"].to_pylist()
    assert names == ["Gifts", "Gifts", "(ignore)", column(run)[0]]
    assert np.isin(column(run), ["Gifts", "(ignore)"]).sum() < 15
    assert "Set apart" in (run / "report.html").read_text()


def test_a_split_moves_nothing_outside_and_can_be_taken_back(run, tmp_path):
    operations.recut(str(run), str(wide := tmp_path / "wide"), 4, Recorded())
    before, id = column(wide, "category"), id_of(wide, "double_charge")
    result = operations.split(str(wide), id, 3, Recorded())
    after = column(wide, "category")
    assert (after[before != id] == before[before != id]).all()
    assert len(result.appeared) == 2
    assert (
        len({id_of(wide, fine) for fine in ("double_charge", "invoice_request", "card_declined")})
        == 3
    )

    part, row = result.appeared[0], int(np.flatnonzero(after == id)[0])
    teach(wide, {row: part["name"]})
    assert column(wide, "category")[row] == part["id"]
    assert (column(wide, "category") != after).sum() <= 6
    (wide / "answers.csv").unlink()
    operations.split(str(wide), id, 1, Recorded())
    assert (column(wide, "category") == before).all()
    for wrong, message in [((99, 2), "no category 99"), ((id, 1), "has not been split")]:
        with pytest.raises(InputError, match=message):
            operations.split(str(wide), *wrong, Recorded())


def test_slips_get_notices_and_a_second_answer_replaces_the_first(run):
    teach(run, {0: "Late parcels", 1: "late  PARCELS"})
    assert column(run)[0] == column(run)[1]
    _, notices = teach(run, {1: "Late parcles"})
    assert "'Late parcles' is nearly 'Late parcels'" in notices
    assert "replace the first" in notices
    with (run / "answers.csv").open(encoding="utf-8-sig") as file:
        assert [(row["row"], row["answer"]) for row in csv.DictReader(file)] == [
            ("0", "Late parcels"),
            ("1", "Late parcles"),
        ]


def test_unanswered_rows_and_untaught_files_are_not_lost(run, tmp_path):
    (run / "answers.csv").write_text("row,text,answer,note\n,odd parcel,,ask later\n")
    teach(run, {0: "Late"})
    assert ",odd parcel,,ask later" in (run / "answers.csv").read_text()
    for content in (b"row,text,answer\n0,,Other\n", b"row,text,answer\n5,x,Caf\xe9\n"):
        (file := tmp_path / "questions.csv").write_bytes(content)
        with pytest.raises(InputError, match="another --out"):
            operations.ask(str(run), str(file), 3, Recorded())
        assert file.read_bytes() == content


def test_a_workbook_is_matched_by_row_whatever_excel_did_to_a_text(run, tmp_path):
    operations.ask(str(run), str(file := tmp_path / "q.xlsx"), 6, Recorded())
    header, *rows = (
        CalamineWorkbook.from_path(file).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )
    rows[0][1], rows[0][4], rows[1][4] = "#NAME?", "=Refunds", 2024
    with xlsxwriter.Workbook(file, {"strings_to_formulas": False}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([header, *rows]):
            sheet.write_row(number, 0, row)
    with pytest.raises(InputError, match="has not been taught"):
        operations.ask(str(run), str(file), 6, Recorded())
    assert operations.teach(str(run), Source([str(file)]), Recorded()).answers == 2
    assert list(column(run)[[int(rows[0][0]), int(rows[1][0])]]) == ["=Refunds", "2024"]
    assert "'=Refunds" in (run / "answers.csv").read_text()
    assert teach(run)[0].moved == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\na,b\n", "no column 'answer'"),
        ("text,answer\na,\n", "No row of .* has an answer"),
        ("row,text,answer\n9999,,b\n", "about row 9999"),
        ("row,text,answer\nfirst,a,b\n", "row is 'first'"),
        ("text,answer\n,b\n", "neither a text nor a row"),
    ],
)
def test_a_bad_file_is_refused_and_changes_nothing(run, tmp_path, content, message):
    (file := tmp_path / "bad.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        operations.teach(str(run), Source([str(file)]), Recorded())
    assert not (run / "answers.csv").exists()


def test_an_interrupted_teach_leaves_the_earlier_model_whole(run, monkeypatch):
    before, answers = column(run), dict.fromkeys(rows_of("crashes", 3), "Crashes")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(publishing, "write_taught", interrupt)
        teach(run, answers)
    assert EditRecord(finished_run(str(run)).run).model.taught is None
    assert (column(run) == before).all()
    teach(run)
    assert set(column(run)[list(answers)]) == {"Crashes"}


def test_a_run_of_the_last_release_is_taught_from_what_it_kept(tmp_path):
    run = shutil.copytree(RELEASED / "v3/adapter", tmp_path / "run")
    questions = star_dist.ask(run, 3)
    model = star_dist.teach(run, {"text": questions["text"], "answer": ["Mine"] * 3})
    assert set(model.predict(questions["text"])["name"].to_pylist()) == {"Mine"}
    assert (model.predict(RELEASED / "v3/data.csv")["name"].to_numpy() == column(run)).all()
    shutil.rmtree(run / "embeddings")
    with pytest.raises(InputError, match=r"no embeddings/.*fit its input, .*data\.csv"):
        star_dist.teach(run)


def test_known_categories_keep_their_names_and_the_rest_are_found(tmp_path):
    table = pq.read_table(write_vectors(tmp_path / "data.parquet"))
    fine = table["fine"].to_numpy()
    known = [f"mine {own}" if own < 2 and row < 40 else None for row, own in enumerate(fine)]
    vectors, coarse = np.stack(table["vec"].to_numpy()), table["coarse"].to_numpy()
    estimator = star_dist.StarDist(6, settings={"training.epochs": 2}).fit(vectors, coarse, known)
    names = {entry["id"]: entry["name"] for entry in estimator.model_.categories}
    assert len(names) == 6
    for own in (0, 1):
        assert np.mean([names[id] == f"mine {own}" for id in estimator.labels_[fine == own]]) > 0.9
    with pytest.raises(InputError, match="name 240 categories"):
        star_dist.StarDist(6).fit(vectors, coarse, list(range(240)))


@pytest.mark.slow
def test_answers_survive_a_refresh_and_reach_a_copy_of_a_template(tmp_path):
    form = "Automatic notice: payment run {} failed at 08:{} on host pay-{} and will be tried again"
    notices = [form.format(9000 + n, 10 + n, n) for n in range(40)]
    data = {
        "text": [row["text"] for row in ROWS] + notices,
        "coarse": [row["coarse"] for row in ROWS] + ["billing"] * 40,
    }
    answers = {"text": ["The app closes by itself", "It crashes on start"], "answer": ["Crash"] * 2}
    options = {"settings": {"training.epochs": 2}, "quiet": True}
    star_dist.fit(data, run := tmp_path / "run", 13, answers=answers, **options)
    assert (column(run)[:480][FINE == "crashes"] == "Crash").mean() > 0.6
    assert len(set(column(run)[480:])) == 1
    assert (column(run) == column(run)[480]).sum() < 45
    with pytest.raises(InputError, match="began with other answers"):
        star_dist.fit(data, run, 13, answers={**answers, "answer": ["a", "b"]}, **options)

    teach(run, {483: "Odd one", 484: "Notices"})
    ids = {entry["name"]: id for id, entry in categories_of(run).items()}
    model = star_dist.fit(data, new := tmp_path / "new", start_from=run, quiet=True)
    assert list(column(new)[[483, 484]]) == ["Odd one", "Notices"]
    assert model.predict(notices[3:5])["category"].to_pylist() == [ids["Odd one"], ids["Notices"]]
    assert {entry["name"]: id for id, entry in categories_of(new).items()}["Crash"] == ids["Crash"]
    assert json.loads((new / "run.json").read_text())["finished"]


@pytest.mark.slow
@pytest.mark.ray
def test_known_categories_and_dates_go_through_two_workers(tmp_path):
    table = pq.read_table(write_vectors(file := tmp_path / "data.parquet"))
    fine = table["fine"].to_numpy()
    known = [f"mine {own}" if own < 2 and row < 40 else None for row, own in enumerate(fine)]
    days = [f"{1 + row % 28}/{1 + row % 9}/2025" for row in range(len(fine))]
    pq.write_table(table.append_column("known", [known]).append_column("day", [days]), file)
    flags = "--embedding vec --categories 6 --known known --date day --by coarse --workers 2"
    command = [sys.executable, "-m", "star_dist", "fit", file, "--out", run := tmp_path / "run"]
    subprocess.run([*command, *flags.split(), "--set", "training.epochs=2"], check=True)
    for own in (0, 1):
        assert (column(run)[fine == own] == f"mine {own}").mean() > 0.9
    with (run / "trends.csv").open() as trends:
        assert sum(int(row["count"]) for row in csv.DictReader(trends)) == len(fine)


@pytest.mark.slow
def test_a_stray_example_takes_no_category_and_a_refresh_keeps_a_correction(tmp_path):
    data = {key: [row[key] for row in ROWS] for key in ("text", "coarse")}
    crash, ignored = rows_of("crashes", 4), rows_of("late_parcel")[0]
    data["reason"] = [
        "Crash" if n in crash else "(Ignore)" if n == ignored else None for n in range(len(ROWS))
    ]
    answers = {"text": ["The ambassador dines at eight"], "answer": ["VIP"]}
    options = {"known": "reason", "answers": answers, "settings": {"training.epochs": 2}}
    star_dist.fit(data, run := tmp_path / "run", 12, **options)
    assert np.isin(column(run), ["VIP", "(ignore)"]).sum() < 10
    assert column(run)[ignored] == "(ignore)"

    teach(run, {ignored: "Late"})
    star_dist.fit(data, new := tmp_path / "new", start_from=run, known="reason")
    assert list(column(new)[[ignored, crash[0]]]) == ["Late", "Crash"]


def test_ignoring_a_category_for_a_while_does_not_tie_ignored_texts_to_it(run):
    id, row = id_of(run, "crashes"), rows_of("late_parcel")[0]
    edit_names(run, {id: {"name": "(ignore)"}})
    teach(run, {row: "(ignore)"})
    edit_names(run, {id: {"name": "Crashes"}})
    teach(run)
    assert column(run)[row] == "(ignore)"
    assert categories_of(run)[id]["name"] == "Crashes"


def test_another_runs_rows_are_noticed_though_all_texts_open_alike(run):
    opening = "Message received through the contact form: "
    for file in (run / "texts").iterdir():
        table = pq.read_table(file)
        texts = [opening + text for text in table["text"].to_pylist()]
        pq.write_table(table.set_column(1, "text", [texts]), file)
    answers, notices = [NamedAnswer(n, opening + ROWS[n + 5]["text"], "a") for n in range(3)], []
    found = matched(answers, finished_run(str(run)), notices.append)
    assert [answer.row for answer in found] == [5, 6, 7]
    assert "go by their own text" in notices[0]


def test_a_few_answers_move_only_texts_of_their_own_categories_into_their_own_names(run):
    teach(run, {row: FINE[row] for row in star_dist.ask(run, 24)["row"].to_pylist()})
    before, answers = column(run), {0: "crashes", 1: "crashes", 2: "Fraud"}
    teach(run, answers)
    moved = column(run) != before
    assert set(before[moved]) <= set(before[list(answers)])
    assert set(column(run)[moved]) == {"crashes", "Fraud"}


def teach_file(run, content):
    (file := run.parent / "filled.csv").write_text(content)
    return operations.teach(str(run), Source([str(file)]), Recorded())


def test_an_answer_never_lands_on_another_text(run):
    before, gifts = column(run), ["Do you sell gift vouchers?", ROWS[3]["text"][:12], "20250101"]
    lines = "".join(f'{row},"{text}",Gifts\n' for row, text in zip((2, 3, 3), gifts, strict=True))
    teach_file(run, f'row,text,answer\n{lines}4,"{ROWS[9]["text"]}",Moved\n')
    assert list(column(run)[[2, 3, 4, 9]]) == [*before[2:5], "Moved"]
    assert set(star_dist.load(run).predict(gifts)["name"].to_pylist()) == {"Gifts"}


def test_ok_accepts_the_suggestion_and_another_verdict_is_refused(run):
    questions = star_dist.ask(run, 12).drop("answer")
    with pytest.raises(InputError, match="'yes' would become a new category"):
        star_dist.teach(run, questions.append_column("answer", [["yes"] * 12]))
    with pytest.raises(InputError, match="ok to accept the name in the column suggestion"):
        star_dist.teach(run, {"text": questions["text"], "answer": ["ok"] * 12})
    names = set(column(run))
    star_dist.teach(run, questions.append_column("answer", [["OK"] * 12]))
    assert set(column(run)) == names
    assert list(column(run)[questions["row"]]) == questions["suggestion"].to_pylist()


@pytest.mark.parametrize("cell", [["Late", "Lost"], "Late; Stolen", "Late, Lost", '["Late", "x"]'])
def test_several_names_in_one_answer_are_refused(run, cell):
    others = [["Late"], ["Lost"]] if isinstance(cell, list) else ["Late", "Lost"]
    with pytest.raises(InputError, match="names several categories"):
        star_dist.teach(run, {"text": ["a", "b", "c"], "answer": [*others, cell]})
    assert not (run / "answers.csv").exists()


def test_evaluate_gives_the_share_of_right_names_first(run, tmp_path):
    def scores(labels):
        table = pa.table({"text": [row["text"] for row in ROWS], "fine": labels})
        pq.write_table(table, file := tmp_path / "test.parquet")
        return operations.evaluate(str(run), Source([str(file)]), "fine", "centroid", Recorded())

    assert "right_names" not in scores(FINE)
    edit_names(run, {id_of(run, "crashes"): {"name": "Crashes"}})
    operations.report(str(run), Recorded())
    right = 100 * np.mean((column(run) == "Crashes") & (FINE == "crashes"))
    assert summaries.score_line(scores(FINE)).startswith(f"Right names {right:.2f}  ACC")
    assert scores([label[::-1] for label in FINE])["right_names"] == 0


def test_evaluate_counts_a_non_answer_as_wrongly_named(run, tmp_path):
    edit_names(run, {id_of(run, "crashes"): {"name": "Crashes"}})
    text = ROWS[np.flatnonzero(column(run, "category") == id_of(run, "crashes"))[0]]["text"]
    table = pa.table({"text": [text, "n/a"], "fine": ["Crashes"] * 2})
    pq.write_table(table, file := tmp_path / "test.parquet")
    scores = operations.evaluate(str(run), Source([str(file)]), "fine", "centroid", Recorded())
    assert scores["right_names"] == 50


@pytest.mark.parametrize("keeps_mark", [True, False])
def test_a_stale_file_takes_back_no_later_answer_and_its_names_mean_what_it_showed(run, keeps_mark):
    teach(run, {0: "One", 1: "Two"})
    one, two = column(run, "category")[:2].tolist()
    with (file := run / "answers.csv").open(encoding="utf-8-sig", newline="") as stream:
        lines = [*csv.reader(stream), ["2", "", "One", ""]]
    teach(run, {3: "Later", 4: "Later"})
    edit_names(run, {one: {"name": "Two"}, two: {"name": "One"}})
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows(line[: 3 + keeps_mark] for line in lines)
    assert teach(run)[0].answers == 5
    assert list(column(run)[:5]) == ["Two", "One", "Two", "Later", "Later"]
