"""A recipe's ACC, NMI and `found` on the eleven sets, beside its baselines. Repeat it to resume.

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
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.sets import (
    SETS,
    Splits,
    digest,
    embedded,
    fitted,
    model_values,
    read_splits,
    with_columns,
)
from star_dist.allocator import tune_memory_management
from star_dist.categories.catalog import nearest_centroids
from star_dist.config import Settings
from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery.clustering import find_centroids
from star_dist.discovery.scores import supervised_scores
from star_dist.model.predictor import Predictor
from star_dist.model.rows import RunRows
from star_dist.recipes import load_recipe, parse_assignments
from star_dist.run.folder import RunFolder
from star_dist.stages.categorize import find_catalog
from star_dist.stages.sample import Rows
from star_dist.storage import Location

FORMING = {"categories.refine": True, "categories.sizes": "auto"}


class Found(NamedTuple):
    test: np.ndarray  # The test rows' categories, with no coarse label read
    own: np.ndarray  # The training rows', as in assignments/


def categories_of(splits: Splits, settings: Settings, out: Path, again: bool = False) -> Found:
    """Fit and predict. Runs that differ only in how categories are formed share a training."""
    shared = settings.updated(FORMING) if settings.method == "star" else settings
    run = RunFolder(Location.parse(fitted(splits.train, shared, out / "runs")))
    model, record = Predictor.load(run.model), run.record()
    rows = RunRows(run, record)
    if again or settings != shared:
        kept, labels = rows.embedded, list(record.data.coarse)
        shard, dimension = kept.shard(record.data.trained), model.catalog.centroids.shape[1]
        features, read = torch.from_numpy(shard.inputs), Rows(kept.sources, kept.copies)
        found = find_catalog(features, shard, labels, settings, None, dimension, read)
        model = replace(model, catalog=found.catalog)
    test = model.predict(model_values(splits.test))["category"].to_numpy()
    return Found(test, rows.assigned(model.catalog).positions)


def k_means_categories(splits: Splits, settings: Settings) -> Found:
    train, test = (np.stack(table["vector"].to_numpy()) for table in splits)
    found = find_centroids(train, np.full(len(train), NO_LABEL), settings.categories, settings.seed)
    return Found(*(nearest_centroids(own, found.vectors)[0] for own in (test, train)))


def coarse_categories(splits: Splits) -> Found:
    train, test = (
        t["coarse"].to_numpy() if splits.has_coarse else np.zeros(len(t)) for t in splits
    )
    return Found(test, train)


def measure(name: str, base: Settings, options: argparse.Namespace) -> None:
    texts = read_splits(options.data, name, options.rows)
    vectors = functools.cache(lambda: embedded(texts, base, options.out))

    def product(changes: dict, settings: Settings) -> Found:
        splits = vectors() if base.encoder.train == "adapter" else texts
        return categories_of(splits, settings.updated(changes), options.out, options.again)

    sides = {
        "recipe": functools.partial(product, {}),
        "untrained": functools.partial(product, {"training.epochs": 0}),
        "even": functools.partial(product, {"categories.sizes": "even"}),
        "unrefined": functools.partial(product, {"categories.refine": False}),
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
            if not file.exists() or options.again:
                found = sides[side](settings)
                scores = supervised_scores(texts.test["fine"].to_pylist(), found.test)
                scores["own"] = supervised_scores(texts.train["fine"].to_pylist(), found.own)["acc"]
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps(scores))
            results.append(json.loads(file.read_text()))
        mean = {key: np.mean([result[key] for result in results]) for key in results[0]}
        cells.append("{} {acc:.1f} / {nmi:.1f} / {found:.1f} / {own:.1f}".format(side, **mean))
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
    print("Each cell is ACC / NMI / found / the ACC of assignments/.")
    for name in options.sets:
        measure(name, base, options)


if __name__ == "__main__":
    main()
