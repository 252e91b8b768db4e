"""The installed command in its own process: on the local engine, and with an embedded Ray."""

import ipaddress
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from pyarrow import parquet as pq

from tests.helpers import DEMO, demo_rows

COMMAND = str(Path(sys.executable).with_name("star-dist"))
ENVIRONMENT = {**os.environ, "RAY_ADDRESS": "local"}
OUR_LINES = (
    "Epoch ",
    "Loading",
    "Starting",
    "Reading",
    "Embedding",
    "Training",
    "Finding",
    "Writing",
)


def star_dist(*arguments, cwd):
    done = subprocess.run(
        [COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_the_demo_shows_what_it_found_and_nothing_else(tmp_path):
    done = star_dist("demo", "--out", "run", cwd=tmp_path)
    assert "Found 12 categories under 4 coarse labels in 480 texts." in done.stdout
    assert sum(row["text"] in done.stdout for row in demo_rows()) > 24
    assert "ETA" in done.stderr
    assert "Training on 1 CPU worker in this process, because" in done.stderr.splitlines()[1]
    assert "It ran on the local engine." in done.stdout
    assert [line for line in done.stderr.splitlines() if not line.startswith(OUR_LINES)] == []

    scores = json.loads(star_dist("evaluate", "run", DEMO, "--json", cwd=tmp_path).stdout)
    assert set(scores) == {"acc", "ari", "nmi", "rows", "found", "true_categories"}
    assert scores["acc"] > 80


@pytest.mark.ray
@pytest.mark.slow
def test_ctrl_c_leaves_no_process_and_the_same_command_resumes(tmp_path, tiny_encoder):
    arguments = ["fit", DEMO, "--out", "run", "--categories", "12", "--recipe", "finetune"]
    arguments += ["--workers", "2", "--set", f"encoder.name={tiny_encoder}"]
    arguments += ["--set", "training.epochs=16", "--set", "training.batch_size=32"]
    arguments += ["--set", "scale.exact_rows=0", "--set", "pretraining.epochs=1"]
    arguments += ["--set", "neighbors.method=dna"]
    with subprocess.Popen(
        [COMMAND, *map(str, arguments)],
        cwd=tmp_path,
        env=ENVIRONMENT,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as driver:
        try:
            assert any(line.startswith("Epoch 1/") for line in driver.stderr)
            processes = psutil.Process(driver.pid).children(recursive=True)
            listening = {
                connection.laddr.ip.removeprefix("::ffff:")
                for process in [psutil.Process(driver.pid), *processes]
                if process.is_running()
                for connection in process.net_connections()
                if connection.status == psutil.CONN_LISTEN
            }
            (head,) = (p for p in processes if any("dashboard.py" in a for a in p.cmdline()))
            environment = head.environ()
            has_marker = Path(environment["HOME"], "ray_bootstrap_config.yaml").is_file()
        finally:
            os.killpg(driver.pid, signal.SIGINT)  # As a terminal does.
            last_words = driver.communicate(timeout=60)[1]

    assert listening
    assert all(ipaddress.ip_address(address).is_loopback for address in listening)
    assert has_marker
    assert environment["HOME"] != os.environ["HOME"]
    assert environment["RAY_USAGE_STATS_ENABLED"] == "0"
    assert driver.returncode == 130
    assert "Stopping the workers" in last_words
    assert "Repeat the command" in last_words
    assert "Traceback" not in last_words
    assert [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []

    metrics = tmp_path / "run/metrics.jsonl"
    before = metrics.read_text()
    assert len(before.splitlines()) < 16
    resumed = star_dist(*arguments, cwd=tmp_path)
    assert "Resuming after epoch" in resumed.stderr
    assert "Tokenising" not in resumed.stderr
    assert not [line for line in resumed.stderr.splitlines() if line.startswith(("[", "("))]
    assert metrics.read_text().startswith(before)
    assert json.loads((tmp_path / "run/pretraining.jsonl").read_text())["masked_loss"] > 0
    assert "The token limit cuts" in resumed.stdout  # The tiny encoder spells words out.
    assert [json.loads(line)["epoch"] for line in metrics.open()] == list(range(1, 17))

    star_dist("predict", "run", DEMO, "--out", "out.parquet", cwd=tmp_path)
    saved, predicted = (pq.read_table(tmp_path / n) for n in ("run/assignments", "out.parquet"))
    assert predicted["category"].equals(saved["category"])
