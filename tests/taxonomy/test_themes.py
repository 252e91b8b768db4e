"""Themes: finding them, editing them in names.csv, and the outputs that have them."""

import csv
import functools
import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet as pq
from python_calamine import CalamineWorkbook
from typer.testing import CliRunner

import star_dist
from star_dist import operations
from star_dist.cli import app
from star_dist.corpus.source import Source
from star_dist.discovery.themes import find_themes
from star_dist.errors import InputError
from star_dist.operations import publishing
from star_dist.progress import Progress
from tests.helpers import RELEASED, Recorded, categories_of, edit_names, unit

QUIET = Progress(quiet=True)
TOPICS = ["card", "parcel", "login", "invoice"]
OPTIONS = {"embedding": "vec", "date": "day", "settings": {"training.epochs": 0}, "quiet": True}


def corpus(categories=12):
    """Four topics of three categories each, with two topics under each coarse label."""
    random, fine = np.random.default_rng(0), np.arange(20 * categories) % categories
    axes = np.eye(20)
    vectors = unit(axes[fine % 4] + axes[4 + fine] + 0.05 * random.normal(size=(len(fine), 20)))
    texts = [f"{TOPICS[own % 4]} {'abcdefghijklmn'[own]}ish, {n}" for n, own in enumerate(fine)]
    days = [f"2025-0{1 + n % 5}-15" for n in range(len(fine))]
    coarse = [("shop", "site")[own % 4 // 2] for own in fine]
    return pa.table({"text": texts, "vec": list(vectors), "coarse": coarse, "day": days})


@pytest.fixture(scope="module", autouse=True)
def _no_report():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(publishing, "write_report", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    star_dist.fit(
        corpus(), run := tmp_path_factory.mktemp("themes") / "run", 12, themes=4, **OPTIONS
    )
    return run


@pytest.fixture
def run(first, tmp_path):
    return shutil.copytree(first, tmp_path / "run")


def themes_of(run):
    themes = {}
    for id, category in categories_of(run).items():
        themes.setdefault(category["theme"], set()).add(id)
    return themes


def theme_about(run, topic):
    return next((name, ids) for name, ids in themes_of(run).items() if name.startswith(topic))


def write_themes(run, themes, progress=QUIET):
    edit_names(run, {id: {"theme": name} for id, name in themes.items()})
    operations.report(str(run), progress)


def test_themes_are_the_topics_and_every_output_ends_with_them(first, tmp_path):
    assigned = pq.read_table(first / "assignments")
    assert assigned.column_names[-2:] == ["confidence", "theme"]
    topics = [name.split()[0] for name in assigned["theme"].to_pylist()]
    assert topics == [text.split()[0] for text in corpus()["text"].to_pylist()]
    for name in ("names.csv", "trends.csv"):
        rows = list(csv.reader(io.StringIO((first / name).read_text("utf-8-sig"))))
        assert {row[-1] for row in rows} == {"theme", *themes_of(first)}

    pq.write_table(corpus().append_column("theme", [range(240)]), data := tmp_path / "a.parquet")
    source = Source([str(data)], id="theme")
    operations.predict(str(first), source, str(out := tmp_path / "a.xlsx"), QUIET, top=2)
    book = CalamineWorkbook.from_path(out)
    header, *rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert (header[0], *header[-2:]) == ("theme (input)", "confidence_2", "theme")
    assert [row[-1] for row in rows] == assigned["theme"].to_pylist()
    header, *rows = book.get_sheet_by_name("Themes", load_merged_cells=False).to_python()
    assert header == ["theme", "coarse", "categories", "rows", "share", "unsure"]
    assert [row[2:5] for row in rows] == [[3, 60, pytest.approx(0.25)]] * 4
    operations.groups(str(first), source, str(out := tmp_path / "b.parquet"), 1, QUIET)
    assert pq.read_table(out).column_names[-3:] == ["text", "confidence", "theme (2)"]


def test_a_theme_is_named_by_a_phrase_and_not_by_a_company(tmp_path):
    issues = ["top up failed", "parcel is late", "forgot my password", "wrong invoice"]
    firms = ["with Acme", "again", "today"]
    texts = [f"sadly, {issues[n % 4]}, {firms[n // 4 % 3]}, {n}" for n in range(240)]
    star_dist.fit(corpus().set_column(0, "text", [texts]), tmp_path, 12, themes=4, **OPTIONS)
    assert themes_of(tmp_path).keys() == set(issues)


@pytest.mark.parametrize("count", range(1, 11))
@pytest.mark.parametrize("spread", [0, 1])
def test_any_number_of_themes_is_exact_and_none_spans_labels(count, spread):
    centroids = 1 + spread * np.random.default_rng(count).normal(size=(9, 5))
    coarse = ["a", "b", "a", "a", None, "b", "a", "b", "a"]
    themes = find_themes(centroids, coarse, count, np.arange(9)).tolist()
    assert set(themes) == set(range(np.clip(count, 3, 9)))
    assert len(set(zip(themes, coarse, strict=True))) == len(set(themes))


@pytest.mark.parametrize(("themes", "cause"), [(1, "2 coarse labels"), (13, "of 12 categories")])
def test_a_number_that_cannot_be_is_refused_before_any_work(first, tmp_path, themes, cause):
    with pytest.raises(InputError, match=cause):
        star_dist.fit(corpus(), tmp_path / "a", 12, themes=themes, **OPTIONS)
    with pytest.raises(InputError, match=cause):
        operations.recut(str(first), str(tmp_path / "b"), None, QUIET, themes)
    assert not list(tmp_path.glob("*/run.json"))


def test_a_stale_file_moves_a_category_into_a_theme_that_has_since_been_renamed(run):
    (card, cards), (_, parcels) = theme_about(run, "card"), theme_about(run, "parcel")
    stale, before = (run / "names.csv").read_bytes(), themes_of(run)
    write_themes(run, dict.fromkeys(cards, "=Cards"))
    (run / "names.csv").write_bytes(stale)
    write_themes(run, {min(parcels): card})
    assert themes_of(run)["=Cards"] == {*cards, min(parcels)}
    (run / "names.csv").unlink()
    operations.report(str(run), QUIET)
    assert themes_of(run) == before


def test_two_themes_swap_names_and_none_takes_the_name_of_another_labels(run):
    (card, cards), (parcel, parcels) = theme_about(run, "card"), theme_about(run, "parcel")
    write_themes(run, dict.fromkeys(cards, parcel) | dict.fromkeys(parcels, card))
    assert (themes_of(run)[parcel], themes_of(run)[card]) == (cards, parcels)
    (login, logins), progress = theme_about(run, "login"), Recorded()
    write_themes(run, {min(cards): login}, progress)
    assert (themes_of(run)[login], themes_of(run)[f"{login} (shop)"]) == (logins, {min(cards)})
    assert "stays within one coarse label" in progress.lines[0]


def test_a_refresh_keeps_the_edits_and_a_recut_those_that_still_fit(run, tmp_path):
    (_, cards), (_, parcels), (_, logins) = map(functools.partial(theme_about, run), TOPICS[:3])
    write_themes(run, dict.fromkeys([*cards, min(parcels)], "Cards") | dict.fromkeys(logins, "In"))
    star_dist.fit(corpus(14), new := tmp_path / "new", 14, start_from=run, **OPTIONS)
    kept = {name: ids & set(range(12)) for name, ids in themes_of(new).items()}
    assert kept == themes_of(run)
    about = [own for own in categories_of(new).values() if own["examples"][0].startswith("card")]
    assert [own["theme"] for own in about] == ["Cards"] * 4

    command = ["recut", str(run), "--themes", "2", "--out", str(two := tmp_path / "two")]
    result = CliRunner().invoke(app, command)
    assert "grouped into: 2." in result.stdout and "stay in the old run: In." in result.stderr
    assert themes_of(two).keys() == {"Cards", "site"}
    star_dist.recut(run, tmp_path / "five", themes=5, quiet=True)
    assert any(min(parcels) in own and own & cards for own in themes_of(tmp_path / "five").values())


def test_an_inherited_number_of_themes_bars_no_new_label_and_no_smaller_run(run, tmp_path):
    write_themes(run, dict.fromkeys(theme_about(run, "card")[1], "Cards"))
    labels = [("shop", "shop", "site", f"new {n % 3}")[n % 4] for n in range(240)]
    star_dist.fit(corpus().set_column(2, "coarse", [labels]), tmp_path / "new", start_from=run)
    assert "Cards" in themes_of(tmp_path / "new")
    assert star_dist.recut(run, tmp_path / "few", 3, quiet=True).categories


def test_a_named_theme_outlasts_categories_that_no_new_cluster_is_like(run, tmp_path):
    write_themes(run, dict.fromkeys(theme_about(run, "login")[1], "In"))
    star_dist.fit(corpus(), tmp_path / "new", 2, start_from=run, **OPTIONS)
    assert "In" in themes_of(tmp_path / "new")
    shop = corpus().filter([n % 4 < 2 for n in range(240)])
    star_dist.fit(shop, tmp_path / "shop", 6, start_from=run, **OPTIONS)
    vanished = json.loads((tmp_path / "shop/changes.json").read_text())["vanished"]
    assert [own["edits"] for own in vanished if "edits" in own] == [["theme"]]


def test_a_language_model_names_only_the_themes_that_nobody_has(run, monkeypatch):
    edit_names(run, {id: {"name": f"Mine {id}"} for id in range(12)})
    write_themes(run, dict.fromkeys(theme_about(run, "card")[1], "Cards"))

    def chat(messages, varied):
        (topic,) = (topic for topic in TOPICS if f'- "{topic}' in messages[-1]["content"])
        return json.dumps({"name": f"About {topic}", "description": "It is."})

    monkeypatch.setattr("star_dist.naming.chats.LocalChat", lambda _: chat)
    assert operations.name(str(run), None, None, QUIET).themes == 3
    assert themes_of(run).keys() == {"Cards", *(f"About {topic}" for topic in TOPICS[1:])}


def test_a_released_run_gets_themes_from_recut_or_from_a_column_of_the_users(tmp_path):
    run = shutil.copytree(RELEASED / "v5/adapter", tmp_path / "run")
    operations.recut(str(run), str(new := tmp_path / "new"), None, QUIET, 5)
    assert len(themes_of(new)) == 5
    before, after = (pq.read_table(own / "assignments")["category"] for own in (run, new))
    assert before.equals(after)
    operations.report(str(run), QUIET)
    write_themes(run, {0: "Mine"})
    assert themes_of(run) == {"Mine": {0}, None: categories_of(run).keys() - {0}}
