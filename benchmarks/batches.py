"""What a large global batch costs in accuracy, under several rules for the learning rate.

    python -m benchmarks.batches DATA OUT [--rows 1000000] [--sides 256:0 4096:0.5] [--validation]

A side is a batch size and a power: the learning rates are multiplied by (batch ÷ 256) to that
power. The product's rule is 0.5. Each side trains `fast` for one epoch, on one thread, on noisy
copies of the embeddings of DATA's training rows. It is scored on DATA's test rows, or with
--validation on a ninth of the training rows, which are then left out of the copies.

OUT keeps the vectors, checkpoints and results, so the same command goes on where it stopped. With
--seconds it stops by itself, with exit status 3. Prints a JSON line for each side.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.frozen import accuracy, jittered_split, load_split, train, use_one_thread
from star_dist.config import Settings
from star_dist.sizes import MAX_AUTO_BATCH
from star_dist.training.loop import Callbacks

UNFINISHED = 3


class StopAtCheckpoint(Callbacks):
    def __init__(self, folder: Path) -> None:
        self._folder, self._before = folder, set(folder.glob("step-*"))

    def on_step(self, done: int, total: int) -> None:
        if set(self._folder.glob("step-*")) - self._before:
            raise SystemExit(UNFINISHED)


def settings_of(side: str, categories: int, seed: int) -> Settings:
    batch, power = side.split(":")
    factor, usual = (int(batch) / MAX_AUTO_BATCH) ** float(power), Settings().training
    return Settings().updated(
        {
            "seed": seed,
            "categories.count": categories,
            "training.epochs": 1,
            "training.batch_size": int(batch),
            "training.learning_rate": factor * usual.learning_rate,
            "training.divergence_learning_rate": factor * usual.divergence_learning_rate,
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--sides", nargs="+", default=["256:0", "4096:0.5"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--seconds", type=float)
    options = parser.parse_args()
    out = options.out
    out.mkdir(parents=True, exist_ok=True)
    use_one_thread()
    real = load_split(options.data, "train", out)
    if options.validation:
        is_held = np.arange(len(real.fine)) % 9 == 0
        real, scored = real.take(~is_held), real.take(is_held)
    else:
        scored = load_split(options.data, "test", out)
    corpus = f"{options.rows}-{'validation' if options.validation else 'test'}"
    split = jittered_split(real, options.rows, out / f"{corpus}.npy")

    for side in options.sides:
        folder = out / f"{corpus}-{side.replace(':', '-')}-seed-{options.seed}"
        result = folder / "result.json"
        if not result.exists():
            settings, callbacks = settings_of(side, len(set(real.fine)), options.seed), None
            if options.seconds:
                settings = settings.updated({"runtime.checkpoint_minutes": options.seconds / 60})
                callbacks = StopAtCheckpoint(folder)
            training = train(settings, split, folder, callbacks)
            scores = {"acc": accuracy(training, folder, scored), "steps": training.steps}
            result.write_text(json.dumps({"run": folder.name, **scores}))
        print(result.read_text(), flush=True)


if __name__ == "__main__":
    main()
