"""Whether an audit's intervals and its threshold keep their promises.

    python -m benchmarks.audits DATA OUT [--sets hwu64 mtop] [--rows 200 1000] [--precision 0.95]

It audits the runs that benchmarks/teaching.py has left in OUT, 200 times for each number of rows,
with the fine labels standing in for the user. The truth is that of all the rows that can be drawn.
`kept_on_test` judges each threshold by the test split instead. Prints a JSON line for each case.
"""

import argparse
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

import star_dist
from benchmarks.sets import embedded
from benchmarks.teaching import held_out
from star_dist.auditing.judging import Audit
from star_dist.auditing.sample import audit_edits, draw
from star_dist.config import Settings
from star_dist.operations.publishing import finished_run
from star_dist.taxonomy.answer_files import NamedAnswer
from star_dist.taxonomy.record import EditRecord
from star_dist.taxonomy.results import Results

AUDITS = 200


def census(run: Path, truth: np.ndarray) -> Audit:
    """Return the audit of every row that can be drawn. Nothing is written."""
    rows = finished_run(str(run))
    edits, audited = EditRecord(rows.run), {}
    drawn = np.sort(draw(rows, edits.taxonomy, len(truth)))
    for part in np.array_split(drawn, 1 + len(drawn) // 5000):
        answers = [NamedAnswer(row, "", truth[row]) for row in part.tolist()]
        audited |= {edit.row: edit for edit in audit_edits(answers, rows, edits.taxonomy, print)}
    audit = Audit.of(Results(rows, edits.model, replace(edits.taxonomy, audited=audited)))
    assert audit
    return audit


def simulated(whole: Audit, test: tuple, sizes: Counter, count: int, precision: float) -> dict:
    random, tallies = np.random.default_rng(0), Counter[str]()
    for _ in range(AUDITS):
        own = random.permutation(len(whole.given))[:count]
        parts = {key: getattr(whole, key)[own] for key in ("given", "predicted", "confidences")}
        audit = replace(whole, spelled=[whole.spelled[row] for row in own], **parts)
        figures = audit.figures()
        tallies["covered"] += figures["low"] <= whole.is_right.mean() <= figures["high"]
        tallies["width"] += figures["high"] - figures["low"]
        for category in figures["categories"]:
            tallies["counts"] += 1
            size = sizes[category["name"]]
            tallies["counts_covered"] += category["count_low"] <= size <= category["count_high"]
        if (threshold := audit.threshold(precision)) is not None:
            tallies["with_threshold"] += 1
            tallies["coverage"] += np.mean(whole.confidences >= threshold)
            tallies["broken"] += whole.is_right[whole.confidences >= threshold].mean() < precision
            tallies["broken_on_test"] += test[1][test[0] >= threshold].mean() < precision
    return {
        "accuracy": whole.is_right.mean(),
        "covered": tallies["covered"] / AUDITS,
        "width": tallies["width"] / AUDITS,
        "counts_covered": tallies["counts_covered"] / max(1, tallies["counts"]),
        "with_threshold": tallies["with_threshold"] / AUDITS,
        "coverage": tallies["coverage"] / max(1, tallies["with_threshold"]),
        "kept": 1 - tallies["broken"] / AUDITS,
        "kept_on_test": 1 - tallies["broken_on_test"] / AUDITS,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", default=["hwu64", "mtop", "stackoverflow"])
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 1000])
    parser.add_argument("--precision", type=float, default=0.95)
    options = parser.parse_args()
    for name in options.sets:
        splits = embedded(held_out(options.data, name), Settings(), options.out)
        run, truth = options.out / f"taught-{name}", splits.train["fine"].to_numpy()
        predicted = star_dist.load(run).predict(splits.test)
        is_right = predicted["name"].to_numpy() == splits.test["fine"].to_numpy()
        whole, test = census(run, truth), (predicted["confidence"].to_numpy(), is_right)
        for count in options.rows:
            figures = simulated(whole, test, Counter(truth), count, options.precision)
            rounded = {key: round(float(value), 3) for key, value in figures.items()}
            print(json.dumps({"set": name, "rows": count, **rounded}), flush=True)


if __name__ == "__main__":
    main()
