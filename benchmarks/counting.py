"""`--categories auto` against the number of true categories that have ten rows or more.

    python -m benchmarks.counting DATA OUT

Under `fast` the estimate comes from the untrained embeddings, so nothing is trained here. Each set
is taken whole, as 3,000 of its rows, and as those without their labels. OUT may be the yardstick's.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.sets import SETS, embedded, read_splits
from star_dist.config import Settings
from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery.counting import choose_count, score_counts
from star_dist.stages.estimate import SAMPLE_ROWS

SMALL_ROWS, FEWEST_ROWS = 3000, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    print(
        "Each cell is the estimate / the truth: whole, on 3,000 rows, and on those with no labels."
    )
    for name in SETS:
        splits, cells = embedded(read_splits(options.data, name), Settings(), options.out), []
        shuffled = splits.train.take(np.random.default_rng(0).permutation(len(splits.train)))
        for rows, is_labelled in ((len(shuffled), True), (SMALL_ROWS, True), (SMALL_ROWS, False)):
            table = shuffled[: min(rows, SAMPLE_ROWS)]
            labels = np.full(len(table), NO_LABEL)
            if is_labelled and splits.has_coarse:
                labels = np.unique(table["coarse"].to_numpy(), return_inverse=True)[1]
            estimate = choose_count(score_counts(np.stack(table["vector"].to_numpy()), labels))
            sizes = np.unique(shuffled["fine"][:rows].to_numpy(), return_counts=True)[1]
            cells.append(f"{estimate} / {(sizes >= FEWEST_ROWS).sum()}")
        print(name, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
