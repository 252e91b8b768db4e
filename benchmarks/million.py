"""The accuracy of a run of `benchmarks.hosts`, and what the review page takes to teach it.

    python -m benchmarks.million OUT [--answers 20]

ACC and found are those of assignments/, beside k-means inside each coarse label on the run's own
vectors, untrained and trained, which is given each label's true number of categories. Then Chromium
opens the review page, answers some questions with the first suggestion, and applies them. That
changes the run. Prints a JSON line for each figure.
"""

import argparse
import json
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import expect, sync_playwright
from pyarrow import parquet as pq

from benchmarks.commands import COMMAND
from star_dist.discovery.clustering import joined, k_means
from star_dist.discovery.scores import supervised_scores
from star_dist.model.description import read_found
from star_dist.model.rows import NO_SLOT, read_assigned
from star_dist.operations.publishing import finished_run

PATIENCE_MS = 900_000


def score(out: Path) -> None:
    corpus, rows = pq.read_table(out / "corpus.parquet"), finished_run(str(out / "run"))
    fine = corpus["fine"].combine_chunks().dictionary_encode().indices.to_numpy()
    found, shard = read_found(rows.run.model), rows.embedded.shard(rows.record.data.trained)
    trained, untrained = np.split(shard.inputs, [found.centroids.shape[1]], axis=1)
    members = [np.flatnonzero(shard.labels == label) for label in np.unique(shard.labels)]
    counts = [len(np.unique(fine[rows.first_rows[own]])) for own in members]

    def in_each_label(vectors: np.ndarray) -> np.ndarray:
        labels = zip(members, counts, strict=True)
        parts = [k_means(vectors[own], count, 1, 0).clusters for own, count in labels]
        return joined(members, parts)[rows.slots]

    sides = {
        "fit": read_assigned(rows.run.found, found.ids, len(fine)).positions,
        "k-means, untrained": in_each_label(untrained),
        "k-means, trained": in_each_label(trained),
    }
    has_text = rows.slots != NO_SLOT
    subsets = {"all": has_text, "distinct": has_text & corpus["distinct"].to_numpy()}
    for side, categories in sides.items():
        for name, kept in subsets.items():
            scores = supervised_scores(fine[kept], categories[kept])
            print(json.dumps({"side": side, "rows": name, **scores}), flush=True)


def teach(run: Path, answers: int) -> None:
    expect.set_options(timeout=PATIENCE_MS)
    command, flags = [*COMMAND, "review", run], ["--disable-background-networking"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as playwright,
    ):

        @contextmanager
        def timed(step: str) -> Iterator[None]:
            started = time.perf_counter()
            yield
            peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())
            figures = {"seconds": time.perf_counter() - started, "gb": int(peak[0]) * 1024 / 1e9}
            print(json.dumps({"step": step, **figures}), flush=True)

        try:
            chromium = shutil.which("chromium")
            page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
            page.set_default_timeout(PATIENCE_MS)
            with timed("Opening"):
                page.goto(server.stdout.readline().split()[-1])
                expect(page.locator("#texts li")).to_have_count(50)
            with timed("The first question"):
                page.click("text=Questions")
                expect(page.locator("#question-count")).to_contain_text("Question 1 ")
            with timed("Answering"):
                for number in range(1, answers + 1):
                    expect(page.locator("#question-count")).to_contain_text(f"Question {number} ")
                    page.keyboard.press("1")
                expect(page.locator("#saved")).to_have_text(f"Saved · {answers} answers")
            with timed("Applying"):
                page.click("#apply")
                expect(page.locator("#dialog[open] h2")).to_contain_text("moved")
            print(json.dumps({"outcome": page.inner_text("#dialog[open] h2")}))
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--answers", type=int, default=20)
    options = parser.parse_args()
    score(options.out)
    if options.answers:
        teach(options.out / "run", options.answers)


if __name__ == "__main__":
    main()
