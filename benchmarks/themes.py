"""Themes that are found with no coarse labels, against those labels.

    python -m benchmarks.themes DATA OUT [--sets hwu64 clinc mtop massive] [--seeds 0 1 2]

Each run has the true K, and as many themes as the set has coarse labels. Prints a JSON line for
each, with the ACC of its themes, and of Ward's tree over the model's centroids.
"""

import argparse
import json
from pathlib import Path

from pyarrow import parquet as pq
from scipy.cluster import hierarchy

from benchmarks.sets import embedded, fitted, read_splits, with_columns
from star_dist.config import Settings
from star_dist.discovery.scores import supervised_scores
from star_dist.model.description import read_found
from star_dist.storage import Location


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", default=["hwu64", "clinc", "mtop", "massive"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for name in options.sets:
        splits = embedded(read_splits(options.data, name), Settings(), options.out)
        labels = splits.train["coarse"].to_pylist()
        changes = {"columns.coarse": None, "categories.themes": len(set(labels))}
        for seed in options.seeds:
            settings = with_columns(Settings(), splits, seed).updated(changes)
            run = fitted(splits.train, settings, options.out / "themes")
            rows = pq.read_table(run / "assignments")
            tree = hierarchy.linkage(read_found(Location.parse(run / "model")).centroids, "ward")
            ward = hierarchy.fcluster(tree, len(set(labels)), "maxclust")
            found = {
                "themes": rows["theme"].fill_null("").combine_chunks().dictionary_encode().indices,
                "ward": ward[rows["category"].fill_null(0)],
            }
            scores = {k: round(supervised_scores(labels, v)["acc"], 1) for k, v in found.items()}
            print(json.dumps({"set": name, "seed": seed, **scores}), flush=True)


if __name__ == "__main__":
    main()
