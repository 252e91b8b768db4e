"""Texts such as "n/a" are set apart and counted, in training and in prediction."""

import pytest
from pyarrow import parquet as pq

import star_dist
from star_dist.cleaning.non_answers import is_non_answer
from star_dist.errors import InputError
from tests.helpers import demo_rows

NON_ANSWERS = [
    *("n/a", "N.A.", "#N/A", "-", "—", "???", "(blank)", "No comment.", "none, thanks", "xxx"),
    *(
        "Nothing to add at this time",
        "I don’t know",
        "Prefer not to say",
        "keine Angabe",
        "特になし",
    ),
]
QUICK = {"training.epochs": 1}


@pytest.mark.parametrize("text", [*NON_ANSWERS, "I don't have any comments", "Nothing special"])
def test_a_non_answer_is_known(text):
    assert is_non_answer(text)


@pytest.mark.parametrize(
    "text",
    ["Price", "No parking", "Nothing works", "no sound", "skip", "404", "👎", ":(", "$$$", "太贵"],
)
def test_a_short_answer_is_an_answer(text):
    assert not is_non_answer(text)


def test_non_answers_use_up_no_category_and_are_counted(tmp_path):
    rows = [row for row in demo_rows() if row["fine"] in ("late_parcel", "crashes")]
    texts = [row["text"] for row in rows] + NON_ANSWERS * 3
    coarse = [row["coarse"] for row in rows] + ["other"] * 45
    data, run = {"text": texts, "coarse": coarse}, tmp_path / "run"
    model = star_dist.fit(data, run, categories=2, settings=QUICK, quiet=True)
    fitted = pq.read_table(run / "assignments")["category"].to_pylist()
    assert (set(fitted[:-45]), fitted[-45:]) == ({0, 1}, [None] * 45)
    assert model.predict(texts)["category"].to_pylist() == fitted
    assert "Non-answers, set apart: 45." in (run / "report.html").read_text()


def test_a_corpus_of_non_answers_is_refused_unless_they_are_kept(tmp_path):
    options = {"coarse": None, "categories": 2, "quiet": True}
    with pytest.raises(InputError, match=r"texts\.non_answers=false"):
        star_dist.fit({"text": NON_ANSWERS}, tmp_path / "a", **options)
    kept = QUICK | {"texts.non_answers": False}
    model = star_dist.fit({"text": NON_ANSWERS}, tmp_path / "b", settings=kept, **options)
    assert model.predict(["n/a"])["category"].null_count == 0
