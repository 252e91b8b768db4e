"""A recipe's ACC, NMI and `found` on the nine sets, beside its baselines. Repeat it to resume.

    python -m benchmarks.yardstick DATA OUT [--recipe fast] [--set KEY=VALUE]... [--rows 500]

DATA has a folder for each set. Each text is embedded once and each training runs once, so after a
change to how categories are formed, `--again` takes seconds a set. Scores are those of plain
`evaluate` on the test split, or else on the set's own rows. Prints the means over the seeds.
"""

import argparse
import functools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.sets import SETS, Splits, digest, embedded, fitted, read_splits, with_columns
from star_dist.allocator import tune_memory_management
from star_dist.categories.catalog import nearest_centroids
from star_dist.config import Settings
from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery.clustering import find_centroids
from star_dist.discovery.scores import supervised_scores
from star_dist.model.predictor import Predictor
from star_dist.recipes import load_recipe, parse_assignments
from star_dist.run.embedded import Embedded
from star_dist.run.folder import RunFolder
from star_dist.stages.categorize import find_catalog
from star_dist.stages.sample import Rows
from star_dist.storage import Location

UNREFINED = {"categories.refine": False, "categories.sizes": "auto"}


def categories_of(splits: Splits, settings: Settings, out: Path) -> np.ndarray:
    """Return the test rows' categories. Runs that differ only in refining share a training."""
    run = RunFolder(Location.parse(fitted(splits.train, settings.updated(UNREFINED), out / "runs")))
    model, record = Predictor.load(run.model), run.record()
    if settings.categories.refine:
        kept, labels = Embedded(run.embeddings), list(record.data.coarse)
        shard, dimension = kept.shard(record.data.trained), model.catalog.centroids.shape[1]
        features, rows = torch.from_numpy(shard.inputs), Rows(kept.sources, kept.copies)
        found = find_catalog(features, shard, labels, settings, None, dimension, rows)
        model = replace(model, catalog=found.catalog)
    inputs = splits.test[model.column].to_numpy()
    inputs = list(inputs) if model.backbone else [vector.tobytes() for vector in inputs]
    return model.predict(inputs)["category"].to_numpy()


def k_means_categories(splits: Splits, settings: Settings) -> np.ndarray:
    train, test = (np.stack(table["vector"].to_numpy()) for table in splits)
    found = find_centroids(train, np.full(len(train), NO_LABEL), settings.categories, settings.seed)
    return nearest_centroids(test, found.vectors)[0]


def coarse_categories(splits: Splits) -> np.ndarray:
    return splits.test["coarse"].to_numpy() if splits.has_coarse else np.zeros(len(splits.test))


def measure(name: str, base: Settings, options: argparse.Namespace) -> None:
    texts = read_splits(options.data, name, options.rows)
    vectors = functools.cache(lambda: embedded(texts, base, options.out))

    def product(changes: dict, settings: Settings) -> np.ndarray:
        splits = vectors() if base.encoder.train == "adapter" else texts
        return categories_of(splits, settings.updated(changes), options.out)

    sides = {
        "recipe": functools.partial(product, {}),
        "unrefined": functools.partial(product, UNREFINED),
        "untrained": functools.partial(product, {"training.epochs": 0}),
        "k-means": lambda settings: k_means_categories(vectors(), settings),
        "coarse": lambda _: coarse_categories(texts),
    }
    cells = []
    for side in options.sides or sides:
        results = []
        for settings in (with_columns(base, texts, seed) for seed in options.seeds):
            file = (
                options.out / "scores" / f"{name}-{side}-{digest((settings.flat(), options.rows))}"
            )
            if not file.exists() or (options.again and side in ("recipe", "untrained")):
                scores = supervised_scores(texts.test["fine"].to_pylist(), sides[side](settings))
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps(scores))
            results.append(json.loads(file.read_text()))
        mean = {key: np.mean([result[key] for result in results]) for key in results[0]}
        cells.append("{} {acc:.1f} / {nmi:.1f} / {found:.1f}".format(side, **mean))
    print(f"{name} ({mean['true_categories']:.0f})", *cells, sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--recipe", default="fast")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--sides", nargs="+", help="Score only these of the columns.")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--rows", type=int, help="Fit and score this many of the training rows.")
    parser.add_argument("--again", action="store_true", help="Form the categories anew.")
    options = parser.parse_args()
    tune_memory_management()
    base = load_recipe(options.recipe).updated(parse_assignments(options.set))
    print("Each cell is ACC / NMI / found.")
    for name in options.sets:
        measure(name, base, options)


if __name__ == "__main__":
    main()
