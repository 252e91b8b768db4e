"""Fits on separate hosts, whose names resolve as Debian's do. on_hosts.py runs them."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from pyarrow import parquet as pq

from tests.helpers import save_tiny_encoder, write_vectors
from tests.servers import BIN, ROOT, WHOLE_CLUSTER

pytestmark = [pytest.mark.ray, pytest.mark.slow, WHOLE_CLUSTER]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not (launcher := os.environ.get("TEST_HOSTS")):
        pytest.skip("TEST_HOSTS names no program that starts separate hosts")
    shared = tmp_path_factory.mktemp("hosts")
    shutil.copytree(ROOT / "star_dist", shared / "star_dist")  # The hosts share only this folder.
    shutil.copy(ROOT / "star_dist/demo/messages.csv", shared / "texts.csv")
    save_tiny_encoder(shared / "encoder")
    write_vectors(shared / "vectors.parquet")
    variables = {
        "DEBIAN_HOSTS": "1",
        "NODES": "3",
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(shared),
        "RAY_health_check_timeout_ms": "3000",
        "RAY_idle_worker_killing_time_threshold_ms": "60000",
        "SHARED": str(shared),
    }
    command = [launcher, sys.executable, "-m", "tests.cluster.on_hosts", shared]
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True, timeout=1500)
    return shared


def finished_log(folder, name, rows):
    log = (folder / f"{name}.log").read_text()
    assert (folder / name / "report.html").exists(), log
    assert pq.read_table(folder / name / "assignments")["row"].to_pylist() == list(range(rows))
    return log


def test_a_host_that_is_cut_off_while_embedding_leaves_the_others_to_finish(folder):
    assert "A node was lost. Going on with 2 CPU workers." in finished_log(folder, "embedding", 480)


def test_two_workers_that_lose_only_each_other_start_again(folder):
    log = finished_log(folder, "training", 240)
    assert "Restarting from the last checkpoint. ConnectionError: the workers could not" in log


def test_a_host_that_is_cut_off_while_training_leaves_the_other_to_finish(folder):
    assert "A node was lost. Going on with 1 CPU worker." in finished_log(folder, "training", 240)
    metrics = (folder / "training/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["epoch"] for line in metrics] == list(range(1, 31))
