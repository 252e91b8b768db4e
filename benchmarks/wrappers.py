"""The ACC of the default recipe with cleaning and without it, on wrapped texts or any data set.

    python -m benchmarks.wrappers OUT INPUT... [--rows 1000] [--seeds 0 1 2]

An input is a CSV file with the columns text, coarse and fine, or the folder of a data set. Each
text is embedded once. Prints how many texts cleaning changes, and the mean ACC with the true K.
"""

import argparse
from pathlib import Path

import numpy as np
from pyarrow import csv

from benchmarks.sets import Splits, embedded, fitted, read_splits, with_columns
from star_dist.config import Settings
from star_dist.discovery.scores import supervised_scores
from star_dist.model.predictor import Predictor
from star_dist.storage import Location

SIDES = {"cleaned": {}, "as written": {"texts.clean": False, "texts.templates": False}}


def read_input(path: Path, rows: int | None) -> Splits:
    if path.is_dir():
        return read_splits(path.parent, path.name, rows)
    table = csv.read_csv(path, parse_options=csv.ParseOptions(newlines_in_values=True))
    return Splits(table, table)


def accuracy(splits: Splits, seed: int, out: Path) -> float:
    run = fitted(splits.train, with_columns(Settings(), splits, seed), out / "runs")
    vectors = [vector.tobytes() for vector in splits.test["vector"].to_numpy()]
    found = Predictor.load(Location.parse(run / "model")).predict(vectors)["category"]
    return supervised_scores(splits.test["fine"].to_pylist(), found.to_numpy())["acc"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("inputs", type=Path, nargs="+")
    parser.add_argument("--rows", type=int, help="Take a sample of each data set.")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for path in options.inputs:
        texts = read_input(path, options.rows)
        sides = {
            side: embedded(texts, Settings().updated(changes), options.out)
            for side, changes in SIDES.items()
        }
        cleaned, written = (splits.train["text"].to_numpy() for splits in sides.values())
        cells = [f"changed {(cleaned != written).sum():,} of {len(written):,}"]
        for side, splits in sides.items():
            scores = [accuracy(splits, seed, options.out) for seed in options.seeds]
            cells.append(f"{side} {np.mean(scores):.1f}")
        print(path.name, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
