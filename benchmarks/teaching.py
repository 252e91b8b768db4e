"""What answers are worth, with the fine labels standing in for the user.

    python -m benchmarks.teaching DATA OUT [--sets mtop hwu64] [--many] [--wrong 0.1] [--known]

After `fast`, there are rounds of `ask` and `teach` with K, K and 3K answers, or with `--many` 500,
500 and 1,000. Accuracy is of the names on the test split, with no matching, with the rows' coarse
labels and without. A set with no test split holds out a fifth. Beside it is a logistic regression
on the untrained embeddings, with the same answers and with as many random labels. Prints a JSON
line for each round, and keeps them in OUT/teaching.jsonl. OUT may be the yardstick's.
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
ROUNDS, MANY = (1, 1, 3), [500, 500, 1000]
BINS, SURE = 10, 0.99
KNOWN_SHARE, KNOWN_ROWS = 0.25, 10


def held_out(data: Path, name: str) -> Splits:
    splits = read_splits(data, name)
    if splits.train is not splits.test:
        return splits
    rows = np.random.default_rng(0).permutation(len(splits.train))
    return Splits(*(splits.train.take(own) for own in np.split(rows, [len(rows) * 4 // 5])))


def regression(splits: Splits, rows: np.ndarray, labels: np.ndarray, penalties: list[int]) -> float:
    """Return a logistic regression's test accuracy, with the inverse penalty that does best."""
    train, test = (
        np.stack(own["vector"].to_numpy()) for own in (splits.train.take(rows), splits.test)
    )
    with warnings.catch_warnings(action="ignore"):  # Most labels come only once.
        fitted = [LogisticRegression(C=own, max_iter=200).fit(train, labels) for own in penalties]
    return round(100 * max(own.score(test, splits.test["fine"].to_numpy()) for own in fitted), 1)


def random_labels(splits: Splits, count: int, draws: int = 3) -> float:
    """Return its mean accuracy over some `draws` of `count` random rows with their true labels."""
    truth = splits.train["fine"].to_numpy()
    drawn = (np.random.default_rng(seed).permutation(len(truth))[:count] for seed in range(draws))
    return float(np.mean([regression(splits, rows, truth[rows], [100]) for rows in drawn]))


def judged(predictions: pa.Table, is_right: np.ndarray) -> dict[str, float | None]:
    """Return the accuracy, and how well `confidence` foretells it."""
    confidences = predictions["confidence"].to_numpy()
    bins, is_sure = (BINS * confidences).astype(int).clip(max=BINS - 1), confidences > SURE
    error = np.abs(np.bincount(bins, confidences - is_right)).sum() / len(bins)
    return {
        "accuracy": round(100 * is_right.mean(), 1),
        "auroc": round(roc_auc_score(is_right, confidences), 3),
        "calibration_error": round(error, 3),
        "sure": int(is_sure.sum()),
        "sure_and_right": int(is_right[is_sure].sum()),
    }


def has_commonest_label(categories: np.ndarray, fine: np.ndarray) -> np.ndarray:
    labels = np.unique(fine, return_inverse=True)[1]
    counts = np.zeros((categories.max() + 1, labels.max() + 1))
    np.add.at(counts, (categories, labels), 1)
    return counts.argmax(axis=1)[categories] == labels


def rounds(splits: Splits, first: Path, run: Path, counts: list[int], wrong: float):
    """Yield the figures before any answer, and after each round."""
    shutil.rmtree(run, ignore_errors=True)
    shutil.copytree(first, run)
    fine, truth = splits.test["fine"].to_numpy(), splits.train["fine"].to_numpy()
    names, chance = np.unique(truth), np.random.default_rng(0)
    predictions = star_dist.load(run).predict(splits.test)
    is_right = has_commonest_label(predictions["category"].to_numpy(), fine)
    yield {"answers": 0, **judged(predictions, is_right)}
    rows, labels = np.empty(0, int), truth[:0]
    for count in counts:
        questions = star_dist.ask(run, count, quiet=True)
        answers = truth[asked := questions["row"].to_numpy()]
        for place in np.flatnonzero(chance.random(len(answers)) < wrong):
            answers[place] = chance.choice(names[names != answers[place]])
        rows, labels = np.append(rows, asked), np.append(labels, answers)
        filled = questions.drop("answer").append_column("answer", pa.array(answers))
        model = star_dist.teach(run, filled, quiet=True)
        within, free = (model.predict(splits.test, coarse=coarse) for coarse in (None, ""))
        figures = {
            "answers": len(rows),
            **judged(within, within["name"].to_numpy() == fine),
            "no_coarse": judged(free, free["name"].to_numpy() == fine),
            "random_labels": random_labels(splits, len(rows), draws=1),
        }
        if len(rows) == sum(counts):
            figures["same_answers"] = regression(splits, rows, labels, [3, 10, 100])
        yield figures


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
    parser.add_argument("--many", action="store_true", help="Give 2,000 answers.")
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
        counts = MANY if options.many else [n * settings.category_count for n in ROUNDS]
        run = options.out / f"taught-{name}{'-many' * options.many}"
        for figures in rounds(splits, first, run, counts, options.wrong):
            print(line := json.dumps({"set": name, "wrong": options.wrong, **figures}), flush=True)
            with (options.out / "teaching.jsonl").open("a") as file:
                print(line, file=file)


if __name__ == "__main__":
    main()
