"""What answers are worth, with the fine labels standing in for the user.

    python -m benchmarks.teaching DATA OUT [--sets mtop hwu64] [--wrong 0.1] [--known]

After `fast`, there are five rounds of `ask` and `teach`, each with K answers. Accuracy is of the
names on the test split, with no matching. A set with no test split holds out a fifth. Beside it is
a linear classifier on the untrained embeddings, with as many random labels. Prints a JSON line for
each round, and keeps them in OUT/teaching.jsonl. OUT may be the yardstick's.
"""

import argparse
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import star_dist
from benchmarks.sets import Splits, embedded, fitted, read_splits, with_columns
from star_dist.allocator import tune_memory_management
from star_dist.config import Settings
from star_dist.discovery.scores import supervised_scores
from star_dist.recipes import load_recipe, parse_assignments

SETS = ("mtop", "hwu64", "massive", "clinc", "stackoverflow")
ROUNDS, RANDOM_DRAWS, BINS = 5, 3, 10
KNOWN_SHARE, KNOWN_ROWS = 0.25, 10


def held_out(data: Path, name: str) -> Splits:
    splits = read_splits(data, name)
    if splits.train is not splits.test:
        return splits
    rows = np.random.default_rng(0).permutation(len(splits.train))
    return Splits(*(splits.train.take(own) for own in np.split(rows, [len(rows) * 4 // 5])))


def random_labels(splits: Splits, count: int) -> float:
    """Return a linear classifier's mean accuracy, over some draws of `count` random rows."""
    (train, test), accuracies = (np.stack(own["vector"].to_numpy()) for own in splits), []
    for seed in range(RANDOM_DRAWS):
        rows = np.random.default_rng(seed).permutation(len(train))[:count]
        labels = splits.train["fine"].to_numpy()[rows]
        with warnings.catch_warnings(action="ignore"):  # Most labels come only once.
            classifier = LogisticRegression(C=100, max_iter=200).fit(train[rows], labels)
        accuracies.append(classifier.score(test, splits.test["fine"].to_numpy()))
    return 100 * float(np.mean(accuracies))


def judged(predictions: pa.Table, is_right: np.ndarray) -> dict[str, float]:
    """Return the accuracy, and how well `confidence` and `similarity` foretell it."""
    confidences = predictions["confidence"].to_numpy()
    bins = (BINS * confidences).astype(int).clip(max=BINS - 1)
    return {
        "accuracy": round(100 * is_right.mean(), 1),
        "auroc": round(roc_auc_score(is_right, confidences), 3),
        "similarity_auroc": round(roc_auc_score(is_right, predictions["similarity"].to_numpy()), 3),
        "calibration_error": round(
            np.abs(np.bincount(bins, confidences - is_right)).sum() / len(bins), 3
        ),
    }


def has_commonest_label(categories: np.ndarray, fine: np.ndarray) -> np.ndarray:
    labels = np.unique(fine, return_inverse=True)[1]
    counts = np.zeros((categories.max() + 1, labels.max() + 1))
    np.add.at(counts, (categories, labels), 1)
    return counts.argmax(axis=1)[categories] == labels


def rounds(splits: Splits, first: Path, run: Path, wrong: float):
    """Yield the figures before any answer, and after each round."""
    shutil.rmtree(run, ignore_errors=True)
    shutil.copytree(first, run)
    fine, truth = splits.test["fine"].to_numpy(), splits.train["fine"].to_numpy()
    names, chance = np.unique(truth), np.random.default_rng(0)
    predictions = star_dist.load(run).predict(splits.test)
    categories = predictions["category"].to_numpy()
    matched = round(supervised_scores(fine, categories)["acc"], 1)
    yield {
        "answers": 0,
        **judged(predictions, has_commonest_label(categories, fine)),
        "acc": matched,
    }
    for number in range(1, ROUNDS + 1):
        questions = star_dist.ask(run, len(names), quiet=True)
        answers = truth[questions["row"].to_numpy()]
        for place in np.flatnonzero(chance.random(len(answers)) < wrong):
            answers[place] = chance.choice(names[names != answers[place]])
        filled = questions.drop("answer").append_column("answer", pa.array(answers))
        predictions = star_dist.teach(run, filled, quiet=True).predict(splits.test)
        figures = judged(predictions, predictions["name"].to_numpy() == fine)
        count = number * len(names)
        yield {"answers": count, **figures, "random_labels": round(random_labels(splits, count), 1)}


def with_known(splits: Splits, settings: Settings, out: Path) -> dict[str, float]:
    """Return the ACC on the other categories, with and without some known from the start."""
    truth, chance = splits.train["fine"].to_numpy(), np.random.default_rng(0)
    names = chance.permutation(np.unique(truth))[: round(KNOWN_SHARE * len(np.unique(truth)))]
    rows = np.concatenate(
        [chance.permutation(np.flatnonzero(truth == n))[:KNOWN_ROWS] for n in names]
    )
    known = pa.array(truth, mask=~np.isin(np.arange(len(truth)), rows))
    train, fine, figures = (
        splits.train.append_column("known", known),
        splits.test["fine"].to_numpy(),
        {},
    )
    is_other = ~np.isin(fine, names)
    for side, column in {"none_known": None, "known": "known"}.items():
        run = fitted(train, settings.updated({"columns.known": column}), out / "runs")
        predictions = star_dist.load(run).predict(splits.test)
        scores = supervised_scores(fine[is_other], predictions["category"].to_numpy()[is_other])
        figures[f"{side}_acc_of_others"] = round(scores["acc"], 1)
    is_named = predictions["name"].to_numpy() == fine
    return {**figures, "accuracy_of_known": round(100 * is_named[~is_other].mean(), 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--wrong", type=float, default=0, help="This share of answers is wrong.")
    parser.add_argument("--known", action="store_true", help="Measure known categories instead.")
    options = parser.parse_args()
    tune_memory_management()
    base = load_recipe("fast").updated(parse_assignments(options.set))
    for name in options.sets:
        splits = embedded(held_out(options.data, name), base, options.out)
        settings = with_columns(base, splits, seed=0)
        if options.known:
            print(
                json.dumps({"set": name, **with_known(splits, settings, options.out)}), flush=True
            )
            continue
        first = fitted(splits.train, settings, options.out / "runs")
        for figures in rounds(splits, first, options.out / f"taught-{name}", options.wrong):
            print(line := json.dumps({"set": name, "wrong": options.wrong, **figures}), flush=True)
            with (options.out / "teaching.jsonl").open("a") as file:
                print(line, file=file)


if __name__ == "__main__":
    main()
