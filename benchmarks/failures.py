"""Break whole `star-dist fit` commands in each way that they should survive. Linux only.

    python -m benchmarks.failures DATA OUT [--rows 3000] [--only worker_killed ...]

DATA holds train.parquet and test.parquet. Each fault gets a run of `fast` on two workers, which is
compared with one that was left alone. Prints a JSON line a fault.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from pyarrow import parquet as pq

from tests.servers import kill_tree, ray_actors, ray_head, ray_node, wait_until

COMMAND = [sys.executable, "-m", "star_dist"]
PRIVATE_RAY = {**os.environ, "RAY_ADDRESS": "local"}
SECONDS_TO_WAIT = 1800

Facts = dict[str, Any]


@dataclass(frozen=True)
class Run:
    data: Path
    categories: int
    folder: Path

    def start(self, *flags: str, environment: Mapping[str, str] = PRIVATE_RAY) -> subprocess.Popen:
        line = f"--categories {self.categories} --workers 2 --set runtime.cpus_per_worker=1"
        line += " --set runtime.checkpoint_minutes=0.005"
        command = [*COMMAND, "fit", str(self.data), "--out", str(self.folder), *line.split()]
        pipes: Facts = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*command, *flags], env=environment, **pipes)

    def wait_for(self, pattern: str) -> None:
        wait_until(lambda: any(self.folder.glob(pattern)), SECONDS_TO_WAIT, every=0.001)

    def wait_until_mid_epoch(self) -> None:
        self.wait_for("checkpoints/epoch-0004.safetensors")
        wait_until(lambda: not any(self.folder.glob("checkpoints/step-*")), every=0.001)
        self.wait_for("checkpoints/step-*/state.safetensors")


def said(driver: subprocess.Popen, words: str = "", status: int = 0) -> str:
    """Wait for the command to end, and give the first of its lines that holds `words`."""
    output = driver.communicate(timeout=SECONDS_TO_WAIT)[0]
    if driver.returncode != status or words not in output:
        sys.exit(f"Expected {words!r} and status {status}, not {driver.returncode}:\n{output}")
    return next(line for line in output.splitlines() if words in line)


def actors(driver: subprocess.Popen, name: str) -> list[psutil.Process]:
    return ray_actors(psutil.Process(driver.pid), name)


def left_alone(run: Run, *flags: str) -> Facts:
    said(run.start(*flags))
    return {}


def worker_killed(run: Run) -> Facts:
    driver = run.start()
    run.wait_until_mid_epoch()
    actors(driver, "RayTrainWorker")[0].kill()
    return {"said": said(driver, "Restarting")}


def faiss_killed(run: Run) -> Facts:
    driver = run.start()
    run.wait_until_mid_epoch()
    actors(driver, "FaissShard")[0].kill()
    said(driver)
    return {}


def driver_killed(run: Run, *flags: str) -> Facts:
    driver = run.start()
    run.wait_for("run.json")
    rival = said(run.start(), "in use by another command", status=2)
    run.wait_until_mid_epoch()
    kill_tree(driver.pid)
    return {"second_command": rival, "said": said(run.start(*flags), "Resuming")}


def killed_while_writing(run: Run) -> Facts:
    cut_short = []
    for earlier, pattern in (
        ("checkpoints/epoch-0002.safetensors", "checkpoints/.epoch-*.partial"),
        ("checkpoints/epoch-0010.safetensors", "model/backbone/.model.safetensors.*.partial"),
    ):
        driver = run.start()
        run.wait_for(earlier)
        workers = actors(driver, "RayTrainWorker")
        run.wait_for(pattern)
        for worker in workers:
            worker.kill()
        kill_tree(driver.pid)
        cut_short += [file.name for file in run.folder.glob(pattern)]
    return {"cut_short": cut_short, "said": said(run.start(), "Resuming")}


def disk_full(run: Run) -> Facts:
    """A limit on the size of the workers' files stands in for the disk."""
    driver = run.start()
    run.wait_until_mid_epoch()
    for worker in actors(driver, "RayTrainWorker"):
        worker.rlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
    message = said(driver, "Cannot write", status=1)
    said(run.start(), "Resuming")
    return {"said": message}


def node_removed(run: Run) -> Facts:
    with ray_head({}, cpus=1) as environment, ray_node(environment, cpus=1) as node:
        driver = run.start(environment=environment)
        run.wait_until_mid_epoch()
        kill_tree(node.pid)
        return {"said": said(driver, "A node was lost")}


CASES: dict[str, Callable[[Run], Facts]] = {
    "worker_killed": worker_killed,
    "driver_killed": driver_killed,
    "faiss_killed": faiss_killed,
    "killed_while_writing": killed_while_writing,
    "disk_full": disk_full,
    "node_removed": node_removed,
    "one_worker_resumes": lambda run: driver_killed(run, "--workers", "1"),
    "seed_1": lambda run: left_alone(run, "--seed", "1"),
    "seed_2": lambda run: left_alone(run, "--seed", "2"),
}


def outcome(run: Run, reference: Run, test: Path) -> Facts:
    ours, theirs = ((r.folder / "model/head.safetensors").read_bytes() for r in (run, reference))
    rows = pq.read_table(run.folder / "assignments").drop_null()["row"].to_pylist()
    scores = subprocess.check_output([*COMMAND, "evaluate", str(run.folder), str(test), "--json"])
    return {
        "same_weights": ours == theirs,
        "every_row_once": rows == list(range(pq.read_metadata(run.data).num_rows)),
        "acc": round(json.loads(scores)["acc"], 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    out, table = options.out.absolute(), pq.read_table(options.data / "train.parquet")
    out.mkdir(parents=True, exist_ok=True)
    chosen = np.random.default_rng(0).permutation(len(table))[: options.rows]
    pq.write_table(table.take(chosen), out / "rows.parquet")

    reference = Run(out / "rows.parquet", len(table["fine"].unique()), out / "left_alone")
    for name, case in {"left_alone": left_alone, **{n: CASES[n] for n in options.only}}.items():
        run = replace(reference, folder=out / name)
        if name in CASES and run.folder.exists():
            sys.exit(f"{run.folder} exists. Delete it, or give another OUT.")
        facts = {**case(run), **outcome(run, reference, options.data / "test.parquet")}
        print(json.dumps({"case": name, **facts}), flush=True)


if __name__ == "__main__":
    main()
