import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet as pq

import star_dist
from star_dist import operations
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from star_dist.taxonomy.record import read_edits
from tests.endpoints import endpoint
from tests.helpers import DEMO, Recorded, categories_of, demo_rows, edit_names, write_vectors

FINE = np.array([row["fine"] for row in demo_rows()])
NAMES = sorted(set(FINE.tolist()))


def names_of(run):
    return np.array(pq.read_table(run / "assignments")["name"].to_pylist())


def test_a_list_takes_its_texts_and_says_what_is_left_on_either_side(teachable_run, tmp_path):
    run, file, progress = teachable_run, tmp_path / "list.csv", Recorded()
    missed, *listed = NAMES
    lines = ["Name;Description", *(f"{name};" for name in listed), ";", "Volcanoes;Lava and ash"]
    file.write_text("\r\n".join(lines), encoding="utf-8-sig")
    operations.teach(str(run), Source([str(file)]), progress)
    names = names_of(run)
    assert (names == FINE)[missed != FINE].mean() > 0.8
    assert np.isin(names[missed == FINE], listed).mean() < 0.2
    assert "Names that got no texts: 1.\n  Volcanoes" in progress.lines
    assert any(line.startswith("Categories that the list misses") for line in progress.lines)

    log = (run / "edits.jsonl").read_bytes()
    star_dist.teach(run, file, quiet=True)
    assert (run / "edits.jsonl").read_bytes() == log

    with endpoint(lambda *_: '{"answer": "volcano"}') as (url, requests):
        model = star_dist.teach(run, llm="m", llm_url=url, count=1, quiet=True)
    assert '"Volcanoes": "Lava and ash"' in requests[0]["messages"][0]["content"]
    assert {c["name"]: c["description"] for c in model.categories}["Volcanoes"] == "Lava and ash"


def test_a_description_speaks_for_its_name_and_the_users_names_stay(teachable_run):
    own = pq.read_table(teachable_run / "assignments")["category"].to_numpy()
    mine = int(np.bincount(own[NAMES[0] == FINE]).argmax())
    edit_names(teachable_run, {mine: {"name": "Mine"}})
    star_dist.teach(teachable_run, {"name": ["X1", "X2"], "description": NAMES[:2]}, quiet=True)
    assert categories_of(teachable_run)[mine]["name"] == "Mine"
    assert (names_of(teachable_run)[NAMES[1] == FINE] == "X2").mean() > 0.7


@pytest.mark.slow
def test_fit_starts_from_a_list_that_is_finer_than_its_categories(tmp_path):
    options = {"settings": {"training.epochs": 1}, "quiet": True}
    star_dist.fit(str(DEMO), tmp_path / "run", 6, answers={"name": NAMES}, **options)
    assert (names_of(tmp_path / "run") == FINE).mean() > 0.6  # Six of twelve names would give 0.5.
    with pytest.raises(InputError, match="other answers"):
        star_dist.fit(str(DEMO), tmp_path / "run", 6, answers={"name": NAMES[1:]}, **options)


def test_a_list_that_cannot_be_used_is_refused(teachable_run, tmp_path):
    for table, message in [
        ({"name": [""], "description": ["d"]}, "has a name"),
        ({"name": ["x" * 201]}, "cannot be"),
        ({"name": ["a"], "text": ["b"]}, "no column 'answer'"),
    ]:
        with pytest.raises(InputError, match=message):
            star_dist.teach(teachable_run, table, quiet=True)
    vectors = write_vectors(tmp_path / "vectors.parquet")
    with pytest.raises(InputError, match="no encoder"):
        star_dist.fit(vectors, tmp_path / "new", 6, embedding="vec", answers={"name": ["a"]})


def test_a_column_of_names_does_not_make_a_file_a_list(teachable_run, tmp_path):
    with pd.ExcelWriter(file := tmp_path / "questions.xlsx") as book:
        pd.DataFrame({"name": NAMES}).to_excel(book, sheet_name="Choices", index=False)
        answers = {"text": [demo_rows()[0]["text"]], "answer": ["Mine"]}
        pd.DataFrame(answers).to_excel(book, index=False)
    star_dist.teach(teachable_run, file, quiet=True)
    names = names_of(teachable_run)
    assert names[0] == "Mine" and not {*names} & {*NAMES}

    (file := tmp_path / "tickets.csv").write_text("name,body,label\nAnn Lee,It is late,Late\n")
    with pytest.raises(InputError, match="has name and description"):
        star_dist.teach(teachable_run, file, quiet=True)


def test_a_listed_name_that_a_category_happens_to_have_becomes_the_users(teachable_run):
    run, name = teachable_run, categories_of(teachable_run)[0]["name"]
    star_dist.teach(run, run / "names.csv", quiet=True)
    assert not read_edits(RunFolder(Location.parse(run))).entries
    star_dist.teach(run, {"name": [name.upper(), "Volcanoes"]}, quiet=True)
    assert categories_of(run)[0]["name"] == name.upper()


def test_a_list_gets_no_advice_that_is_meant_for_answers(teachable_run, capsys):
    run, text = teachable_run, demo_rows()[0]["text"]
    star_dist.teach(run, {"name": ["Volcano on", "Volcano off"]}, quiet=True)
    guesses = {"text": [text, "a", "b"], "answer": [names_of(run)[0], "Volcano on", "Volcano off"]}
    star_dist.teach(run, {**guesses, "provenance": ["from the list"] * 3})
    printed = capsys.readouterr().err
    assert "is nearly" not in printed and "already had" not in printed
