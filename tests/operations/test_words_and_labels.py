"""What a run makes of the words beside its vectors, and of each row's own coarse label."""

import csv

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet as pq

import star_dist
from star_dist import operations
from star_dist.categories.thresholds import Thresholds
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.progress import Progress
from tests.helpers import Recorded, assert_same_predictions, blobs, configured

ROWS, MISROUTED = 360, [7, 100, 250]
TOPICS = ["invoice", "Rückgabe", "пароль", "配送", "refund", "crash"]


@pytest.fixture(scope="module")
def table():
    vectors, labels, fine = blobs(ROWS)
    labels[MISROUTED] = (labels[MISROUTED] + 1) % 3
    texts = [f"{TOPICS[topic]} w{row % 7}" for row, topic in enumerate(fine)]
    return pa.table({"vec": list(vectors), "body": texts, "team": labels.astype(str)})


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    pq.write_table(table, folder / "data.parquet")
    columns = {"columns__embedding": "vec", "columns__text": "body", "columns__coarse": "team"}
    settings = configured(categories__count=6, training__epochs=3, **columns)
    operations.fit(
        Source([str(folder / "data.parquet")]), str(folder / "run"), settings, Progress()
    )
    return folder / "run"


def predicted(run, table, folder, progress=None, **source):
    pq.write_table(table, data := folder / "new.parquet")
    out = str(folder / "out.parquet")
    operations.predict(str(run), Source([str(data)], **source), out, progress or Progress())
    return pq.read_table(out)


def test_predict_reads_the_texts_and_labels_as_fit_did(run, table, tmp_path):
    saved = pq.read_table(run / "assignments")
    assert_same_predictions(predicted(run, table, tmp_path).select(saved.column_names), saved)
    assert_same_predictions(star_dist.load(run).predict(table), saved.drop("row"))


def test_vectors_alone_are_still_predicted_and_the_user_is_told(run, table, tmp_path):
    saved, progress = pq.read_table(run / "assignments"), Recorded()
    alone = predicted(run, table.drop("body"), tmp_path, progress)
    assert any("vectors alone" in line for line in progress.lines)
    assert np.mean(alone["category"].to_numpy() == saved["category"].to_numpy()) > 0.95
    assert not np.allclose(alone["similarity"], saved["similarity"], atol=1e-3)


def test_an_audit_with_texts_does_not_vouch_for_vectors_alone(run, table, tmp_path):
    def predict(rows, threshold):
        pq.write_table(rows, data := tmp_path / "new.parquet")
        out = str(tmp_path / "out.parquet")
        return operations.predict(str(run), Source([str(data)]), out, Progress(), 1, threshold)

    assert predict(table, Thresholds(0.5, 0.6)) == predict(table.drop("body"), 0.5) == (ROWS, 0)
    with pytest.raises(InputError, match="cannot vouch for rows that have no texts"):
        predict(table.drop("body"), Thresholds(0.5, 0.6))


def test_the_model_holds_no_word(run):
    content = (run / "model/head.safetensors").read_bytes()
    assert b"words.vectors" in content
    assert not any(topic.lower().encode() in content for topic in TOPICS)


def test_a_row_stays_in_its_label_unless_that_is_left_out(run, table, tmp_path):
    assert pq.read_table(run / "assignments")["coarse"].to_pylist() == table["team"].to_pylist()
    for free in (
        predicted(run, table.drop("team"), tmp_path),
        predicted(run, table, tmp_path, coarse=""),
    ):
        moved = free["coarse"].to_numpy() != table["team"].to_numpy()
        assert np.flatnonzero(moved).tolist() == MISROUTED


def test_evaluate_reads_the_coarse_label_only_if_asked(run, table, tmp_path):
    def accuracy(coarse, inference="centroid"):
        source = Source([str(data)], coarse=coarse)
        return operations.evaluate(str(run), source, "fine", inference, Progress())["acc"]

    fine = predicted(run, table, tmp_path, coarse="")["category"]
    pq.write_table(table.append_column("fine", fine), data := tmp_path / "test.parquet")
    assert accuracy(None) == 100
    assert accuracy("team") == pytest.approx(100 * (1 - len(MISROUTED) / ROWS), abs=0.01)
    with pytest.raises(InputError, match="has no column 'group'"):
        accuracy("group")
    with pytest.raises(InputError, match="Leave out --coarse"):
        accuracy("team", "clustering")


def test_the_misrouted_rows_are_listed_with_the_label_that_suits_them(run):
    with (run / "misrouted.csv").open(encoding="utf-8-sig", newline="") as file:
        listed = {int(row["row"]): int(row["likely_coarse"]) for row in csv.DictReader(file)}
    assert listed == {row: blobs(ROWS)[1][row] for row in MISROUTED}


def test_recut_and_teaching_keep_the_labels_but_for_an_answer(run, table, tmp_path):
    operations.recut(str(run), str(new := tmp_path / "recut"), 7, Progress())
    labels = table["team"].to_pylist()
    before = pq.read_table(new / "assignments")
    assert before["coarse"].to_pylist() == labels
    row, other = MISROUTED[0], labels.index(str(blobs(ROWS)[1][MISROUTED[0]]))
    answers = tmp_path / "answers.csv"
    answers.write_text(f'row,text,answer\n{row},,"{before["name"][other]}"\n', encoding="utf-8")
    star_dist.teach(new, answers)
    labels[row] = labels[other]
    assert pq.read_table(new / "assignments")["coarse"].to_pylist() == labels
