"""Whether the label-free score ranks clusterings of even and of unequal sizes as their ACC does.

    python -m benchmarks.partitions DATA OUT

Each set's 3,000 rows are clustered in twelve ways: in the untrained and in the trained space, by
k-means with and without refining, and by merging pieces with four powers of their sizes. Prints the
Spearman correlation with ACC of the score over ln K, and then of that over the entropy.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from benchmarks.sets import embedded, fitted, read_splits, with_columns
from star_dist.config import Settings
from star_dist.discovery.clustering import cluster_rows
from star_dist.discovery.evidence import UNKNOWN, Evidence, reduced
from star_dist.discovery.forming import DIMENSIONS, small_pieces
from star_dist.discovery.merging import merged, merges_of
from star_dist.discovery.refining import Refiner
from star_dist.discovery.scores import nearest_rows, neighbor_information, supervised_scores
from star_dist.naming.words import word_matrix
from star_dist.operations.publishing import finished_run

ROWS, POWERS = 3000, (0, 0.25, 0.5, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    options, base = parser.parse_args(), Settings().updated({"runtime.cpus_per_worker": 1})
    for name in ("mtop", "hwu64"):
        splits = embedded(read_splits(options.data, name, ROWS), base, options.out)
        settings = with_columns(base, splits, seed=0)
        rows = finished_run(str(fitted(splits.train, settings, options.out / "runs")))
        (features, labels), count = (
            rows.features(slots := np.arange(len(rows.first_rows))),
            settings.category_count,
        )
        spaces, words = (
            np.hsplit(features, [base.encoder.adapter_dimension]),
            word_matrix(rows.cleaned(slots)),
        )
        evidence = Evidence(*spaces, labels, words, np.full(len(slots), UNKNOWN))
        refiner, partitions = Refiner(evidence, reduced(evidence.untrained, DIMENSIONS), count), []
        for space in (reduced(own, DIMENSIONS) for own in spaces):
            plain = cluster_rows(space, labels, settings.categories, 0)
            pieces = small_pieces(evidence, space, space, 3 * count, settings.categories, 0)
            partitions += [plain, refiner.refined(plain)]
            partitions += [merged(pieces, merges_of(evidence, pieces, p), count) for p in POWERS]
        neighbors = np.hstack([nearest_rows(own, labels) for own in spaces])
        fine = splits.train["fine"].take(rows.first_rows).to_pylist()
        acc = [supervised_scores(fine, own)["acc"] for own in partitions]
        scores = (
            [neighbor_information(own, neighbors, count, u) for own in partitions]
            for u in (False, True)
        )
        print(name, rows.run.read_sizes(), *(f"{spearmanr(own, acc)[0]:.2f}" for own in scores))


if __name__ == "__main__":
    main()
