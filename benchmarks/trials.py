"""Train trials of `fast` from the default search space to the end, for benchmarks/objective.py.

    python -m benchmarks.trials DATA OUT --trials 16 [--share 0.25]

DATA holds train.parquet and test.parquet. The first trial is the defaults, and the others are
spread evenly over the space. They run the product's training loop on one thread, without Ray,
and with the exact loss.
Repeating the command keeps finished trials, and several copies of it share the work.
`--share` trains the same trials on a stratified sample, with k scaled to match.
"""

import argparse
import warnings
from pathlib import Path

import optuna
from filelock import FileLock, Timeout

from benchmarks.frozen import load_split, train, use_one_thread
from star_dist.config import Settings
from star_dist.sizes import Sizes, resolve
from star_dist.training.methods import method_of
from star_dist.tuning.space import Space


def drawn(defaults: Settings, rows: int, count: int) -> list[Settings]:
    ranges = method_of(defaults).default_space(Sizes(defaults, rows).neighbors, rows)
    space = Space.model_validate(ranges).distributions()
    optuna.logging.disable_default_handler()
    with warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(sampler=optuna.samplers.QMCSampler(scramble=True, seed=0))
    study.enqueue_trial({key: defaults.flat()[key] for key in space})
    trials = []
    for _ in range(count):
        trial = study.ask(space)
        study.tell(trial, 0)
        trials.append(defaults.updated(trial.params))
    return trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--share", type=float, default=1.0)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    use_one_thread()

    whole = load_split(options.data, "train", options.out)
    split = load_split(options.data, "train", options.out, options.share)
    rows = len(whole.fine)
    chosen = {"categories.count": len(set(whole.fine)), "scale.exact_rows": None}
    defaults = resolve(Settings().updated(chosen), rows)
    for number, settings in enumerate(drawn(defaults, rows, options.trials)):
        folder = options.out / f"share-{options.share:g}" / f"{number:03d}"
        folder.mkdir(parents=True, exist_ok=True)
        k = max(1, round(Sizes(settings, rows).neighbors * options.share))
        try:
            with FileLock(folder / "lock", blocking=False):
                if not (folder / "settings.json").exists():
                    train(settings.updated({"neighbors.k": k}), split, folder)
                    print(f"Trained {folder}.", flush=True)
        except Timeout:
            continue


if __name__ == "__main__":
    main()
