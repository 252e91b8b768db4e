"""Serving the review page from this process, and steps that several tests take on it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from playwright.sync_api import expect

from star_dist.review.server import HOST, build_app
from star_dist.review.session import Session
from star_dist.serving.server import Server, listen

expect.set_options(timeout=30_000)


@contextmanager
def served(run, port=0, token="token"):
    """Yield the page's address. A thread saves the seconds that the command takes to start."""
    with listen(HOST, port) as listener, ThreadPoolExecutor(1) as thread:
        port = listener.getsockname()[1]
        server = Server(build_app(Session(str(run)), port, token), verbose=False)
        thread.submit(server.run, [listener])
        try:
            yield f"http://{HOST}:{port}/?token={token}"
        finally:
            server.should_exit = True


def page_entries(page):
    return page.locator("#categories button")


def wait_for_outcome(page):
    """Close the dialog that ends an Apply, and return what it said."""
    # A closed dialog still holds the outcome before this one.
    expect(page.locator("#dialog[open] h2")).to_contain_text("moved", timeout=60_000)
    said = page.inner_text("#dialog")
    page.keyboard.press("Enter")
    expect(page.locator("#dialog")).to_be_hidden()
    return said
