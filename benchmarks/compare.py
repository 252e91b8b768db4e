"""The accuracy of an adapter recipe under many settings, at a minute or two for each.

    python -m benchmarks.compare DATA OUT [--recipe fast] [--seeds 0 1 2] [--set KEY=VALUE ...]
        [--methods down star-down ...] [--train train] [--test test] [--rows N] [--zipf]

DATA holds the Parquet files that --train and --test name. Without --test, only the training rows
are scored, which is how to choose settings. OUT keeps the embeddings, and each run so that it is
not repeated. Give each DATA its own. Prints a JSON line for each method and seed.
"""

import argparse
import hashlib
import itertools
import json
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

from benchmarks.frozen import Split, load_split, train, use_one_thread
from benchmarks.tables import CROSS_ENTROPY_EPOCHS, METHODS
from star_dist.config import Settings
from star_dist.discovery.clustering import k_means
from star_dist.discovery.scores import supervised_scores
from star_dist.recipes import load_recipe, parse_assignments

SIDES = {
    **METHODS,
    "cross-entropy": {**METHODS["cross-entropy"], "pretraining.epochs": CROSS_ENTROPY_EPOCHS},
    "k-means": {"training.epochs": 0, "categories.clustering": "flat", "dec.head": "kmeans"},
    **{head: {"dec.head": head} for head in ("kmeans", "som", "kmeansr", "somr")},
}
ZIPF_EXPONENT = 0.5


def zipf(split: Split) -> Split:
    """The category of rank r, in a fixed random order, keeps 1 ÷ √r of its rows."""
    labels = np.random.default_rng(0).permutation(np.unique(split.fine))
    kept = []
    for rank, label in enumerate(labels, 1):
        rows = np.flatnonzero(split.fine == label)
        kept.append(rows[: round(len(rows) / rank**ZIPF_EXPONENT)])
    return split.take(np.sort(np.concatenate(kept)))


def recall_by_size(trained_on: Split, fine: np.ndarray, found: np.ndarray) -> list[float]:
    """The mean recall of the largest, middle and smallest third of the true categories."""
    overlap, recalls = contingency_matrix(fine, found), np.zeros(len(set(fine)))
    labels, clusters = linear_sum_assignment(overlap, maximize=True)
    recalls[labels] = overlap[labels, clusters] / overlap.sum(axis=1)[labels]
    sizes = np.array([np.sum(trained_on.fine == label) for label in np.unique(fine)])
    return [
        round(100 * recalls[third].mean(), 1) for third in np.array_split(np.argsort(-sizes), 3)
    ]


def measure(settings: Settings, split: Split, test: Split | None, out: Path) -> dict:
    identity = settings.to_yaml().encode() + split.vectors.tobytes()
    folder = out / hashlib.sha256(identity).hexdigest()[:12]
    training = train(settings, split, folder)
    centroids = np.load(folder / "centroids.npy")

    def embedded(rows: Split) -> np.ndarray:
        return training.encoder.embed(rows.vectors, rows.shard().lengths).numpy()

    def acc(rows: Split, found: np.ndarray) -> float:
        return round(supervised_scores(rows.fine, found)["acc"], 2)

    result = {
        "run": folder.name,
        "categories": len(centroids),
        "epochs": len(training.history),
        "train": acc(split, (embedded(split) @ centroids.T).argmax(axis=1)),
    }
    if test:
        found = (embedded(test) @ centroids.T).argmax(axis=1)
        restarts = settings.categories.restarts
        clusters = k_means(embedded(test), len(centroids), restarts, settings.seed).clusters
        result |= {"centroid": acc(test, found), "clustering": acc(test, clusters)}
        result["recall_by_size"] = recall_by_size(split, test.fine, found)
    return result


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--recipe", default="fast")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--set", nargs="+", default=[])
    parser.add_argument("--methods", nargs="+", choices=SIDES, default=["star-down"])
    parser.add_argument("--train", default="train")
    parser.add_argument("--test")
    parser.add_argument("--rows", type=int, help="Train on a random sample of this many.")
    parser.add_argument("--zipf", action="store_true")
    options = parser.parse_args(arguments)
    data, out, changes = options.data, options.out, parse_assignments(options.set)
    out.mkdir(parents=True, exist_ok=True)
    use_one_thread()

    recipe = load_recipe(options.recipe).updated(changes)
    split = load_split(data, options.train, out, encoder=recipe.encoder)
    split = split.take(np.arange(len(split.fine))[: options.rows])
    split = zipf(split) if options.zipf else split
    test = options.test and load_split(data, options.test, out, encoder=recipe.encoder)
    count = recipe.categories.count or len(set(split.fine))
    for seed, method in itertools.product(options.seeds, options.methods):
        settings = recipe.updated({"categories.count": count, "seed": seed, **SIDES[method]})
        result = measure(settings, split, test, out)
        print(json.dumps({"method": method, "seed": seed, **result}), flush=True)


if __name__ == "__main__":
    main()
