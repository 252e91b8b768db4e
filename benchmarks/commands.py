"""Whole `star-dist` commands, with their time and memory. Linux only."""

import json
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from pyarrow import parquet as pq

COMMAND = [sys.executable, "-m", "star_dist"]
SECONDS_BETWEEN_LOOKS = 0.5


def category_count(data: Path) -> int:
    """K is given, as in the paper."""
    return len(pq.read_table(data / "train.parquet", columns=["fine"])["fine"].unique())


def fit(
    corpus: Path, run: Path, categories: int, *flags: str, watches: bool = True
) -> dict[str, Any]:
    """The driver's and a worker's peaks are resident sizes.

    The total is the highest sum of all processes' proportional sizes, which counts shared pages
    once. It includes Ray's object store and mapped files. Reading those sizes takes a fifth of a
    core under Ray, so a comparison of the engines' speed `watches` none.
    """
    if run.exists():
        sys.exit(f"{run} exists, so the command would not do all its work.")
    command = [*COMMAND, "fit", corpus, "--out", run, "--categories", str(categories), *flags]
    started, peaks = time.perf_counter(), Counter[str]()
    with subprocess.Popen(command, stdout=sys.stderr) as driver:
        while watches and driver.poll() is None:
            peaks |= _memory(psutil.Process(driver.pid))
            with suppress(subprocess.TimeoutExpired):
                driver.wait(SECONDS_BETWEEN_LOOKS)
    seconds = time.perf_counter() - started
    if driver.returncode:
        sys.exit("The run failed.")
    epochs = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return {
        "run": run.name,
        "seconds": round(seconds, 1),
        **{f"{name}_peak_gb": round(kb * 1024 / 1e9, 2) for name, kb in peaks.items()},
        "rows_per_second": [round(epoch["rows_per_second"], 1) for epoch in epochs],
        "recall": [round(epoch["recall"], 3) for epoch in epochs if "recall" in epoch],
    }


def evaluate(run: Path | str, test: Path | str, inference: str = "centroid") -> dict[str, float]:
    command = [*COMMAND, "evaluate", run, test, "--inference", inference, "--json"]
    return {k: round(v, 2) for k, v in json.loads(subprocess.check_output(command)).items()}


def _memory(driver: psutil.Process) -> Counter[str]:
    now = Counter[str]()
    for process in [driver, *driver.children(recursive=True)]:
        with suppress(OSError, IndexError):  # It has ended.
            status = Path(f"/proc/{process.pid}/status").read_text()
            pages = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            now["total"] += int(re.findall(r"Pss:\s+(\d+)", pages)[0])
            if process is driver or "ray::RayTrain" in status:
                name = "driver" if process is driver else "worker"
                now[name] = max(now[name], int(re.findall(r"VmHWM:\s+(\d+)", status)[0]))
    return now
