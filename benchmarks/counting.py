"""The estimate of `--categories auto` and its plausible range, against the true K.

    python -m benchmarks.counting DATA OUT [--rows N] [--no-coarse]

Under `fast` the estimate comes from the untrained embeddings, so nothing is trained here. OUT may
be the yardstick's.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.sets import SETS, embedded, read_splits
from star_dist.config import Settings
from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery.counting import choose_count, plausible_counts, score_counts
from star_dist.stages.estimate import SAMPLE_ROWS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, help="Take only this many of the training rows.")
    parser.add_argument("--no-coarse", action="store_true")
    options = parser.parse_args()
    print("Set | true K | estimate | plausible range")
    for name in SETS:
        splits = embedded(read_splits(options.data, name), Settings(), options.out)
        order = np.random.default_rng(0).permutation(len(splits.train))[: options.rows]
        table = splits.train.take(order[:SAMPLE_ROWS])
        labels = np.full(len(table), NO_LABEL)
        if splits.has_coarse and not options.no_coarse:
            labels = np.unique(table["coarse"].to_numpy(), return_inverse=True)[1]
        cuts = score_counts(np.stack(table["vector"].to_numpy()), labels)
        truth, counts = len(splits.train["fine"].take(order).unique()), plausible_counts(cuts)
        print(
            name, truth, choose_count(cuts), f"{counts[0]} to {counts[-1]}", sep=" | ", flush=True
        )


if __name__ == "__main__":
    main()
