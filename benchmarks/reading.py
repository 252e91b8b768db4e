"""Seconds to read a clean CSV, JSON Lines and Parquet file, here and in another checkout.

    python -m benchmarks.reading OTHER_CHECKOUT --rows 1000000

Each reading has a process of its own, and the checkouts take turns. The time covers opening the
corpus and going through its batches, without imports. Prints a JSON line a format, with the best
of the repeats.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv
from pyarrow import parquet as pq

# Earlier checkouts have no `Source`. pyarrow imports pandas on its first conversion.
READ = """
import os, sys, time
import pyarrow as pa
from star_dist.corpus.reader import Column, Corpus
pa.array([""])
if os.path.exists("star_dist/corpus/source.py"):
    from star_dist.corpus.source import Source
    arguments = [Source([sys.argv[1]], ["text"], "coarse", "id")]
else:
    arguments = [[sys.argv[1]], ["text"], Column("coarse", ""), "id"]
start = time.perf_counter()
rows = sum(map(len, Corpus.open(*arguments).batches()))
print(rows, time.perf_counter() - start)
"""


def write_files(folder: Path, rows: int) -> list[Path]:
    """Write the same texts of twelve random words in each format."""
    random = np.random.default_rng(0)
    words = np.array(["".join(random.choice(list("etaoinshrdlu"), 6)) for _ in range(5000)], object)
    table = pa.table(
        {
            "id": np.arange(rows),
            "text": list(map(" ".join, random.choice(words, (rows, 12)).tolist())),
            "coarse": random.choice(words[:20], rows).tolist(),
        }
    )
    files = [folder / f"rows.{suffix}" for suffix in ("csv", "jsonl", "parquet")]
    csv.write_csv(table, files[0])
    with files[1].open("w") as lines:
        for batch in table.to_batches(10_000):
            lines.writelines(json.dumps(row) + "\n" for row in batch.to_pylist())
    pq.write_table(table, files[2])
    return files


def seconds_to_read(checkout: Path, file: Path, rows: int) -> float:
    """Run in the checkout's folder, which `python -c` puts first on the import path."""
    command = [sys.executable, "-B", "-c", READ, str(file)]
    count, seconds = subprocess.check_output(command, cwd=checkout, text=True).split()
    if int(count) != rows:
        raise SystemExit(f"{checkout} read {count} of the {rows} rows of {file.name}.")
    return float(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    checkouts = {"this": Path(__file__).parents[1], "other": options.other}

    with tempfile.TemporaryDirectory() as folder:
        for file in write_files(Path(folder), options.rows):
            turns = [
                {name: seconds_to_read(at, file, options.rows) for name, at in checkouts.items()}
                for _ in range(options.repeats)
            ]
            best = {name: round(min(turn[name] for turn in turns), 3) for name in checkouts}
            print(json.dumps({"format": file.suffix[1:], "rows": options.rows, **best}), flush=True)


if __name__ == "__main__":
    main()
