"""A whole `fit` as a Ray job on separate hosts, with the time and the memory of each stage.

    LAUNCHER python -m benchmarks.hosts CORPUS OUT --workers 2 [--share 0.1] [--cut node2]

LAUNCHER runs its command on the head of the hosts, as that of the tests does. They must share OUT,
and be namespaces of this machine, so that their processes can be watched. CORPUS is a Parquet file
with `text`, `coarse` and `fine`, and K is the true one. `--cut` takes that link down after the
first epoch. Other flags go to `fit`. Repeat the command to resume. Prints a JSON line for each
stage, and one for the whole.
"""

import argparse
import json
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from pyarrow import parquet as pq

SECONDS_BETWEEN_LOOKS = 2


class Stages:
    """Notes each stage's seconds, and the most memory that any one process held during it."""

    def __init__(self) -> None:
        self.name, self._since = "Submitting", time.perf_counter()
        self._peaks = Counter[str]()
        threading.Thread(target=self._watch, daemon=True).start()

    def begin(self, name: str) -> None:
        now, peaks, self._peaks = time.perf_counter(), self._peaks, Counter()
        gigabytes = {key: round(kb * 1024 / 1e9, 2) for key, kb in peaks.items()}
        figures = {"stage": self.name, "seconds": round(now - self._since), **gigabytes}
        print(json.dumps(figures), flush=True)
        self.name, self._since = name, now

    def _watch(self) -> None:
        while True:
            for status in Path("/proc").glob("[0-9]*/status"):
                with suppress(OSError):  # It has ended.
                    found = re.findall(r"(VmRSS|RssAnon):\s+(\d+)", status.read_text())
                    self._peaks |= Counter({key: int(kb) for key, kb in found})
            time.sleep(SECONDS_BETWEEN_LOOKS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out", type=lambda path: Path(path).resolve())
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--cut", metavar="LINK")
    options, others = parser.parse_known_args()
    options.out.mkdir(parents=True, exist_ok=True)
    table = pq.read_table(options.corpus)
    count = len(table["fine"].unique())
    table = table.filter(np.random.default_rng(0).random(len(table)) < options.share)
    pq.write_table(table, corpus := options.out / "corpus.parquet")

    command = ["ray", "job", "submit", "--runtime-env", "jobs/runtime-env.yaml", "--"]
    command += ["python", "jobs/train.py", corpus, "--out", options.out / "run"]
    started, stages = time.perf_counter(), Stages()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*command, "--categories", str(count), *others], **pipes) as job:
        for line in job.stdout:
            print(f"{time.perf_counter() - started:6.0f}  {line}", end="", file=sys.stderr)
            if line.endswith("...\n"):
                stages.begin(line.removesuffix("...\n"))
            if options.cut and line.startswith("Epoch 1/"):
                subprocess.run(["ip", "link", "set", options.cut, "down"], check=True)
    stages.begin("")
    if job.returncode:
        sys.exit("The job failed.")
    print(json.dumps({"rows": len(table), "seconds": round(time.perf_counter() - started)}))


if __name__ == "__main__":
    main()
