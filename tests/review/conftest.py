import pytest
from playwright.sync_api import expect

from tests.review.browsing import served


@pytest.fixture
def address(teachable_run):
    with served(teachable_run) as address:
        yield address


@pytest.fixture
def tab(browser):
    """Fails on any error in a page, and on any request to another server."""
    pages, events = [], []

    def opened(address, width=1400):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 850}))
        page.on("pageerror", lambda error: events.append(error))
        origin = address.partition("/?")[0]
        page.on(
            "request", lambda request: request.url.startswith(origin) or events.append(request.url)
        )
        page.goto(address)
        expect(page.locator("#texts li")).to_have_count(50)
        return page

    yield opened
    for page in pages:
        page.close()
    assert events == []
