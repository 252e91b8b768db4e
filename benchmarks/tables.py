"""Tables 2 to 5 of the STAR paper, measured and published side by side.

    python -m benchmarks.tables DATA OUT [--recipe paper] [--sets hwu64] [--tables 2 4] [FLAG...]

DATA has a folder for each data set, as `star-dist datasets` writes them. Other flags, such as
--workers or --set, go to `star-dist fit`. So it runs wherever that does, and DATA and OUT may be
URIs. Repeating the command resumes it, and adds whatever rows and seeds it now names.

It leaves the runs, seeds.csv and tables.md in OUT.
"""

import argparse
import csv
import io
import itertools
import json
import math
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pyarrow import parquet as pq

from benchmarks.commands import COMMAND, evaluate
from star_dist.recipes import load_recipe
from star_dist.storage import Location

METRICS = ("acc", "ari", "nmi")
SETS = ["hwu64", "clinc", "wos"]
NOTABLE_GAP = 1.5
CROSS_ENTROPY_EPOCHS = 10  # For a recipe that has no pre-training of its own
NO_STAR = {"loss.gamma": 0, "loss.base": 1}
METHODS: dict[str, dict[str, Any]] = {
    "untrained": {"pretraining.epochs": 0, "training.epochs": 0},
    "cross-entropy": {"pretraining.masked_share": 0, "training.epochs": 0},
    "ppnet": {"neighbors.method": "ppnet", **NO_STAR},
    "star-ppnet": {"neighbors.method": "ppnet"},
    "dna": {"neighbors.method": "dna", **NO_STAR},
    "star-dna": {"neighbors.method": "dna"},
    "down": NO_STAR,
    "star-down": {},
    "no-ce": {"loss.coarse_weight": 0},
    "no-kl-loss": {"loss.gamma": 0},
    "no-kl-weight": {"loss.base": 1},
    **{
        f"base-{name}": {"loss.base": base, "loss.train_base": False}
        for name, base in {"e": math.e, "10": 10, "16": 16, "66": 66}.items()
    },
}


class Row(NamedTuple):
    """A line of published.csv, whose figures are those of Tian et al. 2024."""

    table: str
    title: str
    method: str
    inference: str
    data: str
    published: dict[str, float]


def published_rows() -> list[Row]:
    with Path(__file__).with_name("published.csv").open(encoding="utf-8") as file:
        return [
            Row(*(line[name] for name in Row._fields[:-1]), {m: float(line[m]) for m in METRICS})
            for line in csv.DictReader(file)
        ]


def fit_flags(recipe: str, data: str, method: str, seed: str, others: list[str]) -> list[str]:
    """The method's own settings come last, so that no flag can turn it into another."""
    recipe = f"paper-{data}" if recipe == "paper" else recipe
    first = []
    if method == "cross-entropy" and not load_recipe(recipe).pretraining.epochs:
        first = [f"--set=pretraining.epochs={CROSS_ENTROPY_EPOCHS}"]
    if not load_recipe(recipe).loss.coarse_weight:  # Every method of the paper has this term.
        first.append("--set=loss.coarse_weight=1")
    last = [f"--set={key}={json.dumps(value)}" for key, value in METHODS[method].items()]
    kept = "--set=runtime.keep_embeddings=false"
    return ["--recipe", recipe, "--seed", seed, kept, *first, *others, *last]


def measure(data: str, run: str, flags: list[str]) -> dict[str, Any]:
    """Both inferences' scores on the test split."""
    train = Location.parse(f"{data}/train.parquet")
    fine = pq.read_table(train.path, columns=["fine"], filesystem=train.filesystem)["fine"]
    command = [*COMMAND, "fit", f"{data}/train.parquet", "--out", run]
    if subprocess.call([*command, f"--categories={len(fine.unique())}", *flags], stdout=sys.stderr):
        sys.exit(f"{run} failed. Repeat the command to go on from there.")
    return {how: evaluate(run, f"{data}/test.parquet", how) for how in ("centroid", "clustering")}


def read_scores(out: Location, recipe: str) -> dict[tuple[str, str, str], dict[str, Any]]:
    """By data set, method and seed."""
    files = [file for file in (out / "scores").files() if file.name.endswith(".json")]
    saved = [json.loads(file.read_bytes()) for file in files]
    for other in {scores["recipe"] for scores in saved} - {recipe}:
        sys.exit(f"{out} holds the scores of {other!r}. Give another OUT.")
    return {tuple(scores["key"]): scores for scores in saved}


def seeds_csv(results: dict[tuple[str, str, str], dict[str, Any]]) -> str:
    text = io.StringIO()
    lines = csv.writer(text)
    lines.writerow(["data", "method", "seed", "inference", *METRICS])
    for key, scores in results.items():
        for how in ("centroid", "clustering"):
            lines.writerow([*key, how, *(scores[how][metric] for metric in METRICS)])
    return text.getvalue()


def table_lines(rows: list[Row], results: dict[tuple[str, str, str], Any]) -> Iterator[str]:
    yield "Each cell is the mean ± the standard deviation, then the published figure and the gap."
    yield f"A gap of more than {NOTABLE_GAP} points is in bold."
    for table, data in dict.fromkeys((row.table, row.data) for row in rows):
        yield f"\n## Table {table}, {data}\n\n| | Seeds | ACC | ARI | NMI |\n|{' --- |' * 5}"
        for row in (row for row in rows if (row.table, row.data) == (table, data)):
            seeds = [
                s[row.inference] for key, s in results.items() if key[:2] == (data, row.method)
            ]
            cells = [_cell([seed[m] for seed in seeds], row.published[m]) for m in METRICS]
            yield f"| {row.title} | {len(seeds)} | {' | '.join(cells)} |"


def _cell(measured: list[float], published: float) -> str:
    if not measured:
        return f"not run ({published:.2f})"
    mean = statistics.mean(measured)
    spread = f" ± {statistics.stdev(measured):.2f}" if len(measured) > 1 else ""
    mark = "**" if abs(mean - published) > NOTABLE_GAP else ""
    return f"{mean:.2f}{spread} ({published:.2f}, {mark}{mean - published:+.2f}{mark})"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data")
    parser.add_argument("out")
    parser.add_argument("--recipe", default="paper")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--tables", nargs="+", choices=list("2345"), default=list("2345"))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    options, others = parser.parse_known_args(arguments)
    rows, out = published_rows(), Location.parse(options.out)
    chosen = [row for row in rows if row.table in options.tables and row.data in options.sets]
    wanted = dict.fromkeys((r.data, r.method) for r in chosen if r.method in options.methods)
    if not wanted:
        sys.exit("The paper has no such row.")
    for data in {data for data, _ in wanted}:
        if not (Location.parse(options.data) / data / "train.parquet").is_file():
            sys.exit(f"{options.data} has no {data}/train.parquet. Add it, or name fewer --sets.")

    recipe = " ".join([options.recipe, *others])
    results = read_scores(out, recipe)
    for seed, (data, method) in itertools.product(options.seeds, wanted):
        if (key := (data, method, seed)) not in results:
            name, flags = "-".join(key), fit_flags(options.recipe, *key, others)
            results[key] = measure(f"{options.data}/{data}", f"{options.out}/runs/{name}", flags)
            saved = {"key": key, "recipe": recipe, **results[key]}
            (out / "scores" / f"{name}.json").write_json(saved)
            (out / "runs" / name / "checkpoints").delete()
        (out / "seeds.csv").write_bytes(seeds_csv(results).encode())
        shown = [row for row in rows if any(row.data == key[0] for key in results)]
        page = "\n".join([f"# Recipe {recipe}\n", *table_lines(shown, results), ""])
        (out / "tables.md").write_bytes(page.encode())
    print(f"The tables are in {out / 'tables.md'}.")


if __name__ == "__main__":
    main()
