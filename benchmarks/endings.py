"""Whether the end of a text that the token limit cuts off would improve its category.

    python -m benchmarks.endings DATA OUT [--rows 1000]

The end is embedded in pieces as long as the limit, and the text's vector becomes the mean of all
its pieces, by their tokens. Prints, either way, the ACC of assignments/ as the mean of the seeds,
and how many cut texts are nearest to the centroid of their true label. OUT may be the yardstick's.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix
from sklearn.preprocessing import normalize

from benchmarks.sets import embedded, fitted, read_splits, vectors_of, with_columns
from star_dist.config import Settings
from star_dist.encoders.backbone import Backbone
from star_dist.model.description import read_found
from star_dist.operations.publishing import finished_run


def read_whole(table: pa.Table, out: Path) -> tuple[pa.Table, np.ndarray]:
    """Return the table with the vectors of whole texts, and which texts were cut."""
    settings, texts = Settings(), table["text"].to_pylist()
    backbone = Backbone.load(settings.encoder.name, settings.encoder)
    size = backbone.max_tokens - backbone.tokenizer.num_special_tokens_to_add()
    options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
    pieces = [
        (row, text[own[0][0] : own[-1][1]], len(own) / size)
        for row, text in enumerate(texts)
        for places in [backbone.tokenizer(text, **options)["offset_mapping"]]
        for own in (places[first : first + size] for first in range(size, len(places), size))
    ]
    ends = vectors_of([piece for _, piece, _ in pieces], settings, out)
    vectors, is_cut = np.stack(table["vector"].to_numpy()), np.zeros(len(texts), bool)
    for row, piece, weight in pieces:
        vectors[row] += weight * ends[piece]
        is_cut[row] = True
    return table.drop("vector").append_column("vector", [list(normalize(vectors))]), is_cut


def are_right(table: pa.Table, run: Path) -> np.ndarray:
    rows = finished_run(str(run))
    found = np.unique(rows.assigned(read_found(rows.run.model)).positions, return_inverse=True)[1]
    true = np.unique(table["fine"].to_numpy(), return_inverse=True)[1]
    matched = dict(zip(*linear_sum_assignment(-contingency_matrix(found, true)), strict=True))
    return np.array([matched.get(own, -1) for own in found]) == true


def are_nearest(table: pa.Table) -> np.ndarray:
    """Return which texts are nearest to their own label's centroid, when it leaves them out."""
    vectors = np.stack(table["vector"].to_numpy())
    true = np.unique(table["fine"].to_numpy(), return_inverse=True)[1]
    sums = np.eye(true.max() + 1)[true].T @ vectors
    cosines = vectors @ normalize(sums).T
    cosines[np.arange(len(true)), true] = np.vecdot(vectors, normalize(sums[true] - vectors))
    return cosines.argmax(axis=1) == true


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", default=["cfpb", "wos", "newsgroups"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--rows", type=int, help="Take only so many of the newsgroups' texts.")
    options = parser.parse_args()
    for name in options.sets:
        splits = embedded(read_splits(options.data, name), Settings(), options.out)
        start = splits.train
        if options.rows and name == "newsgroups":
            start = start.take(np.random.default_rng(0).permutation(len(start))[: options.rows])
        whole, is_cut = read_whole(start, options.out)
        for side, table in {"start": start, "whole": whole}.items():
            seeded = (with_columns(Settings(), splits, seed) for seed in options.seeds)
            runs = (fitted(table, settings, options.out / side) for settings in seeded)
            right = 100 * np.array([are_right(table, run) for run in runs])
            print(
                f"{name}, {is_cut.mean():.0%} cut | {side} | ACC {right.mean():.1f} "
                f"{right.mean(axis=1).round(1)} | nearest {are_nearest(table)[is_cut].mean():.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
