"""How many of a text's issues `--several` finds, on one to three short texts joined by small talk.

    python -m benchmarks.mentions DATA OUT [--set clinc] [--labels first none shared]

A text's coarse label is that of its `first` issue, or there is `none`, or all its issues are drawn
from one `shared` label. Each category is matched to one true label, as for ACC. The small talk is
model-written.
"""

import argparse
import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet as pq
from scipy.optimize import linear_sum_assignment

import star_dist
from benchmarks.sets import read_splits

SMALL_TALK = [
    "Hello there.",
    "I hope you are having a good day.",
    "Sorry for the long message.",
    "Thanks in advance!",
    "It has been raining here all week.",
    "My cat keeps walking over the keyboard.",
    "I have been a customer for years.",
    "Mondays are always like this.",
    "You were recommended by a friend.",
    "I am writing this on the train.",
    "No rush at all.",
    "Anyway, that is enough from me.",
]
TURNS = ["", "", "", "Also, ", "By the way, ", "One more thing: "]


def joined(table: pa.Table, labels: str) -> tuple[pa.Table, list[set[str]]]:
    """Return texts that use each row of `table` once, and the fine labels in each."""
    chance, pools = random.Random(0), defaultdict(list)
    for row in chance.sample(table.to_pylist(), len(table)):
        pools[row["coarse"] if labels == "shared" else None].append(row)
    texts, coarse, truth = [], [], []
    for pool in pools.values():
        while issues := [pool.pop() for _ in range(min(chance.randint(1, 3), len(pool)))]:
            parts = chance.sample(SMALL_TALK, chance.randint(0, 1))
            for number, issue in enumerate(issues):
                parts.append(f"{chance.choice(TURNS) * bool(number)}{issue['text'].rstrip('.?!')}.")
                parts += chance.sample(SMALL_TALK, chance.randint(0, 1))
            texts.append(" ".join(parts))
            coarse.append(issues[0]["coarse"])
            truth.append({issue["fine"] for issue in issues})
    return pa.table({"text": texts, "coarse": coarse}), truth


def scores(found: pa.Table, truth: list[set[str]]) -> str:
    """Return the recall, the precision, and how often a single text gets a second category."""
    pairs = list(zip(found["row"].to_pylist(), found["category"].to_pylist(), strict=True))
    labels = {label: number for number, label in enumerate(sorted(set().union(*truth)))}
    together = np.zeros((max(id for _, id in pairs) + 1, len(labels)))
    for row, id in pairs:
        together[id, [labels[label] for label in truth[row]]] += 1
    right, counts = together[linear_sum_assignment(-together)].sum(), Counter(r for r, _ in pairs)
    seconds = np.mean([counts[row] > 1 for row, own in enumerate(truth) if len(own) == 1])
    recall, precision = right / sum(map(len, truth)), right / len(pairs)
    return f"recall {recall:.1%}, precision {precision:.1%}, a second category {seconds:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--set", default="clinc")
    parser.add_argument("--labels", nargs="+", default=["first"])
    options = parser.parse_args()
    table = read_splits(options.data, options.set).train
    for labels in options.labels:
        texts, truth = joined(table, labels)
        run = options.out / f"{options.set}-{labels}"
        count, coarse = len(table["fine"].unique()), None if labels == "none" else "coarse"
        star_dist.fit(texts, run, count, coarse=coarse, several=True, quiet=True)
        found = pq.read_table(run / "mentions")
        print(f"{labels}: {len(texts):,} texts, {scores(found, truth)}", flush=True)


if __name__ == "__main__":
    main()
