"""Finding, reading and selecting texts, and the page's keys and dialogs, in Chromium."""

import datetime
import json
import re
from urllib.parse import urlsplit

import pyarrow as pa
import pytest
from playwright.sync_api import expect
from pyarrow import parquet as pq

from star_dist.run.texts import Texts
from star_dist.storage import Location
from tests.helpers import demo_rows
from tests.review.browsing import page_entries, served, wait_for_outcome

pytestmark = pytest.mark.slow
LONG = "Some words to fill a page. " * 900 + "The IRS wrote. " + "More words. " * 80 + "The end."


@pytest.fixture
def dated_run(teachable_run):
    """The demo with dates, a `--by` column, and a very long text in row 7."""
    table = pq.read_table(teachable_run / "texts").to_pydict()
    table["text"][7] = LONG
    table["date"] = [datetime.date(2025, 1 + row % 12, 3) for row in table["row"]]
    table["by-0"] = [("web", "phone", None)[row % 3] for row in table["row"]]
    Texts(Location.parse(teachable_run / "texts")).write(pa.table(table))
    record = json.loads((teachable_run / "run.json").read_text())
    record["settings"]["columns"] |= {"date": "sent", "by": ["channel"]}
    (teachable_run / "run.json").write_text(json.dumps(record))
    return teachable_run


def test_searching_reading_and_selecting_and_what_a_reload_or_a_restart_keeps(dated_run, tab):
    with served(dated_run) as address:
        page = tab(address)
        total, first = page.locator("#total"), page.locator("#texts li").first
        page_entries(page).nth(1).click()
        page.fill("#words", "irs")
        expect(total).to_have_text("1 text")
        expect(page.locator("#heading h2")).to_have_text("All texts")
        expect(first.locator("mark")).to_have_text("IRS")
        expect(first).to_contain_text("2025-08-03channel: phone")
        page.click("text=Whole text")
        expect(first.locator(".text")).to_have_text(LONG)

        page.fill("#words", "my")
        texts = [row["text"] for number, row in enumerate(demo_rows()) if number != 7]
        found = sum(bool(re.search(r"\bmy\b", text, re.I)) for text in texts)
        expect(total).to_have_text(f"{found} texts")
        page.select_option("#order", "unsure")
        page.click("#next")
        expect(page.locator("#page")).to_have_value("2")
        shown = page.inner_text("#texts")
        page.reload()
        expect(page.locator("#texts")).to_have_text(shown, use_inner_text=True)
        page.click("text=Select all")
        expect(total).to_have_text(f"{found} of {found} selected")
        page.click("#ignore")
        expect(page.locator("#saved")).to_have_text(f"Saved · {found} answers")

        page.route("**/api/**", lambda route: route.abort())
        page.click("#undo")
        expect(page.locator("#saved")).to_have_text("Not saved")
        page.unroute("**/api/**")
        page.click("#undo")
        expect(page.locator("#saved")).to_have_text("Saved · 0 answers")

        page.locator("#texts input").first.check()
        page.click("#ignore")
        page.click("nav >> text=Trends")
        page.click("#apply")
        wait_for_outcome(page)
        expect(page.locator("#trends-view")).to_contain_text("By channel")
        page.click("nav >> text=Browse")
        expect(total).to_have_text(f"{found} texts")

    with served(dated_run, urlsplit(address).port, token="another"):
        page.reload()
        expect(page.locator("body")).to_have_text(re.compile("^This address .* has ended"))


def test_the_keys_of_the_questions_a_refused_name_and_a_phone(address, tab):
    page = tab(address)
    question, options = page.locator("#question-count"), page.locator("#options .name")
    page.click("text=Questions")
    expect(question).to_contain_text("Question 1 ")
    offered = options.all_inner_texts()
    page.keyboard.type("73")
    expect(page.locator("#saved")).to_have_text("Saved · 1 answer")
    page.keyboard.press("ArrowLeft")
    expect(question).to_contain_text("Question 1 ")
    expect(options).to_have_text(offered)
    page.keyboard.type("Typed last")
    page.keyboard.press("Control+Enter")
    wait_for_outcome(page)
    expect(question).to_contain_text("Question 1 ")
    page.keyboard.press("2")
    expect(page.locator("#saved")).to_have_text("Saved · 2 answers")
    page.click("#apply")
    wait_for_outcome(page)

    page.click("nav >> text=Browse")
    page_entries(page).nth(1).click()
    page.click("text=Rename")
    page.keyboard.type("typed LAST\n")
    expect(page.locator("#dialog[open] .refusal")).to_contain_text("Another category has")
    page.keyboard.type(" too\n")
    expect(page.locator("#heading h2")).to_have_text("typed LAST too")
    expect(page.locator("#problem")).to_be_hidden()

    page.set_viewport_size({"width": 360, "height": 560})
    page.click("#sidebar > summary")
    page_entries(page).nth(9).click()
    header = page.locator("header").bounding_box()["height"]
    assert header <= page.locator("#heading h2").bounding_box()["y"] < 300
    page.locator("#texts input").last.check()
    assert header <= page.locator("#move").bounding_box()["y"] < header + 20
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
