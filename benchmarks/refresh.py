"""Whether a refresh keeps what was taught, and whether a few answers leave the rest alone.

    python -m benchmarks.refresh DATA OUT [--sets hwu64 mtop] [--seeds 0 1 2]

A run on half the rows, less five intents of at least 50 rows, is taught five rounds of K answers
from the fine labels. It is then refreshed on all the rows, with five more categories. Accuracy is
of the names, on the test rows of the old intents. A new intent is listed if it is the commonest
label of a category with a new id. Prints a JSON line for each run. OUT may be the yardstick's.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import star_dist
from benchmarks.sets import embedded, read_splits
from star_dist.config import Settings

NEW_INTENTS, FEWEST_ROWS, ROUNDS, FEW = 5, 50, 5, 4


def assigned(run: Path) -> pd.DataFrame:
    return pd.read_parquet(run / "assignments")


def teach_round(run: Path, rows: pd.DataFrame, count: int) -> pd.DataFrame:
    questions = star_dist.ask(run, count, quiet=True).to_pandas()
    questions["answer"] = rows.fine.to_numpy()[questions.row]
    star_dist.teach(run, questions, quiet=True)
    return questions


def measured(train: pd.DataFrame, test: pd.DataFrame, out: Path, seed: int) -> dict:
    sizes = train.fine.value_counts().sort_index()
    added = set(sizes[sizes >= FEWEST_ROWS].sample(NEW_INTENTS, random_state=seed).index)
    first = train[~train.fine.isin(added)].sample(frac=0.5, random_state=seed)
    test, count = test[test.fine.isin(first.fine)], first.fine.nunique()
    old, new, options = out / "old", out / "new", {"embedding": "vector", "quiet": True}
    shutil.rmtree(out, ignore_errors=True)

    star_dist.fit(first.drop(columns="fine"), old, count, seed=seed, **options)
    for _ in range(ROUNDS):
        teach_round(old, first, count)
    star_dist.fit(train.drop(columns="fine"), new, count + NEW_INTENTS, start_from=old, **options)
    before, after = (
        round(100 * np.mean(star_dist.load(run).predict(test)["name"].to_numpy() == test.fine), 1)
        for run in (old, new)
    )
    changes, rows = json.loads((new / "changes.json").read_bytes()), assigned(new)
    meanings = train.fine.groupby(rows.category.to_numpy()).agg(lambda labels: labels.mode()[0])
    listed = [meanings[entry["id"]] for entry in changes["appeared"] + changes["split"]]
    empty = sum(not category["size"] for category in star_dist.load(new).categories)

    questions = teach_round(new, train, FEW)
    related, names = {*questions.suggestion, *questions.answer}, assigned(new).name
    is_moved = names != rows.name
    return {
        "before": before,
        "after": after,
        "new_intents_listed": len(added & set(listed)),
        "new_categories": len(listed),
        "vanished": len(changes["vanished"]),
        "empty": empty,
        "moved_by_a_few_answers": int(is_moved.sum()),
        "of_other_categories": int(
            (is_moved & ~(names.isin(related) & rows.name.isin(related))).sum()
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", default=["hwu64", "mtop"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for name in options.sets:
        splits = embedded(read_splits(options.data, name), Settings(), options.out)
        train, test = (table.to_pandas() for table in splits)
        for seed in options.seeds:
            figures = measured(train, test, options.out / f"refresh-{name}-{seed}", seed)
            print(json.dumps({"set": name, "seed": seed, **figures}), flush=True)


if __name__ == "__main__":
    main()
