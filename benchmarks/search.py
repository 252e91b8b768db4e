"""A whole `star-dist tune`, against a whole `fit` alone and beside a busy process.

    python -m benchmarks.search DATA OUT [--trials 24]

DATA holds train.parquet. Other flags go to `tune`. Prints a JSON line with the seconds of each.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.commands import COMMAND, category_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--trials", default="24")
    options, others = parser.parse_known_args()
    options.out.mkdir(parents=True)
    given = [options.data / "train.parquet", "--categories", str(category_count(options.data))]

    def seconds(name: str, *command: str) -> float:
        started, out = time.perf_counter(), ["--out", options.out / name]
        subprocess.run([*COMMAND, *command, *given, *out], stdout=sys.stderr, check=True)
        return round(time.perf_counter() - started, 1)

    figures = {"fit": seconds("fit", "fit")}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            figures["fit_beside_busy"] = seconds("busy", "fit")
        finally:
            busy.kill()
    figures["tune"] = seconds("tune", "tune", "--trials", options.trials, *others)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
