"""Accuracy, time and worker memory of whole `star-dist fit` commands. Linux only.

    python -m benchmarks.accuracy DATA OUT --recipe finetune --workers 2 --seeds 0

DATA holds train.parquet and test.parquet, with the columns text, coarse and fine. Each seed's run
goes in OUT with every epoch's checkpoint, for benchmarks/curves.py. Prints a JSON line a seed.
"""

import argparse
import json
from pathlib import Path

from benchmarks.commands import category_count, evaluate, fit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--recipe", default="fast")
    parser.add_argument("--workers", default="1")
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    options = parser.parse_args()
    train, test = options.data / "train.parquet", options.data / "test.parquet"

    for seed in options.seeds:
        run = options.out / f"{options.data.name}-{options.recipe}-{options.workers}-{seed}"
        flags = ["--workers", options.workers, "--seed", seed, "--recipe", options.recipe]
        flags += ["--set", "runtime.keep_checkpoints=1000"]
        result = fit(train, run, category_count(options.data), *flags)
        scores = {name: evaluate(run, test, name) for name in ("centroid", "clustering")}
        print(json.dumps({**result, **scores}), flush=True)


if __name__ == "__main__":
    main()
