"""Accuracy, time and worker memory of whole `star-dist fit` commands. Linux only.

    python benchmarks/accuracy.py DATA OUT --recipe finetune --workers 2 --seeds 0

DATA holds train.parquet and test.parquet, with the columns text, coarse and fine. Each seed's run
goes in OUT with every epoch's checkpoint, for benchmarks/curves.py. Prints a JSON line a seed.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from pyarrow import parquet as pq

COMMAND = [sys.executable, "-m", "star_dist"]
SECONDS_BETWEEN_LOOKS = 1.0


def fit(arguments: list[str]) -> tuple[float, float]:
    """The command's seconds, and the highest resident memory of any training worker in GB."""
    started, peak_kb = time.perf_counter(), 0
    with subprocess.Popen([*COMMAND, "fit", *arguments], stdout=sys.stderr) as driver:
        while driver.poll() is None:
            for process in psutil.Process(driver.pid).children(recursive=True):
                with suppress(psutil.Error, OSError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    if match := re.search(r"(?s)Name:\sray::RayTrain.*VmHWM:\s+(\d+)", status):
                        peak_kb = max(peak_kb, int(match[1]))
            with suppress(subprocess.TimeoutExpired):
                driver.wait(SECONDS_BETWEEN_LOOKS)
    if driver.returncode or not peak_kb:
        sys.exit("The run failed, or had already finished.")
    return time.perf_counter() - started, peak_kb * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--recipe", default="fast")
    parser.add_argument("--workers", default="1")
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    options = parser.parse_args()
    train, test = options.data / "train.parquet", options.data / "test.parquet"
    categories = len(pq.read_table(train)["fine"].unique())  # K is given, as in the paper.

    for seed in options.seeds:
        run = options.out / f"{options.data.name}-{options.recipe}-{options.workers}-{seed}"
        flags = f"--categories {categories} --workers {options.workers} --seed {seed}".split()
        flags += ["--recipe", options.recipe, "--set", "runtime.keep_checkpoints=1000"]
        seconds, peak = fit([str(train), "--out", str(run), *flags])
        result = {"run": run.name, "seconds": round(seconds), "worker_peak_gb": round(peak, 2)}
        for inference in ("centroid", "clustering"):
            evaluate = [*COMMAND, "evaluate", str(run), str(test), "--inference", inference]
            scores = json.loads(subprocess.check_output([*evaluate, "--json"]))
            result[inference] = {name: round(value, 2) for name, value in scores.items()}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
