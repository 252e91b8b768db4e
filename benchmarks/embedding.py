"""Embedding in int8 against fp32: the rate, and the ACC of a `fit` on each one's vectors.

    python -m benchmarks.embedding DATA OUT [--sets hwu64]

The rates are those of 2,000 titles of `reddit` on all cores, and the sides take turns. ACC is that
of the training rows, as the mean of three seeds.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.sets import embedded, read_splits, with_columns
from benchmarks.yardstick import categories_of
from star_dist.allocator import tune_memory_management
from star_dist.config import Settings
from star_dist.discovery.scores import supervised_scores
from star_dist.encoders.backbone import Backbone

TIMED_TEXTS, TURNS, SEEDS = 2000, 4, 3
SIDES = {name: Settings().updated({"encoder.precision": name}) for name in ("fp32", "int8")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="*", default=["hwu64"])
    options = parser.parse_args()
    tune_memory_management()
    titles = read_splits(options.data, "reddit", TIMED_TEXTS).train["text"].to_pylist()
    models = {name: Backbone.load(own.encoder.name, own.encoder) for name, own in SIDES.items()}
    seconds = Counter[str]()
    for name, model in [*models.items()] * TURNS:
        model.embed_texts(titles[:10])
        started = time.perf_counter()
        model.embed_texts(titles)
        seconds[name] += time.perf_counter() - started
    print({name: round(TURNS * TIMED_TEXTS / own) for name, own in seconds.items()}, flush=True)
    for data_set in options.sets:
        for name, settings in SIDES.items():
            splits = embedded(read_splits(options.data, data_set), settings, options.out)
            seeded = (with_columns(settings, splits, seed) for seed in range(SEEDS))
            given = (own.updated({"encoder.precision": "auto"}) for own in seeded)
            found = (categories_of(splits, own, options.out / name).own for own in given)
            scores = [supervised_scores(splits.train["fine"].to_pylist(), own) for own in found]
            print(data_set, name, f"{np.mean([own['acc'] for own in scores]):.1f}", flush=True)


if __name__ == "__main__":
    main()
