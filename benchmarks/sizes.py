"""What `categories.sizes=auto` concludes on samples of each set, and what that costs.

    python -m benchmarks.sizes DATA OUT [--rows 1000 4000] [--sets NAME...]

The conclusion comes from the untrained embeddings, so nothing is trained here. Each cell has it,
and for a set of even sizes how far its ACC lies above that of `sizes=even`. The second cell of a
size is without coarse labels. OUT may be the yardstick's.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.sets import SETS, embedded, read_splits
from star_dist.config import Settings
from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery.evidence import UNKNOWN, Evidence
from star_dist.discovery.forming import form_categories
from star_dist.discovery.scores import supervised_scores
from star_dist.naming.words import word_matrix
from star_dist.sections import CategorySettings

LONG_TAILED = ("mtop", "massive", "multidogo", "cfpb")


def judged(evidence: Evidence, fine: list[str], is_even: bool) -> str:
    settings = CategorySettings(count=len(set(fine)))
    formed = form_categories(evidence, settings, 0)
    if not is_even:
        return formed.sizes
    even = form_categories(evidence, settings.model_copy(update={"sizes": "even"}), 0)
    own, other = (supervised_scores(fine, found.clusters)["acc"] for found in (formed, even))
    return f"{formed.sizes} {own - other:+.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 4000])
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    options = parser.parse_args()
    for name in options.sets:
        splits, cells = embedded(read_splits(options.data, name), Settings(), options.out), []
        order = np.random.default_rng(0).permutation(len(splits.train))
        for rows in options.rows:
            table = splits.train.take(order[:rows])
            vectors, words = (
                np.stack(table["vector"].to_numpy()),
                word_matrix(table["text"].to_pylist()),
            )
            groupings = [np.full(len(table), NO_LABEL)]
            if splits.has_coarse:
                groupings.insert(0, np.unique(table["coarse"].to_numpy(), return_inverse=True)[1])
            for labels in groupings:
                evidence = Evidence(vectors, vectors, labels, words, np.full(len(table), UNKNOWN))
                cells.append(judged(evidence, table["fine"].to_pylist(), name not in LONG_TAILED))
        print(name, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
