"""Each tracker, against its real client. W&B runs offline, and nothing sends telemetry."""

import json
import os
import socket
import struct
import subprocess
import sys
from importlib import util
from pathlib import Path

import pytest

from star_dist.config import Settings
from star_dist.errors import InputError
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from star_dist.tracking import tracking

ROOT = Path(__file__).parents[1]
needs_wandb = pytest.mark.skipif(not util.find_spec("wandb"), reason="needs wandb")
LOSSES = {"trial-000": [(1, 1.0), (2, 0.5)], "trial-001": [(1, 2.0), (2, 1.0)]}
# A process of its own shows what the client's first import does, too.
CALLER = """
import logging, os, sys
from tests.test_tracking import log_a_search

def state():
    loggers = map(logging.getLogger, ("", "mine", "sqlalchemy.engine"))
    return dict(os.environ), [(own.level, own.handlers[:], own.disabled) for own in loggers]

logging.basicConfig(level=logging.ERROR)
before = state()
log_a_search(*sys.argv[1:])
assert state() == before, (state()[0].items() ^ before[0].items(), state()[1])
assert "ray" not in sys.modules
"""


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for kind in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path / kind))


def log_a_search(kind, folder):
    """Log two trials at once. The second is still open when the search ends."""
    with tracking(kind, RunFolder(Location.parse(folder)), Progress()) as tracker:
        for name in LOSSES:
            tracker.start(name, Settings(), {"data.fingerprint": name, "encoder.revision": None})
        for place in range(2):
            for name, curve in LOSSES.items():
                tracker.log(name, curve[place][0], {"loss": curve[place][1], "recall": None})
        tracker.log("trial-000", 2, {"final_objective": 7})
        tracker.end("trial-000")


def logged_by_a_caller(kind, folder):
    """Return what the caller printed."""
    command = [sys.executable, "-c", CALLER, kind, folder]
    done = subprocess.run(command, cwd=ROOT, input="", capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_mlflow_gets_names_statuses_parameters_and_steps(tmp_path, monkeypatch):
    assert logged_by_a_caller("mlflow", tmp_path / "search") == ""
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = MlflowClient((tmp_path / "search/mlflow").as_uri())
    found = client.search_runs([client.get_experiment_by_name("star-dist").experiment_id])
    runs = {run.info.run_name: run for run in found}
    statuses = {name: run.info.status for name, run in runs.items()}
    assert statuses == {"search/trial-000": "FINISHED", "search/trial-001": "FAILED"}
    for name, curve in LOSSES.items():
        run = runs[f"search/{name}"]
        history = client.get_metric_history(run.info.run_id, "loss")
        assert [(metric.step, metric.value) for metric in history] == curve
        assert run.data.params["data.fingerprint"] == name
        assert run.data.params.keys() >= Settings().flat().keys()
    assert runs["search/trial-000"].data.metrics["final_objective"] == 7


def test_mlflow_goes_where_the_environment_says(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "mine")
    for _ in range(2):
        log_a_search("mlflow", tmp_path / "search")
    from mlflow import MlflowClient

    client = MlflowClient()
    assert len(client.search_runs([client.get_experiment_by_name("mine").experiment_id])) == 4
    assert not (tmp_path / "search").exists()
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "404")
    with pytest.raises(InputError, match=r"Cannot track in mlflow: .*404"):
        log_a_search("mlflow", tmp_path / "search")


def tensorboard_values(folder):
    """Yield each step and value. A record is a length, a checksum, an event and a checksum."""
    from tensorboardX.proto.event_pb2 import Event

    (file,) = folder.iterdir()
    content = file.read_bytes()
    while content:
        (size,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        yield from ((event.step, value) for value in event.summary.value)


def test_tensorboard_gets_a_folder_for_each_trial(tmp_path):
    from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData

    assert logged_by_a_caller("tensorboard", tmp_path) == ""
    for name, curve in LOSSES.items():
        values = list(tensorboard_values(tmp_path / "tensorboard" / name))
        assert [(step, v.simple_value) for step, v in values if v.tag == "loss"] == curve
        (start,) = (v for _, v in values if v.tag.endswith("session_start_info"))
        record = HParamsPluginData.FromString(start.metadata.plugin_data.content)
        assert record.session_start_info.hparams["data.fingerprint"].string_value == name


def test_a_tracker_that_fails_gives_one_notice_and_stops_nothing(tmp_path, capsys):
    (tmp_path / "tensorboard").write_text("A file is in the folder's way.")
    log_a_search("tensorboard", tmp_path)
    assert capsys.readouterr().err.count("The tracker failed") == 1


def wandb_records(folder):
    """Yield the records of an offline run, whose file is a LevelDB log in blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    content, place, parts = file.read_bytes(), 7, b""
    while place < len(content):
        size, kind = struct.unpack_from("<HB", content, place + 4)
        parts, place = parts + content[place + 7 : place + 7 + size], place + 7 + size
        if kind in (1, 4):  # The record is whole, or this is its last part.
            yield Record.FromString(parts)
            parts = b""
        if -place % 2**15 < 7:
            place += -place % 2**15


def wandb_values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


@needs_wandb
@pytest.mark.slow
def test_wandb_gets_names_statuses_parameters_and_steps(tmp_path):
    assert logged_by_a_caller("wandb", tmp_path / "search") == ""
    for exit_code, (name, curve) in enumerate(LOSSES.items()):
        records = list(wandb_records(tmp_path / "search/wandb" / name))
        run = next(record.run for record in records if record.HasField("run"))
        assert (run.project, run.run_group) == ("star-dist", "search")
        assert run.display_name == f"search/{name}"
        parameters = wandb_values(item for record in records for item in record.config.update)
        assert parameters["data.fingerprint"] == name
        history = [wandb_values(r.history.item) for r in records if r.HasField("history")]
        assert [(row["_step"], row["loss"]) for row in history] == curve
        assert history[-1].get("final_objective") == (None if exit_code else 7)
        assert [r.exit.exit_code for r in records if r.HasField("exit")] == [exit_code]


@needs_wandb
@pytest.mark.slow
def test_a_wandb_run_that_cannot_start_is_reported(tmp_path):
    for name in LOSSES:
        (tmp_path / "wandb" / name).mkdir(parents=True)
        (tmp_path / "wandb" / name / "wandb").write_text("A file is in the folder's way.")
    assert "The tracker failed" in logged_by_a_caller("wandb", tmp_path)


@needs_wandb
@pytest.mark.slow
def test_wandb_without_a_login_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(AssertionError, match=r"InputError: Cannot track in wandb: .*login"):
            logged_by_a_caller("wandb", tmp_path)
