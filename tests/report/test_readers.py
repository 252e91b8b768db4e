"""What a manager does with both pages, in Chromium: in the dark, on a phone and on paper."""

import datetime
import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect

import star_dist
from star_dist import operations
from star_dist.progress import Progress
from star_dist.report import figures
from tests.helpers import categories_of, edit_names, unit
from tests.review.browsing import served

pytestmark = pytest.mark.slow
TOPICS = ["card", "refund", "train", "rain", "parcel", "login"]
PHONE = {"viewport": {"width": 390, "height": 760}, "is_mobile": True, "has_touch": True}
OPTIONS = {"embedding": "vec", "date": "day", "by": "shop", "quiet": True}
NO_TRAINING = {"training.epochs": 0}


def rows_of(topic, quarter):
    """Cards are the largest, and grow by less than a rise. Refunds are new in the last quarter."""
    return {"card": 90 if quarter < 12 else 170, "refund": 40 * (quarter == 19)}.get(topic, 25)


@pytest.fixture(scope="module", autouse=True)
def _quick_map():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figures, "map_places", lambda vectors: 40 * vectors[:, :2])
        yield


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    random, rows = np.random.default_rng(0), []
    for quarter, (number, topic) in ((q, t) for q in range(20) for t in enumerate(TOPICS)):
        day = datetime.date(2020 + quarter // 4, 1 + quarter % 4 * 3, 15)
        for _ in range(rows_of(topic, quarter)):
            shop = "shop 7" if topic == "parcel" and random.random() < 0.5 else None
            shop = shop or f"shop {random.integers(30)}"
            vector = np.eye(12)[[number, 6 + number // 2]].sum(axis=0) + random.normal(0, 0.05, 12)
            text = f"About the {topic} at {shop} in {day.year}, case {len(rows)}"
            rows.append((text, vector, "money" if number < 2 else "other", day, shop))
    columns = map(list, zip(*rows, strict=True))
    table = pa.table(dict(zip(["text", "vec", "coarse", "day", "shop"], columns, strict=True)))
    run, settings = tmp_path_factory.mktemp("readers") / "run", {"categories.sizes": "uneven"}
    star_dist.fit(table, run, 6, themes=3, settings=NO_TRAINING | settings, **OPTIONS)
    found = categories_of(run).items()
    edit_names(run, {id: {"name": own["examples"][0].split()[2]} for id, own in found})
    operations.report(str(run), Progress(quiet=True))
    return run


@pytest.fixture
def visit(browser):
    pages, errors = [], []

    def opened(address, **options):
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", errors.append)
        page.set_default_timeout(120_000)
        page.goto(address if isinstance(address, str) else (address / "report.html").as_uri())
        return page

    yield opened
    for page in pages:
        page.close()
    assert errors == []


def luminance(colour):
    parts = np.array(re.findall(r"[\d.]+", colour)[:3], float) / 255
    linear = np.where(parts <= 0.04045, parts / 12.92, ((parts + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722] + 0.05


def styles(page, selector, name):
    script = "(parts, name) => parts.map((part) => getComputedStyle(part)[name])"
    return page.eval_on_selector_all(selector, script, name)


def assert_readable(page, selector, name, least):
    (paper,) = map(luminance, styles(page, "body", "backgroundColor"))
    assert (colours := list(map(luminance, styles(page, selector, name))))
    assert min(max(own / paper, paper / own) for own in colours) >= least


def assert_the_head_and_the_names_stay(page):
    table = page.locator(".tall")
    table.evaluate("(own) => { own.style.maxHeight = '120px'; own.scrollTo(9999, 9999); }")
    box = table.bounding_box()
    assert table.locator("thead th").last.bounding_box()["y"] == pytest.approx(box["y"], abs=2)
    assert table.locator("tbody th").last.bounding_box()["x"] == pytest.approx(box["x"], abs=2)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def swipe_up(page, selector):
    """Drag a finger over an element, and return how far the page has scrolled."""
    page.locator(selector).evaluate("(own) => own.scrollIntoView({ block: 'center' })")
    box, before = page.locator(selector).bounding_box(), page.evaluate("scrollY")
    session, (x, y) = page.context.new_cdp_session(page), (box["x"] + 40, box["y"] + 300)
    for kind, rise in [("Start", 0), *(("Move", 30 * n) for n in range(1, 6)), ("End", None)]:
        points = [] if rise is None else [{"x": x, "y": y - rise}]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        page.wait_for_timeout(40)
    return page.evaluate("scrollY") - before


def test_the_top_says_what_is_largest_growing_and_standing_out_with_examples(run, visit):
    page = visit(run, java_script_enabled=False)
    largest = page.locator("#largest .finding").nth(1)
    expect(largest).to_contain_text(
        "card is the largest category, with 54% of the texts (2,440). Its share has gone from 47% "
        "of the texts before Q1 2023 to 62% of those since."
    )
    new = page.locator("#rises .finding", has_text="refund is new")
    expect(new).to_contain_text("0% of the texts before Q4 2024 to 13% of those since")
    expect(new.locator(".under")).to_have_text("money")
    expect(new.locator("blockquote")).to_contain_text(re.compile("refund .* in 2024"))
    expect(page.locator(".label", has_text="money")).to_have_count(1)  # It is a theme too.
    standout = page.locator("#standouts-0 .finding")
    expect(standout).to_contain_text("parcel stands out where shop is shop 7")
    expect(standout.locator("blockquote")).to_contain_text("parcel at shop 7")


def test_the_report_on_a_dark_phone_and_on_paper(run, visit):
    page = visit(run, color_scheme="dark", **PHONE)
    assert len(set(styles(page, "#shares .js-line", "stroke"))) == 6
    assert set(styles(page, "#shares .trace", "opacity")) == {"1"}
    assert_readable(page, "#shares .js-line", "stroke", 3)
    assert_readable(page, "#shares .xtick text", "fill", 7)
    expect(page.locator("#shares .xtick").first).to_have_text("Q1 2020")
    assert_the_head_and_the_names_stay(page)
    expect(page.locator(".tall thead th")).to_have_count(31)
    expect(page.locator(".standout")).to_have_count(1)

    assert swipe_up(page, "#map") > 50
    page.tap("[aria-label='Zoom in']")
    zoomed = page.evaluate("textMap.ranges")
    assert swipe_up(page, "#map") == 0 and page.evaluate("textMap.ranges") != zoomed
    expect(page.locator(".map-frame .key a")).to_have_count(3)

    page.fill("#search", "rain")
    expect(page.locator("#sampled")).to_contain_text("only a sample of the 4,480 texts")
    page.locator(".category:visible", has=page.locator(".name mark")).locator("summary").click()
    expect(page.locator(".category[open] .examples mark")).to_have_text(["rain"] * 5)
    page.fill("#search", "rain 2021")
    expect(page.locator(".category:visible .name")).to_have_text(["rain"])
    zoomed = page.evaluate("textMap.ranges")

    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator(".examples:visible")).to_have_count(6)
    expect(page.locator("mark")).to_have_count(0)
    expect(page.locator("thead th:visible", has_text=re.compile(r"\d"))).to_have_count(30)
    assert set(styles(page, "#map .point", "opacity")) == {"1"}
    assert_readable(page, "#shares .js-line", "stroke", 3)
    assert_readable(page, "#shares .xtick text", "fill", 7)
    chart, key = (page.locator(own).bounding_box() for own in ("#shares", "#shares + .key"))
    assert key["y"] >= chart["y"] + chart["height"]
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    page.emulate_media(media="screen")
    expect(page.locator(".category[open]:visible .name")).to_have_text(["rain"])
    assert np.allclose(page.evaluate("textMap.ranges") or 0, zoomed or 0)


def test_themes_are_edited_on_a_dark_phone_and_a_merge_changes_the_header(run, visit, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    ids = {own["name"]: id for id, own in categories_of(run).items()}
    with served(run) as address:
        page = visit(f"{address}#browse?category={ids['login']}", color_scheme="dark", **PHONE)
        page.click("text=Theme…")
        page.keyboard.type("MONEY\n")
        expect(page.locator("#dialog[open] .refusal")).to_contain_text("one coarse label")
        page.fill("#dialog input", categories_of(run)[ids["rain"]]["theme"])
        page.keyboard.press("Enter")
        expect(page.locator("#apply")).to_have_text("Apply 1 change")
        page.click("#sidebar > summary")
        page.click("#categories .theme:has-text('1,500')")
        expect(page.locator("#total")).to_have_text("1,500 texts")
        page.click("text=Rename")
        page.keyboard.type("<b>Weather\n")
        expect(page.locator("#heading h2")).to_have_text("<b>Weather")

        page.click("nav >> text=Trends")
        expect(page.locator(".cards")).to_contain_text("parcel stands out where shop is shop 7")
        assert_readable(page, "#theme-shares .js-line", "stroke", 3)
        assert_the_head_and_the_names_stay(page)
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        expect(page.locator("thead th:visible", has_text=re.compile(r"\d"))).to_have_count(30)
        expect(page.locator("#apply")).to_be_hidden()

    edit_names(run, {ids[name]: {"merge_into": ids["rain"]} for name in ("card", "refund")})
    operations.report(str(run), Progress(quiet=True))
    page = visit(run)
    expect(page.locator("header")).to_contain_text("2 themes, under 1 coarse label.")
    page.click("#largest a:text('<b>Weather')")
    expect(page.locator(".theme:target .name")).to_have_text(
        ["rain", *[re.compile("train|login")] * 2]
    )


def test_both_pages_fold_a_thousand_categories_into_their_themes(visit, tmp_path):
    random, fine = np.random.default_rng(0), np.arange(3000) % 1000
    vectors = random.normal(size=(25, 16))[fine % 25] + 0.3 * random.normal(size=(1000, 16))[fine]
    words = ["".join(chr(97 + int(digit)) for digit in f"{own:03}") + "ish" for own in fine]
    columns = {
        "text": [f"{word} {n}" for n, word in enumerate(words)],
        "vec": list(unit(vectors + 0.01 * random.normal(size=vectors.shape))),
        "day": [datetime.date(2025, 1 + n % 12, 1) for n in range(3000)],
        "shop": [f"shop {n % 7}" for n in range(3000)],
    }
    run, settings = tmp_path / "run", NO_TRAINING | {"categories.refine": False}
    star_dist.fit(
        pa.table(columns), run, 1000, themes=25, coarse=None, settings=settings, **OPTIONS
    )
    page = visit(run)
    expect(page.locator(".theme > summary:visible")).to_have_count(25)
    expect(page.locator("details[open] > .category")).to_have_count(0)
    page.fill("#search", "hhhish")
    expect(page.locator(".category:visible mark").first).to_have_text("hhhish")
    expect(page.locator(".tall tbody tr")).to_have_count(101)
    page.click("text=Show all")
    expect(page.locator(".tall tbody tr")).to_have_count(1001)
    with served(run) as address:
        page = visit(address)
        expect(page.locator("#categories button")).to_have_count(26)
        page.locator("#categories .theme").first.click()
        expect(page.locator("#categories .member")).to_have_count(40)
        page.fill("#category-filter", "hhhish")
        expect(page.locator("#categories .member")).to_have_count(1)
