"""Texts of kinds that a model has not seen: whether it marks them, and what a refresh lists.

    python -m benchmarks.novelty DATA OUT [--runs outliers refresh] [--seed 0]

DATA holds train.parquet and test.parquet. Prints a JSON line for each run.

    outliers   trains without two coarse labels, and predicts the test split
    refresh    trains without 15 fine labels on half the rows, and then `--from` that on them all
"""

import argparse
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import star_dist

HELD_OUT_LABELS, ADDED_CATEGORIES = 2, 15


def outliers(train: pd.DataFrame, test: pd.DataFrame, out: Path, seed: int) -> dict:
    held_out = random.Random(seed).sample(sorted(set(train.coarse)), HELD_OUT_LABELS)
    seen = train[~train.coarse.isin(held_out)]
    model = star_dist.fit(seen, out / "outliers", seen.fine.nunique(), seed=seed)
    predicted, is_new = model.predict(test).to_pandas(), test.coarse.isin(held_out).to_numpy()
    return {
        "held_out": held_out,
        "new_marked": round(100 * predicted.outlier[is_new].mean(), 1),
        "known_marked": round(100 * predicted.outlier[~is_new].mean(), 1),
        "auroc": round(roc_auc_score(is_new, -predicted.similarity), 3),
    }


def refresh(train: pd.DataFrame, test: pd.DataFrame, out: Path, seed: int) -> dict:
    """A new fine label is listed if it is the commonest one in a category with a new id."""
    added = random.Random(seed).sample(sorted(set(train.fine)), ADDED_CATEGORIES)
    first = train[~train.fine.isin(added)].sample(frac=0.5, random_state=seed)
    old = star_dist.fit(first, out / "old", first.fine.nunique(), seed=seed)
    new = star_dist.fit(train, out / "new", train.fine.nunique(), start_from=old.path)
    changes = json.loads((out / "new/changes.json").read_bytes())

    def meanings(rows: pd.DataFrame, run: str) -> pd.Series:
        ids = pd.read_parquet(out / run / "assignments").category.to_numpy()
        return rows.fine.groupby(ids).agg(lambda labels: labels.mode()[0])

    before, after = meanings(first, "old"), meanings(train, "new")
    listed = {after.get(entry["id"]) for entry in changes["appeared"] + changes["split"]}
    known = test[~test.fine.isin(added)]
    agreement = np.equal(*(model.predict(known)["category"] for model in (old, new))).mean()
    return {
        "old": len(old.categories),
        **{kind: len(entries) for kind, entries in changes.items()},
        "kept_with_the_same_label": sum(before.get(id) == after.get(id) for id in changes["kept"]),
        "new_labels_listed": len(listed & set(added)),
        "test_rows_with_the_same_id": round(100 * agreement, 1),
    }


def main() -> None:
    runs = {"outliers": outliers, "refresh": refresh}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--runs", nargs="+", choices=runs, default=list(runs))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    train, test = (pd.read_parquet(options.data / f"{name}.parquet") for name in ("train", "test"))
    for name in options.runs:
        print(json.dumps(runs[name](train, test, options.out, options.seed)), flush=True)


if __name__ == "__main__":
    main()
