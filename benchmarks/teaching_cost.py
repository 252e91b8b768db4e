"""The time and memory of whole `ask`, `teach` and `review` commands, beside the run's `fit`.

    python -m benchmarks.teaching_cost MTOP OUT [--rows 250000 1000000]

MTOP holds train.parquet. A larger run is that run's files repeated, with a number after each text,
so it has the right size and nothing to learn from. It takes 3 GB of disk for a million rows.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import parquet as pq

from benchmarks.commands import COMMAND, category_count
from star_dist.corpus.writer import write_parquet
from star_dist.model.rows import RunRows
from star_dist.operations.publishing import finished_run
from star_dist.run.embedded import Embedded
from star_dist.run.folder import RunFolder
from star_dist.run.texts import Texts
from star_dist.storage import Location


def timed(*arguments: object) -> dict[str, float]:
    started = time.perf_counter()
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed.")
    return {
        "seconds": round(time.perf_counter() - started, 1),
        "gb": round(usage.ru_maxrss / 1e6, 2),
    }


def repeated(run: Path, folder: Path, times: int) -> None:
    """Write a run whose rows are the distinct texts of `run`, several times over."""
    source, target = finished_run(str(run)), RunFolder(Location.parse(folder))
    left_out = shutil.ignore_patterns("assignments", "texts", "*.arrow", "checkpoints")
    shutil.copytree(run, folder, ignore=left_out)
    count, kept = len(source.first_rows), Embedded(target.embeddings)
    features, labels = source.features(np.arange(count))
    table, assignments = source.take(source.first_rows), pq.read_table(run / "assignments")
    assignments = assignments.take(source.first_rows)
    for number in range(times):
        rows = pa.array(number * count + np.arange(count))
        texts = pa.array([f"{text} {number}" for text in table["text"].to_pylist()])
        kept.write_vectors(
            number * count, features, labels, source.record.settings.encoder.adapter_dimension
        )
        sources = {"slot": rows, "row": rows, "text": texts, "cleaned": texts}
        kept.write_rows(number * count, [pa.record_batch(sources)], [])
        Texts(target.texts).write(pa.table({"row": rows, "text": texts, "coarse": table["coarse"]}))
        file = target.assignments / f"rows-{number * count:012d}.parquet"
        write_parquet(file, [assignments.set_column(0, "row", rows)])
    data = source.record.data.model_copy(update={"rows": times * count, "copies": 0, "skipped": 0})
    target.save_record(source.record.model_copy(update={"data": data}))


def browsed(run: Path) -> dict[str, float]:
    """Return the seconds until `review` answers, those of two of its requests, and its memory."""
    requests = {
        "opening": ("overview", {}),
        "page": ("texts", {"order": "unsure", "page": 100}),
        "search": ("texts", {"words": "weather"}),
    }
    figures, started = {}, time.perf_counter()
    with subprocess.Popen([*COMMAND, "review", run], stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[-1]
            for name, (action, body) in requests.items():
                urlopen(address.replace("/?", f"/api/{action}?"), json.dumps(body).encode()).read()
                figures[name] = round(time.perf_counter() - started, 1)
                started = time.perf_counter()
            return {**figures, "gb": round(psutil.Process(process.pid).memory_info().rss / 1e9, 2)}
        finally:
            process.terminate()


def one_round(run: Path, fine: np.ndarray) -> dict[str, dict[str, float]]:
    asked = timed("ask", run, "--out", file := run.with_suffix(".parquet"))
    questions = pq.read_table(file)
    answers = pa.array(fine[questions["row"].to_numpy() % len(fine)])
    pq.write_table(questions.drop("answer").append_column("answer", answers), file)
    return {"ask": asked, "teach": timed("teach", run, file), "review": browsed(run)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, nargs="*", default=[250_000, 1_000_000])
    options = parser.parse_args()
    corpus, run = options.data / "train.parquet", options.out / "run"
    if run.exists():
        sys.exit(f"{run} exists, so fit would not do all its work.")
    fit = timed("fit", corpus, "--out", run, "--categories", category_count(options.data))
    fine, first = (
        pq.read_table(corpus)["fine"].to_numpy(),
        shutil.copytree(run, options.out / "first"),
    )
    print(json.dumps({"rows": len(fine), "fit": fit, **one_round(run, fine)}), flush=True)
    distinct = fine[RunRows(*finished_run(str(first))).first_rows]
    for rows in options.rows:
        times = math.ceil(rows / len(distinct))
        repeated(first, large := options.out / f"rows-{rows}", times)
        print(json.dumps({"rows": times * len(distinct), **one_round(large, distinct)}), flush=True)
        shutil.rmtree(large)


if __name__ == "__main__":
    main()
