"""Whole `fit --no-coarse` commands, each beside k-means on its own untrained encoder.

    python -m benchmarks.unlabelled DATA OUT [--recipe dec --heads kmeans som kmeansr somr] [FLAGS]

DATA holds all.parquet, with the columns text and fine. ACC is over all its rows, at the epoch that
the run chose. Other flags go to `fit`. Prints a JSON line for each command.
"""

import argparse
import json
from pathlib import Path

from pyarrow import parquet as pq

from benchmarks.commands import fit
from benchmarks.sets import read_splits
from star_dist.discovery.scores import supervised_scores

UNTRAINED = ["--set=training.epochs=0", "--set=dec.head=kmeans"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--heads", nargs="+", default=[])
    parser.add_argument("--rows", type=int, help="Take this many random rows.")
    options, others = parser.parse_known_args()
    corpus = options.data / "all.parquet"
    if options.rows:
        options.out.mkdir(parents=True, exist_ok=True)
        sample = read_splits(options.data.parent, options.data.name, options.rows).train
        pq.write_table(sample, corpus := options.out / f"{options.data.name}.parquet")
    fine = pq.read_table(corpus)["fine"].to_pylist()

    sides = {head: [f"--set=dec.head={head}"] for head in options.heads} or {"trained": []}
    for name, flags in {"untrained": UNTRAINED, **sides}.items():
        run = options.out / f"{options.data.name}-{name}"
        result = fit(corpus, run, len(set(fine)), "--no-coarse", *others, *flags)
        found = pq.read_table(run / "assignments")["category"].to_numpy()
        scores = {key: round(value, 2) for key, value in supervised_scores(fine, found).items()}
        print(json.dumps({**result, **scores}), flush=True)


if __name__ == "__main__":
    main()
