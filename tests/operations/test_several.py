import csv
import json
import random
import shutil
import subprocess
from collections import Counter, defaultdict

import pyarrow as pa
import pytest
from fastapi.testclient import TestClient
from pyarrow import parquet as pq
from python_calamine import CalamineWorkbook

import star_dist
from star_dist import operations
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.progress import Progress
from star_dist.review.changes import Replies
from star_dist.review.index import Query
from star_dist.review.session import Session
from star_dist.run.folder import RunFolder
from star_dist.serving.application import load_app
from star_dist.storage import Location
from tests.helpers import categories_of, demo_rows, edit_names
from tests.servers import BIN

pytestmark = pytest.mark.slow
QUICK = {"training.epochs": 2}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Texts of one to three of the demo's messages, and how many each has."""
    chance, rows, issues = random.Random(0), [], []
    messages = [row for row in chance.sample(demo_rows(), 400) if ". " not in row["text"]][:240]
    while own := [messages.pop() for _ in range(min(chance.randint(1, 3), len(messages)))]:
        parts = [f"{row['text'].rstrip('.?!')}." for row in own]
        date, text = f"2025-{len(rows) % 12 + 1:02}-15", f"Hello. {' Also, '.join(parts)} Thanks!"
        rows.append({"key": f"t{len(rows)}", "text": text, "coarse": own[0]["coarse"], "day": date})
        issues.append(len(own))
    rows += [rows[0], {**rows[0], "text": None}, {**rows[0], "text": "n/a"}]
    pq.write_table(
        pa.Table.from_pylist(rows), file := tmp_path_factory.mktemp("several") / "a.parquet"
    )
    return file, issues


@pytest.fixture(scope="module")
def fitted(corpus):
    file, _ = corpus
    flags = "--several --categories 12 --id key --date day --by coarse --set training.epochs=2"
    command = [BIN / "star-dist", "fit", file, "--out", file.parent / "run", *flags.split()]
    assert "The sizes count mentions." in subprocess.check_output(command, text=True)
    return file.parent / "run"


@pytest.fixture
def run(fitted, tmp_path):
    run = shutil.copytree(fitted, tmp_path / "run", ignore=shutil.ignore_patterns("backbone"))
    (run / "model/backbone").symlink_to(fitted / "model/backbone")
    return run


def mentions_of(run):
    by_row = defaultdict(list)
    for mention in pq.read_table(run / "mentions").to_pylist():
        by_row[mention["row"]].append(mention)
    return by_row


def assert_whole(run, file):
    """The mentions agree with the assignments, the sizes, the trends and the model alone."""
    mentions, assigned = mentions_of(run), pq.read_table(run / "assignments").to_pylist()
    model, table = star_dist.load(run), pq.read_table(file)
    assert [row["key"] for row in assigned] == table["key"].to_pylist()
    for row, predicted in zip(assigned, model.predict(table).to_pylist(), strict=True):
        main, *others = [own["category"] for own in mentions[row["row"]]] or [None]
        assert row["category"] == predicted["category"] == main and main not in others
        assert predicted["also"] == (None if main is None else others)
    stored = pq.read_table(run / "mentions")
    assert model.mentions(table).drop("confidence").equals(stored.drop("confidence"))
    sizes, dated = Counter(stored["category"].to_pylist()), Counter()
    with (run / "trends.csv").open() as lines:
        for line in csv.DictReader(lines):
            dated[int(line["category"])] += int(line["count"])
    for entries in (categories_of(run).values(), model.categories):
        assert sizes == Counter({own["id"]: own["size"] for own in entries}) == dated


def test_a_text_mentions_each_of_its_issues_with_its_place(fitted, corpus):
    file, issues = corpus
    assert_whole(fitted, file)
    mentions, rows = mentions_of(fitted), pq.read_table(file).to_pylist()
    assert list(mentions[0][0]) == ["row", "category", "name", "confidence", "start", "end"]
    counts = [len(mentions[row]) for row in range(len(issues))]
    assert sum(map(min, counts, issues)) > 0.8 * sum(issues) > 0.7 * sum(counts)
    categories = categories_of(fitted)
    for row, own in mentions.items():
        assert categories[own[0]["category"]]["coarse"] == rows[row]["coarse"]
        for quote in (rows[row]["text"][mention["start"] : mention["end"]] for mention in own):
            assert not any(word in quote for word in ("Hello.", "Also,", "Thanks!"))
    assert not any("Also," in text for own in categories.values() for text in own["examples"])
    assert "go by mentions" in (fitted / "report.html").read_text()


def test_an_issue_far_past_the_token_limit_is_found(fitted):
    model, last = star_dist.load(fitted), "I forgot my password and cannot sign in."
    text = "My parcel has not arrived yet. " * 300 + last
    *_, mention = model.mentions([text]).to_pylist()
    assert text[mention["start"] : mention["end"]] == last
    assert model.predict([text], top=2)["also"].to_pylist() == [[mention["category"]]]
    assert model.predict([]).schema == model.predict([None]).schema == model.predict([text]).schema


def test_files_and_the_server_give_the_other_categories(fitted, corpus, tmp_path):
    texts = pq.read_table(corpus[0])["text"].to_pylist()[-6:]
    also = star_dist.load(fitted).predict(texts)["also"].to_pylist()
    pq.write_table(pa.table({"text": texts}), file := tmp_path / "new.parquet")
    for name in ("out.csv", "out.xlsx"):
        operations.predict(str(fitted), Source([str(file)]), str(tmp_path / name), Progress())
    with (tmp_path / "out.csv").open() as lines:
        assert [json.loads(line["also"] or "null") for line in csv.DictReader(lines)] == also
    header, *totals = (
        CalamineWorkbook.from_path(tmp_path / "out.xlsx")
        .get_sheet_by_index(1, load_merged_cells=False)
        .to_python()
    )
    assert sum(own[header.index("mentions")] for own in totals) == sum(
        1 + len(a or ()) for a in also
    )
    with TestClient(load_app(RunFolder(Location.parse(fitted)))) as client:
        served = client.post("/predict", json={"texts": texts}).json()["predictions"]
    assert [own["also"] for own in served] == also and any(also)


def test_answers_and_merges_reach_the_mentions_and_survive_a_recut_and_a_refresh(
    run, corpus, tmp_path
):
    file, issues = corpus
    texts, whole = pq.read_table(file)["text"].to_pylist(), issues.index(3)
    question = next(
        q for q in star_dist.ask(run).to_pylist() if q["row"] != whole and issues[q["row"]] > 1
    )
    assert question["text"] in texts[question["row"]] and "Also," not in question["text"]
    edit_names(run, {1: {"merge_into": "0"}})
    answers = {"row": [question["row"], whole], "text": [question["text"], texts[whole]]}
    star_dist.teach(run, pa.table({**answers, "answer": ["Asked", "Whole"]}))
    operations.recut(str(run), str(tmp_path / "recut"), 9, Progress())
    star_dist.fit(file, tmp_path / "refreshed", start_from=run)
    for own in (run, tmp_path / "recut", tmp_path / "refreshed"):
        assert_whole(own, file)
        mentions = mentions_of(own)
        assert mentions[whole][0]["name"] == "Whole"
        quotes = {
            texts[m["row"]][m["start"] : m["end"]]: m["name"] for m in mentions[question["row"]]
        }
        assert quotes[question["text"]] == "Asked"


def test_the_review_page_lists_mentions_and_asks_about_passages(run):
    session, (id, category) = Session(str(run)), next(iter(categories_of(run).items()))
    assert session.texts(Query(category=id))["total"] == category["size"]
    item = session.questions()[0]
    session.answer(
        Replies(replies=[{"row": item["row"], "passage": item["passage"], "name": "New"}])
    )
    with (run / "answers.csv").open(encoding="utf-8-sig") as lines:
        assert [line["text"] for line in csv.DictReader(lines)] == [item["passage"]]
    assert len(star_dist.split(run, id, 2).categories) == 14


def test_a_category_lists_its_passages_and_an_answer_there_leaves_the_main_category(run, corpus):
    texts, mentions = pq.read_table(corpus[0])["text"].to_pylist(), mentions_of(run)
    row, (main, other) = next((row, own) for row, own in mentions.items() if len(own) == 2)
    session, listing = Session(str(run)), {"category": other["category"]}
    (item,) = session.texts(Query(rows=[row], **listing))["items"]
    assert item["excerpt"] == [texts[row][other["start"] : other["end"]]]
    assert item["confidence"] == pytest.approx(other["confidence"], abs=1e-3)
    session.answer(Replies(replies=[{"row": row, "name": "(ignore)", "expected": ""}], **listing))
    assert session.texts(Query(rows=[row], **listing))["items"][0]["answer"] == "(ignore)"
    star_dist.teach(run)
    assert [own["category"] for own in mentions_of(run)[row]] == [main["category"]]
    with pytest.raises(InputError, match="meanwhile moved"):
        session.answer(Replies(replies=[{"row": row, "name": "New"}], **listing))


def test_an_answer_about_a_passage_is_set_against_that_passages_category(run, corpus):
    texts = pq.read_table(corpus[0])["text"].to_pylist()
    pairs = [own for own in mentions_of(run).values() if len(own) == 2][:3]
    names = [pairs[0][1]["name"], *(main["name"] for main, _ in pairs[1:])]
    replies = [
        {"row": own["row"], "passage": texts[own["row"]][own["start"] : own["end"]], "name": name}
        for (_, own), name in zip(pairs, names, strict=True)
    ]
    Session(str(run)).answer(Replies(replies=replies))
    outcome = operations.teach(str(run), None, Progress(quiet=True))
    assert (outcome.compared, outcome.foreseen) == (3, 1)


def test_the_unsure_are_counted_as_the_sizes_are(fitted):
    stored = pq.read_table(fitted / "mentions")["confidence"].to_numpy()
    assert f"of the mentions ({(stored < 0.7).sum()}) have" in (fitted / "report.html").read_text()


@pytest.mark.ray
def test_a_search_on_two_ray_workers_and_sharded_predictions(corpus, tmp_path):
    file, runtime = corpus[0], {"runtime.engine": "ray", "runtime.workers": 2}
    options = {"several": True, "id": "key", "date": "day", "settings": QUICK | runtime}
    star_dist.tune(file, tmp_path / "run", 12, trials=1, seeds=1, sample=100, **options)
    assert_whole(tmp_path / "run", file)
    command = [
        BIN / "star-dist",
        "predict",
        tmp_path / "run",
        file,
        "--sharded",
        "--out",
        tmp_path / "p",
    ]
    subprocess.run([*command, "--set", "runtime.engine=local"], check=True)
    also = star_dist.load(tmp_path / "run").predict(file)["also"]
    assert pq.read_table(tmp_path / "p")["also"].to_pylist() == also.to_pylist()


def test_what_cannot_give_mentions_is_refused(demo_run, tmp_path):
    with pytest.raises(InputError, match="embeds each passage"):
        star_dist.fit([[0.0, 1.0]] * 9, tmp_path / "run", 2, coarse=None, several=True)
    with pytest.raises(InputError, match="one category"):
        star_dist.load(demo_run).mentions(["My card broke."])
