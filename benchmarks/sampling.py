"""What sampling costs in accuracy, and what rounds gain.

    python -m benchmarks.sampling DATA OUT --seed 0 [--sides exact sampled rounds one-queue]

DATA holds train.parquet and test.parquet, and OUT keeps the embeddings and checkpoints. Each side
is a whole `fast` training on one thread, without Ray. Prints a JSON line for each.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from sklearn.preprocessing import normalize

from benchmarks.frozen import accuracy, load_split, train, use_one_thread
from benchmarks.synthetic import jittered
from star_dist.config import Settings

VARIED_ROWS = 100_000
SHORT = {"training.epochs": 2, "categories.sample_rows": 15_000}
SIDES = {
    "exact": ("train", {"scale.exact_rows": None}),
    "sampled": ("train", {"scale.exact_rows": 0}),
    "rounds": ("varied", SHORT),
    "one-queue": ("varied", {**SHORT, "scale.round_rows": VARIED_ROWS}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    options = parser.parse_args()
    data, out = options.data, options.out
    out.mkdir(parents=True, exist_ok=True)
    use_one_thread()
    real, test = load_split(data, "train", out), load_split(data, "test", out)
    vectors = normalize(np.concatenate(list(jittered(real.vectors, VARIED_ROWS))))
    varied = real.take(np.arange(VARIED_ROWS) % len(real.fine))._replace(vectors=vectors)
    for side in options.sides:
        name, changes = SIDES[side]
        split = real if name == "train" else varied
        chosen = {"categories.count": len(set(split.fine)), "seed": options.seed, **changes}
        folder = out / f"{side}-{options.seed}"
        training = train(Settings().updated(chosen), split, folder)
        acc = accuracy(training, folder, test)
        recalls = [round(epoch["recall"], 3) for epoch in training.history if "recall" in epoch]
        print(json.dumps({"run": folder.name, "acc": acc, "recall": recalls}), flush=True)


if __name__ == "__main__":
    main()
