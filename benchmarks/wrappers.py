"""Whole `fit` commands on files of wrapped or templated texts, with cleaning and without it.

    python -m benchmarks.wrappers OUT FILE... [--seeds 0 1 2]

Each CSV file has the columns text, coarse and fine. The demo's clean messages come first, as the
baseline. Prints the mean ACC of each file's own rows, with the true K.
"""

import argparse
import csv
from importlib import resources
from pathlib import Path

import numpy as np
from pyarrow import parquet as pq

import star_dist
from star_dist.discovery.scores import supervised_scores

DEMO = Path(str(resources.files("star_dist") / "demo/messages.csv"))
SIDES = {"cleaned": {}, "as written": {"texts.clean": False, "texts.templates": False}}


def accuracy(file: Path, run: Path, settings: dict) -> float:
    with file.open(newline="", encoding="utf-8") as stream:
        fine = [row["fine"] for row in csv.DictReader(stream)]
    star_dist.fit(file, run, categories=len(set(fine)), settings=settings, quiet=True)
    found = pq.read_table(run / "assignments")["category"].to_numpy()
    return supervised_scores(fine, found)["acc"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for file in (DEMO, *options.files):
        cells = []
        for side, changes in SIDES.items():
            scores = [
                accuracy(file, options.out / f"{file.stem}-{side}-{seed}", changes | {"seed": seed})
                for seed in options.seeds
            ]
            cells.append(f"{side} {np.mean(scores):.1f}")
        print(file.name, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
