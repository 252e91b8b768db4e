"""The review page, and the changes that it saves, driven in Chromium."""

import csv
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect
from pyarrow import parquet as pq

import star_dist
from star_dist.errors import InputError
from star_dist.operations.publishing import finished_run
from star_dist.review.changes import CategoryEdit, Replies, Reply
from star_dist.review.index import Query
from star_dist.review.session import Session
from star_dist.run import texts as stored_texts
from star_dist.storage import Location
from tests.helpers import categories_of, demo_rows, edit_names
from tests.review.browsing import page_entries, wait_for_outcome

MARKUP = '<img src=x onerror="window.ran=1">'
pytestmark = pytest.mark.slow


@contextmanager
def reviewing(run):
    """Yield the address, and end the command with SIGKILL."""
    command = [sys.executable, "-m", "star_dist", "review", str(run)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


def answers_of(run):
    with (run / "answers.csv").open(encoding="utf-8-sig") as file:
        return {row["text"]: row for row in csv.DictReader(file)}


def test_questions_are_answered_by_keyboard_and_what_is_saved_survives_a_kill(teachable_run, tab):
    with reviewing(teachable_run) as address:
        page, asked = tab(address), []
        page.click("text=Questions")
        for number, keys in enumerate([["1"], ["0"], ["ArrowRight"], [*"Mine", "Enter"], ["2"]], 1):
            expect(page.locator("#question-count")).to_contain_text(
                f"Question {number} ", timeout=30_000
            )
            asked.append((page.inner_text("#question .text"), page.inner_text("#options .name")))
            for key in keys:
                page.keyboard.press(key)
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#question .text")).to_have_text(asked[4][0])
        expect(page.locator("#saved")).to_have_text("Saved · 3 answers")
    expected = {asked[0][0]: asked[0][1], asked[1][0]: "(ignore)", asked[3][0]: "Mine"}
    assert {text: row["answer"] for text, row in answers_of(teachable_run).items()} == expected
    page.keyboard.press("1")
    expect(page.locator("#saved")).to_have_text("Not saved")
    expect(page.locator("#question .text")).to_have_text(asked[4][0])

    with reviewing(teachable_run) as address:
        page = tab(address)
        expect(page.locator("#apply")).to_have_text("Apply 3 changes")
        page.keyboard.press("Control+Enter")
        wait_for_outcome(page)
        expect(page.locator("#categories")).to_contain_text("Mine")
        expect(page.locator("#apply")).to_be_disabled()


def test_browsing_moving_renaming_merging_splitting_and_undoing(teachable_run, address, tab):
    page, entries = tab(address), page_entries
    page.click("#next")
    expect(page.locator("#texts .text").first).to_have_text(demo_rows()[50]["text"])
    page.fill("#words", "PÄSS-word*")
    with_word = [row for row in demo_rows() if "password" in row["text"].lower()]
    expect(page.locator("#total")).to_have_text(f"{len(with_word)} texts")
    page.locator("#texts input").first.check()
    page.click("#move")
    page.keyboard.type(MARKUP + "\n")
    expect(page.locator("#texts .badge")).to_have_text(f"Answer: {MARKUP}")
    page.fill("#words", "")
    page.select_option("#coarse", "billing")
    expect(page.locator("#total")).to_have_text("120 texts")
    page.select_option("#coarse", "")
    page.focus("#map")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator("#total")).to_have_text("25 texts")

    entries(page).nth(1).click()
    page.click("text=Rename")
    page.keyboard.type("=Renamed\n")
    expect(page.locator("#heading h2")).to_have_text("=Renamed")
    page.click("text=Merge into…")
    page.click("#dialog .primary")
    expect(entries(page)).to_have_count(12)
    page.click("#undo")
    expect(entries(page)).to_have_count(13)
    page.click("#categories >> text==Renamed")
    page.click("#heading >> text=Split")
    page.keyboard.press("Enter")
    wait_for_outcome(page)
    expect(entries(page)).to_have_count(15)
    assert {"=Renamed", MARKUP} <= {
        entry["name"] for entry in categories_of(teachable_run).values()
    }
    page.click("#undo")
    wait_for_outcome(page)
    expect(entries(page)).to_have_count(14)
    assert page.evaluate("window.ran") is None
    assert page.locator("img").count() == 0


def test_an_edit_or_an_undo_changes_only_what_it_is_about(teachable_run, address, tab):
    page, heading, before = tab(address), "#heading h2", categories_of(teachable_run)

    def open_category(id):
        page.locator("#categories").get_by_text(before[id]["name"], exact=True).click()
        expect(page.locator("#total")).to_contain_text(f"{before[id]['size']} text")
        expect(page.locator("#texts li")).to_have_count(before[id]["size"])

    def rename(name):
        page.click("#heading >> text=Rename")
        page.keyboard.type(f"{name}\n")

    def move(places, name):
        for place in places:
            page.locator("#texts input").nth(place).check()
        page.click("#move")
        page.keyboard.type(f"{name}\n")
        expect(page.locator(f"#texts .badge:text('{name}')")).to_have_count(len(places))

    def answers():
        return [row["answer"] for row in answers_of(teachable_run).values()]

    open_category(0)
    move([0, 1, 2], "Fraud")
    open_category(1)
    rename("fraud")
    expect(page.locator(".refusal")).to_contain_text("Some of your answers have that name")
    page.keyboard.press("Escape")
    assert answers() == ["Fraud"] * 3
    page.click("#undo")
    expect(page.locator("#saved")).to_have_text("Saved · 0 answers")

    rename("Merged away")
    expect(page.locator(heading)).to_have_text("Merged away")
    move([0, 1], "Merged away")
    page.click("text=Merge into…")
    page.select_option("#dialog select", "2")
    page.click("#dialog .primary")
    expect(page.locator(heading)).to_have_text(before[2]["name"])
    page.click("#apply")
    assert f"{before[1]['size']} texts moved" in wait_for_outcome(page)
    assert categories_of(teachable_run).keys() == before.keys() - {1}
    assert answers() == [before[2]["name"]] * 2

    open_category(3)
    page.locator("#texts input").first.check()
    page.click("#ignore")
    page.click("#apply")
    assert "nothing to compare yet" in wait_for_outcome(page)
    before = categories_of(teachable_run)
    open_category(4)
    rename("Spam")
    expect(page.locator(heading)).to_have_text("Spam")
    page.click("text=Ignore all")
    expect(page.locator(heading)).to_have_text("Spam (ignored)")
    open_category(max(before))
    page.click("#texts >> text=Take back")
    expect(page.locator("#saved")).to_have_text("Saved · 2 answers")
    page.click("#apply")
    wait_for_outcome(page)
    ignored = [id for id, own in categories_of(teachable_run).items() if own["name"] == "(ignore)"]
    assert ignored == [4]
    page.reload()
    page.click("#categories >> text=Spam")
    page.click("text=Bring back")
    expect(page.locator(heading)).to_have_text("Spam")


def test_a_few_answers_leave_the_other_taught_categories_alone(teachable_run, address, tab):
    def assigned():
        return np.array(pq.read_table(teachable_run / "assignments")["name"])

    rows = demo_rows()[::12]
    answers = {"text": [row["text"] for row in rows], "answer": [row["fine"] for row in rows]}
    star_dist.teach(teachable_run, answers, quiet=True)
    page, before = tab(address), assigned()
    page.click("text=Questions")
    for number in (1, 2, 3):
        expect(page.locator("#question-count")).to_contain_text(f"Question {number} ")
        page.keyboard.press("2")
    page.keyboard.press("Control+Enter")
    wait_for_outcome(page)
    new, after = list(answers_of(teachable_run).values())[len(rows) :], assigned()
    asked, names = [int(answer["row"]) for answer in new], [answer["answer"] for answer in new]
    assert list(after[asked]) == names and (before != after).any()
    assert set(before[before != after]) <= set(before[asked])
    assert set(after[before != after]) <= set(names)


def test_two_tabs_and_a_spreadsheet_lose_nothing(teachable_run, address, tab):
    wide, phone, texts = tab(address), tab(address, width=390), [row["text"] for row in demo_rows()]

    def ignore(page, row, total):
        page.locator("#texts input").nth(row).check()
        page.click("#ignore")
        expect(page.locator("#saved")).to_contain_text(f"Saved · {total} answer")

    ignore(wide, 0, 1)
    saved = f'row;text;answer;note\n0;"{texts[0]}";Changed;mine\n;a new text;Other;\n'
    (teachable_run / "answers.csv").write_text(saved, encoding="utf-8-sig")
    edit_names(teachable_run, {5: {"name": "From Excel"}})
    ignore(phone, 1, 3)
    wide.click("#undo")
    expect(wide.locator("#problem")).to_contain_text("changed elsewhere")
    wide.click("text=Skip this Undo")
    expect(wide.locator("#undo")).to_be_disabled()
    page_entries(wide).nth(1).click()
    wide.click("text=Rename")
    wide.keyboard.type("From the page\n")
    expect(wide.locator("#categories")).to_contain_text("From Excel")
    answers = answers_of(teachable_run)
    assert [row["answer"] for row in answers.values()] == ["Changed", "Other", "(ignore)"]
    assert answers[texts[0]]["note"] == "mine"

    phone.evaluate("dispatchEvent(new Event('focus'))")
    expect(phone.locator("#categories")).to_contain_text("From the page")
    for page in (wide, phone):
        page.click("nav >> text=Questions")
        expect(page.locator("#question-count")).to_contain_text("Question 1 ")
    text = wide.inner_text("#question .text")
    wide.keyboard.type("First\n")
    expect(wide.locator("#saved")).to_have_text("Saved · 4 answers")
    phone.click("#ignore-question")
    expect(phone.locator("#question .badge")).to_have_text("Answered elsewhere: First")
    assert answers_of(teachable_run)[text]["answer"] == "First"
    phone.click("#ignore-question")
    expect(phone.locator("#saved")).to_have_text("Saved · 4 answers")
    assert answers_of(teachable_run)[text]["answer"] == "(ignore)"
    wide.keyboard.type("Second\n")
    expect(wide.locator("#saved")).to_have_text("Saved · 5 answers")
    phone.evaluate("dispatchEvent(new Event('focus'))")
    expect(phone.locator("#question .badge")).to_have_text("Answered elsewhere: Second")


def test_a_page_of_texts_is_read_from_its_row_groups(teachable_run, monkeypatch):
    table = pq.read_table(teachable_run / "texts")
    monkeypatch.setattr(stored_texts, "ROWS_PER_GROUP", 16)
    texts = stored_texts.Texts(Location.parse(teachable_run / "texts"))
    texts.write(table[:100])
    texts.write(table[100:])
    rows = np.array([479, 3, 100, 99, 3, 116])
    taken = finished_run(str(teachable_run)).take(rows)
    assert taken.to_pylist() == table.take(rows).to_pylist()


def test_going_back_takes_back_only_replies_and_a_name_may_begin_with_a_digit(
    teachable_run, address, tab
):
    page = tab(address)
    page_entries(page).nth(1).click()
    page.click("text=Rename")
    page.keyboard.type("Kept\n")
    expect(page.locator("#heading h2")).to_have_text("Kept")
    page.click("text=Questions")
    for key, number in [("Shift", 1), ("ArrowRight", 2), ("ArrowLeft", 1), ("ArrowLeft", 1)]:
        page.keyboard.press(key)
        expect(page.locator("#question-count")).to_contain_text(f"n {number} ", timeout=30_000)
    page.keyboard.type(" 2FA\n")
    page.click("#typed")
    page.keyboard.type("404\n")
    expect(page.locator("#saved")).to_have_text("Saved · 2 answers")
    assert [row["answer"] for row in answers_of(teachable_run).values()] == ["2FA", "404"]
    assert "Kept" in (teachable_run / "names.csv").read_text(encoding="utf-8")


def test_answers_follow_a_renamed_category_and_keep_their_notes(teachable_run):
    session, text = Session(str(teachable_run)), demo_rows()[0]["text"]

    def reply(name, expected=None):
        session.answer(Replies(replies=[Reply(row=0, name=name, expected=expected)]))
        return [(row["answer"], row["note"]) for row in answers_of(teachable_run).values()]

    session.edit(CategoryEdit(ids=[3], name="First"))
    (teachable_run / "answers.csv").write_text(f'row,text,answer,note\n0,"{text}",first,mine\n')
    session.edit(CategoryEdit(ids=[3], name="Second"))
    assert answers_of(teachable_run)[text]["answer"] == "Second"
    with pytest.raises(InputError, match="Another category has that name"):
        session.edit(CategoryEdit(ids=[4], name="second"))
    assert reply(None) == [("", "mine")]
    assert reply("Other", expected="") == [("Other", "mine")]
    assert len((teachable_run / "answers.csv").read_text().splitlines()) == 2
    with pytest.raises(InputError, match="meanwhile been given the answer “Other”"):
        reply("Second", expected="")
    asking = sum("?" in row["text"] for row in demo_rows())
    assert session.texts(Query(words="?"))["total"] == asking

    edit_names(teachable_run, {3: {"merge_into": 99}})
    with pytest.raises(InputError, match="merge_into is '99'"):
        reply("Lost")
    assert answers_of(teachable_run)[text]["answer"] == "Other"
