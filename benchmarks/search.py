"""A whole `star-dist tune`, against the time inside its epochs.

    python -m benchmarks.search DATA OUT [--trials 16]

DATA holds train.parquet. Other flags go to `tune`. Trials run side by side, so the time inside
epochs is their sum, divided by how many ran at once. The epochs are read from MLflow's files,
since a search keeps no metrics of the trials that lose. Prints a JSON line.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.commands import COMMAND, category_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--trials", default="16")
    options, others = parser.parse_known_args()
    if options.out.exists():
        sys.exit(f"{options.out} exists, so the command would not do all its work.")
    command = [*COMMAND, "tune", options.data / "train.parquet", "--out", options.out]
    command += ["--categories", str(category_count(options.data)), "--trials", options.trials]
    started, at_once = time.perf_counter(), 0
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*command, "--track", "mlflow", *others], **pipes) as driver:
        for line in driver.stdout:
            print(f"{time.perf_counter() - started:6.1f}  {line}", end="", file=sys.stderr)
            if found := re.match(r"Searching, (\d+) at a time", line):
                at_once = int(found[1])
    seconds = time.perf_counter() - started
    if driver.returncode:
        sys.exit("The search failed.")
    epochs = [
        float(line.split()[1])
        for file in options.out.glob("mlflow/*/*/metrics/seconds")
        if "trial-" in (file.parents[1] / "tags/mlflow.runName").read_text()
        for line in file.read_text().splitlines()
    ]
    inside = sum(epochs) / at_once
    figures = {"seconds": seconds, "inside_epochs": inside, "ratio": seconds / inside}
    counts = {"epochs": len(epochs), "at_once": at_once}
    print(json.dumps({**{k: round(v, 2) for k, v in figures.items()}, **counts}))


if __name__ == "__main__":
    main()
