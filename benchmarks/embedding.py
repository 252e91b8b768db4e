"""Embedding in int8 against fp32: the rate, and the ACC of a `fit` on each one's vectors.

    python -m benchmarks.embedding DATA OUT [--sets hwu64] [--other CHECKOUT]

The rates are those of 32,768 titles of `reddit` on all cores, in parts of the size that a million
rows get. Another checkout's fp32 is a third side. The sides take turns, each in a process of
its own. ACC is that of the training rows, as the mean of three seeds.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.sets import embedded, read_splits, with_columns
from benchmarks.yardstick import categories_of
from star_dist.allocator import tune_memory_management
from star_dist.config import Settings
from star_dist.discovery.scores import supervised_scores
from star_dist.stages.shuffle import MIN_PART_ROWS

TIMED_TEXTS, TURNS, SEEDS = 32_768, 3, 3
SIDES = {name: Settings().updated({"encoder.precision": name}) for name in ("fp32", "int8")}
EMBED = """
import json, sys, time
from star_dist.allocator import tune_memory_management
from star_dist.config import Settings
from star_dist.encoders.backbone import Backbone
tune_memory_management()
changes, parts = json.load(sys.stdin)
encoder = Settings().updated(changes).encoder
model = Backbone.load(encoder.name, encoder)
model.embed_texts(parts[0][:10])
start = time.perf_counter()
for part in parts:
    model.embed_texts(part)
print(time.perf_counter() - start)
"""


def rates(titles: list[str], other: Path | None) -> dict[str, int]:
    """Run each side in its checkout's folder, which `python -c` puts first on the import path."""
    sides = {name: (Path(__file__).parents[1], {"encoder.precision": name}) for name in SIDES}
    if other:
        if not (other / "star_dist").is_dir():
            raise SystemExit(f"{other} is not a checkout of star-dist.")
        sides["other"] = other, {}
    parts = [titles[n : n + MIN_PART_ROWS] for n in range(0, len(titles), MIN_PART_ROWS)]
    command, seconds = [sys.executable, "-B", "-c", EMBED], Counter[str]()
    for name, (checkout, changes) in [*sides.items()] * TURNS:
        given = json.dumps([changes, parts]).encode()
        seconds[name] += float(subprocess.check_output(command, input=given, cwd=checkout))
    return {name: round(TURNS * len(titles) / own) for name, own in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="*", default=["hwu64"])
    parser.add_argument("--other", type=Path)
    options = parser.parse_args()
    tune_memory_management()
    titles = read_splits(options.data, "reddit", TIMED_TEXTS).train["text"].to_pylist()
    print(rates(titles, options.other), flush=True)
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
