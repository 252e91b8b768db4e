"""The manual's pictures. It needs `chromium` on PATH.

    python -m benchmarks.pictures RUN [OUT/teaching.jsonl]

RUN is the walk-through's, after its fourth step, and the other file is from benchmarks/teaching.py.
"""

import argparse
import json
import shutil
import subprocess
from pathlib import Path

from playwright.sync_api import Page, sync_playwright
from plotly.subplots import make_subplots

from benchmarks.commands import COMMAND

DOCS = Path(__file__).parents[1] / "docs"
PLOTTED = {"mtop": "MTOP", "hwu64": "HWU64", "clinc": "CLINC"}
LINES = {"accuracy": ("ask and teach", "#2558d6"), "random_labels": ("Random labels", "#98a1b0")}


def curves(figures: list[dict]) -> str:
    plot = make_subplots(1, len(PLOTTED), shared_yaxes=True, subplot_titles=list(PLOTTED.values()))
    for column, name in enumerate(PLOTTED, start=1):
        own = {
            f["answers"]: f for f in figures if f["set"] == name and f["answers"] and not f["wrong"]
        }
        for key, (label, colour) in LINES.items():
            line = {"name": label, "line_color": colour, "showlegend": column == 1}
            plot.add_scatter(
                x=list(own),
                y=[(f | f["no_coarse"])[key] for f in own.values()],
                row=1,
                col=column,
                **line,
            )
    plot.update_xaxes(title_text="Answers").update_yaxes(title_text="Test accuracy, %", col=1)
    plot.update_layout(template="plotly_white", margin={"t": 30, "b": 50, "l": 60, "r": 10})
    return plot.to_html(config={"staticPlot": True})


def shoot(page: Page, name: str, ready: str) -> None:
    page.wait_for_selector(ready)
    page.wait_for_timeout(1000)
    page.screenshot(path=DOCS / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("teaching", type=Path, nargs="?")
    options = parser.parse_args()
    command = [*COMMAND, "review", options.run]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as playwright,
    ):
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1300, "height": 760})
            page.set_default_timeout(120_000)
            page.goto(server.stdout.readline().split()[-1])
            page.click("#categories .badge")
            shoot(page, "review.png", "#texts li")
            page.set_viewport_size({"width": 1300, "height": 1055})
            page.goto((options.run / "report.html").resolve().as_uri())
            shoot(page, "report.png", "#shares .trace")
            if not options.teaching:
                return
            page = browser.new_page(viewport={"width": 1000, "height": 320})
            page.set_content(
                curves(list(map(json.loads, options.teaching.read_text().splitlines())))
            )
            shoot(page, "teaching.png", ".trace")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
