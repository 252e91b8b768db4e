"""The review page's audit, in Chromium."""

import pytest
from playwright.sync_api import expect

import star_dist
from tests.review.browsing import wait_for_outcome

pytestmark = pytest.mark.slow


def test_random_texts_are_named_blind_and_teach_nothing(teachable_run, address, tab):
    page = tab(address)
    page.click("nav >> text=Audit")
    text, shown = page.locator("#audit-text .text"), []
    for _ in range(3):
        shown.append(text.inner_text())
        page.fill("#audit-name", "<b>Mine</b>")
        page.keyboard.press("Enter")
    expect(page.locator("#apply")).to_have_text("Apply 3 changes")
    page.click("#undo")
    expect(text).to_have_text(shown[-1])
    expect(page.locator("#audit-figures")).to_contain_text("Accuracy on 2 audited rows: 0.0%")
    page.click("#apply")
    assert "Accuracy on 2 audited rows: 0% before" in wait_for_outcome(page)
    assert star_dist.audit(teachable_run)["unknown_names"] == 2
    assert (
        star_dist.load(teachable_run).predict(shown)["name"].to_pylist().count("<b>Mine</b>") == 0
    )
