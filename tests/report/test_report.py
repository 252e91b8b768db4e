"""report.html in Chromium."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect
from pyarrow import parquet as pq
from sklearn.manifold import trustworthiness

import star_dist
from star_dist import operations
from star_dist.progress import Progress
from star_dist.report import page as report
from star_dist.report.figures import map_places
from star_dist.run.embedded import Embedded
from star_dist.run.texts import Texts
from star_dist.storage import Location
from tests.helpers import RELEASED, categories_of, demo_rows, edit_names

MARKUP = '</script><img src=x onerror="window.ran=1"><a href="http://x">{{7*7}}</a> &amp; %{x}'

MIDDLE_POINT = """() => {
  const middle = (part) => {
    const { x, y, width, height } = part.getBoundingClientRect();
    return [x + width / 2, y + height / 2];
  };
  const distance = ([x, y], [a, b] = middle(map)) => Math.hypot(x - a, y - b);
  const points = [...map.querySelectorAll(".point")].map(middle);
  return points.sort((one, other) => distance(one) - distance(other))[0];
}"""


@pytest.fixture
def visit(browser):
    """Fails on any error in the page, and on any request but its own."""
    page, events = browser.new_page(viewport={"width": 1300, "height": 900}), []
    page.set_default_timeout(120_000)
    page.on("pageerror", events.append)
    page.on("console", lambda message: message.type == "error" and events.append(message.text))
    page.on("request", lambda r: r.url.startswith("file:") or events.append(r.url))
    yield lambda run, part="": (page.goto((run / "report.html").as_uri() + part), page)[1]
    page.close()
    assert events == []


def point_at_the_map(page):
    page.locator("#map").scroll_into_view_if_needed()
    page.mouse.move(*page.evaluate(MIDDLE_POINT))


def test_search_links_and_the_map_lead_to_categories(demo_run, visit):
    page = visit(demo_run)
    shown = page.locator(".category:visible")
    expect(shown).to_have_count(12)
    expect(page.locator("#map .point")).to_have_count(480)
    expect(page.locator("#curves .trace")).to_have_count(2)
    page.fill("#search", "PASSWORD reset")
    expect(shown).to_have_count(1)
    shown.locator("summary").click()
    first = shown.locator(".name").inner_text()
    nearest = shown.locator("a").inner_text()
    shown.locator("a").click()
    expect(page.locator(".category[open] .name")).to_have_text(nearest)

    page.go_back()
    expect(page.locator(".category[open] .name")).to_have_text(first)
    page.go_back()
    expect(page.locator(".category[open]")).to_have_count(0)

    page.click("[aria-label='Zoom in']")
    zoomed = page.evaluate("textMap.ranges")
    point_at_the_map(page)
    name = page.locator("#map .hovertext .line").first.text_content()
    page.mouse.down()
    page.mouse.up()
    expect(page.locator(".category[open] .name")).to_have_text(name)
    page.wait_for_function("() => textMap.chosen")
    assert zoomed and np.allclose(page.evaluate("textMap.ranges"), zoomed)
    page.click("[aria-label='Reset the map']")
    assert page.evaluate("textMap.ranges") is None


def test_every_text_in_the_page_is_searched_and_the_address_opens_a_category(demo_run, visit):
    page = visit(demo_run, "#category-7")
    expect(page.locator(".category[open]")).to_have_attribute("data-id", "7")
    page.fill("#search", "11")
    expect(page.locator(".category:visible")).to_have_attribute("data-id", "11")
    examples = [text for entry in categories_of(demo_run).values() for text in entry["examples"]]
    text = next(row["text"] for row in demo_rows() if row["text"] not in examples)
    page.fill("#search", text.upper().replace("E", "É").replace("?", ""))
    expect(page.locator(".matches li")).to_have_text([text])


def test_the_map_works_by_keyboard_on_a_dark_phone_and_the_page_prints_whole(demo_run, visit):
    page = visit(demo_run)
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 390, "height": 800})
    page.focus("#map")
    page.locator("#reading").scroll_into_view_if_needed()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator("#reading .text")).to_have_text(demo_rows()[0]["text"])
    expect(page.locator("#reading")).to_be_in_viewport()
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 24, 31)")
    page.wait_for_function("() => document.documentElement.scrollWidth <= 390")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator(".examples li:visible")).to_have_count(60)


@pytest.mark.parametrize("texts", ["masked", "full", "none"])
def test_private_parts_are_masked_in_the_whole_file(teachable_run, texts):
    private = [
        "ana.b@shop.example",
        "4111 1111 1111 1111",
        "+44 20 7946 0958",
        "reset?token=abc123",
    ]
    text = "Mail {}, card {}, call {}, see https://shop.example/{} about the zebra".format(*private)
    run, stored = teachable_run, Texts(Location.parse(teachable_run / "texts"))
    stored.write(pq.read_table(run / "texts").set_column(1, "text", [[text] * 480]))
    entries = [{**entry, "examples": [text]} for entry in categories_of(run).values()]
    (run / "categories.json").write_text(json.dumps(entries))
    edit_names(run, {0: {"name": "Error 100234", "description": "Ask help@shop.example"}})
    operations.report(str(run), Progress(), texts)
    page = (run / "report.html").read_text()
    assert [part in page for part in private] == [texts == "full"] * 4
    assert "Error 100234" in page and "Ask help@shop.example" in page
    assert ("about the zebra" in page) == (texts != "none")
    assert ("This page masks" in page) == (texts == "masked")
    operations.teach(str(run), None, Progress())
    page = (run / "report.html").read_text()
    assert (private[0] in page, "about the zebra" in page) == (texts == "full", texts != "none")


def test_no_texts_and_no_people_stay_the_choice_of_later_runs(tmp_path):
    rows = [
        {**row, "customer": f"Ines Castell{'aeio'[n % 4]}", "channel": "Telephone"}
        for n, row in enumerate(demo_rows()[:60])
    ]
    data, run = pa.Table.from_pylist(rows), tmp_path / "run"
    options = {"by": ["customer", "channel"], "settings": {"training.epochs": 0}, "quiet": True}
    star_dist.fit(data, run, categories=4, **options)
    assert "Castell" in (run / "report.html").read_text()
    operations.report(str(run), Progress(), "none")
    (run / "report.html").unlink()
    operations.report(str(run), Progress())
    operations.recut(str(run), str(tmp_path / "cut"), 5, Progress())
    star_dist.fit(data, tmp_path / "next", start_from=tmp_path / "cut", quiet=True)
    for name in ("run", "cut", "next"):
        page = (tmp_path / name / "report.html").read_text()
        assert "Telephone" in page and "Castell" not in page
        assert "delayed shipment" not in page


def test_changes_and_merges_show_each_part(tmp_path, visit):
    run = shutil.copytree(RELEASED / "v3/refreshed", tmp_path / "run")
    edit_names(run, {5: {"merge_into": 2}})
    operations.report(str(run), Progress())
    parts = {
        entry["id"]: entry for entry in json.loads((run / "found/categories.json").read_bytes())
    }
    page = visit(run)
    firsts = [parts[id]["examples"][0] for id in (2, 5)]
    assert page.locator("#category-2 .examples li").all_text_contents()[:2] == firsts
    expect(page.locator("#changes")).to_contain_text(f"{parts[5]['name']}, which has since joined")


def test_markup_in_texts_labels_and_names_stays_text(tmp_path, visit):
    run = shutil.copytree(RELEASED / "v3/adapter", tmp_path / "<b>run")
    for name in ("categories.json", "model/model.json"):
        content = json.loads((run / name).read_bytes())
        for entry in content if isinstance(content, list) else content["categories"]:
            entry.update(coarse=MARKUP, examples=[MARKUP], keywords=[MARKUP])
        (run / name).write_text(json.dumps(content))
    embedded = Embedded(Location.parse(run / "embeddings"))
    sources = pa.Table.from_batches(embedded.sources())
    marked = sources.drop("text").append_column("text", [[MARKUP] * len(sources)])
    embedded.write_rows(0, marked.to_batches(), [])
    operations.report(str(run), Progress())
    edit_names(run, {id: {"name": "<i>a</i>", "description": MARKUP} for id in range(9)})
    operations.report(str(run), Progress())

    page = visit(run)
    page.locator(".category summary").first.click()
    for part in (".label", ".category[open] p.text", ".category[open] .examples li"):
        expect(page.locator(part)).to_have_text(MARKUP)
    point_at_the_map(page)
    expect(page.locator("#map .hovertext")).to_contain_text("<i>a</i></script><img src=x")
    expect(page.locator("#map .hovertext")).to_contain_text("&amp; %{x}")
    assert page.locator("img, i, h1 b, #map .hovertext a").count() == 0
    assert page.evaluate("window.ran") is None


def test_a_search_shows_its_trials_and_importance(tmp_path, visit):
    run = shutil.copytree(RELEASED / "v2/search", tmp_path / "run")
    record = json.loads((run / "search.json").read_bytes())
    for trial in record["trials"]:
        trial.update(status="complete", score=trial["curve"][-1])
    (run / "search.json").write_text(json.dumps(record))
    operations.report(str(run), Progress())
    page = visit(run)
    expect(page.locator("table tr")).to_have_count(4)
    expect(page.locator("#trials .trace")).to_have_count(3)
    expect(page.locator("caption")).to_contain_text("is the best")
    expect(page.locator("#importance")).to_contain_text("loss.temperature")


def test_neighbours_on_the_map_are_neighbours_in_the_embeddings(demo_run):
    vectors = Embedded(Location.parse(demo_run / "embeddings")).first(480)[:, :384]
    assert trustworthiness(vectors, map_places(vectors), n_neighbors=10) > 0.92


@pytest.mark.parametrize("vectors", [np.eye(4), np.ones((20, 4)), np.eye(4).repeat(9, axis=0)])
def test_few_or_equal_vectors_have_places_on_the_map(vectors):
    assert np.isfinite(map_places(vectors.astype(np.float32))).all()


def test_examples_shrink_to_keep_the_page_small():
    entry = {"coarse": None, "size": 1, "examples": ["語" * 500] * 5}
    (family,) = report._tree([entry] * 2000)
    sizes = [len(text.encode()) for c in family["categories"] for text in c["examples"]]
    assert 0.9 < np.sum(sizes) / report.EXAMPLE_BYTES < 1.01
