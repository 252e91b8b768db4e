"""The three jobs, through `ray job submit` to a real head, with their files on an S3 server."""

import csv
import io
import json
import os
import subprocess
import sys
from unittest.mock import patch

import optuna
import pytest
import yaml
from pyarrow import parquet as pq

from star_dist.model.description import model_id
from star_dist.storage import Location
from tests.helpers import DEMO, MARGIN_LOSS, assert_same_predictions
from tests.servers import BIN, WHOLE_CLUSTER, ray_head, ray_node, s3_server, submit

pytestmark = [pytest.mark.ray, pytest.mark.slow, WHOLE_CLUSTER]
DATA = "s3://bucket/data"


def output(job, succeeds=True):
    text = job.communicate(timeout=600)[0]
    assert (job.returncode == 0) == succeeds, text
    return text


@pytest.fixture(scope="module")
def head():
    with s3_server() as variables, patch.dict(os.environ, variables):
        Location.parse("s3://bucket?allow_bucket_creation=true").mkdir()
        header, *lines = DEMO.read_text().splitlines(keepends=True)
        for name, part in (("a", lines[:300]), ("b", [" ,app,crashes\n", *lines[300:]])):
            (Location.parse(DATA) / f"{name}.csv").write_bytes("".join([header, *part]).encode())
        with ray_head(variables, cpus=6) as environment:
            yield environment


@pytest.fixture(scope="module")
def jobs(head, tiny_encoder, tmp_path_factory):
    """Both run at once, as jobs on one cluster do."""
    folder = tmp_path_factory.mktemp("jobs")
    (folder / "space.yaml").write_text(
        "training.learning_rate: [1.0e+30]\nneighbors.k: [20]\nloss.options.margin: [0.2]"
    )
    shared = [DATA, "--categories", 12, "--set", f"encoder.name={tiny_encoder}"]
    shared += ["--set", "training.epochs=3", "--set", "runtime.cpus_per_worker=1"]
    search = ["--trials", 3, "--space", folder / "space.yaml", "--sample", 120, "--seeds", 1]
    search += ["--labelled", DEMO, "--track", "mlflow", "--set", "neighbors.k=60"]
    search += ["--set", f"loss.plugin={MARGIN_LOSS}"]
    train = submit(head, "train", *shared, "--out", "s3://bucket/run", "--track", "tensorboard")
    tune = submit(head, "tune", *shared, *search, "--out", folder / "search")
    yield train, tune, folder / "search"
    for job in (train, tune):
        job.kill()


@pytest.fixture(scope="module")
def run(jobs):
    assert "Found 12 categories under 4 coarse labels in 480 texts." in output(jobs[0])
    return Location.parse("s3://bucket/run")


def read_table(folder):
    return pq.read_table(folder.path, filesystem=folder.filesystem)


def test_the_train_job_leaves_a_whole_run_on_s3(run):
    folders = "assignments checkpoints derived embeddings found model tensorboard texts"
    files = "categories.json config.yaml edits.jsonl metrics.jsonl misrouted.csv names.csv"
    names = f"{folders} {files} report.html run.json sizes.json".split()
    assert {f.name for f in run.children()} == set(names)
    assert read_table(run / "assignments")["row"].to_pylist() == list(range(481))
    assert any("tfevents" in file.name for file in (run / "tensorboard").files())
    record = json.loads((run / "run.json").read_bytes())
    assert record["encoder_revision"].startswith("sha256:")
    assert {"star-dist", "ray", "torch"} <= record["versions"].keys()


def test_the_predict_job_writes_shards_a_marker_and_the_models_id(head, run):
    arguments, out = [run, DATA, "--out", "s3://bucket/out"], Location.parse("s3://bucket/out")
    assert "Wrote 481 rows" in output(submit(head, "predict", *arguments))
    assert json.loads((out / "_SUCCESS").read_bytes())["model_id"] == model_id(run / "model")
    predicted, saved = read_table(out), read_table(run / "assignments")
    assert_same_predictions(predicted, saved)


def test_the_tune_job_records_a_diverged_trial_and_refits_the_winner(jobs, monkeypatch):
    from mlflow import MlflowClient

    text, folder = output(jobs[1]), jobs[2]
    assert "The space holds only 2 different trials." in text
    assert "2 at a time" in text or "3 at a time" in text
    trials = list(csv.DictReader(io.StringIO((folder / "trials.csv").read_text())))
    assert [(t["neighbors.k"], t["status"]) for t in trials] == [
        ("15", "complete"),
        ("20", "diverged"),
    ]
    assert [trial["loss.options.margin"] for trial in trials] == ["0.1", "0.2"]
    assert 1 < float(trials[0]["score"]) <= 100  # ACC
    assert yaml.safe_load((folder / "config.yaml").read_text())["neighbors"]["k"] == 60
    assert pq.read_table(folder / "assignments").num_rows == 481
    assert not {"trials", "prepared"} & {path.name for path in folder.iterdir()}

    study = optuna.load_study(study_name=None, storage=f"sqlite:///{folder}/study.db")
    assert (study.best_trial.number, study.best_value) == (0, float(trials[0]["score"]))

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = MlflowClient((folder / "mlflow").as_uri())
    found = client.search_runs([client.get_experiment_by_name("star-dist").experiment_id])
    runs = {run.info.run_name: run for run in found}
    assert {name: run.info.status for name, run in runs.items()} == {
        "search/trial-000": "FINISHED",
        "search/trial-001": "FAILED",
        "search/fit": "FINISHED",
    }
    fit = runs["search/fit"]
    assert [m.step for m in client.get_metric_history(fit.info.run_id, "loss")] == [1, 2, 3]
    fingerprint = json.loads((folder / "run.json").read_text())["data"]["fingerprint"]
    assert fit.data.params["data.fingerprint"] == fingerprint


def test_a_job_needs_the_token_and_an_output_that_lasts(head):
    arguments = ["train", DATA, "--categories", 12, "--out", "run"]
    stranger = submit({**head, "RAY_AUTH_TOKEN": "0" * 64}, *arguments)
    assert "--out run is a relative path" in output(submit(head, *arguments), succeeds=False)
    assert "Forbidden" in output(stranger, succeeds=False)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_folder_that_another_node_cannot_see_is_refused(head, tiny_encoder, tmp_path):
    out = "/proc/self/cwd/run"  # Another folder for each process that has its own directory.
    command = [BIN / "star-dist", "fit", DATA, "--out", out, "--categories", "12"]
    command += ["--set", f"encoder.name={tiny_encoder}"]
    with ray_node(head, cpus=1):
        done = subprocess.run(command, cwd=tmp_path, env=head, capture_output=True, timeout=600)
    assert done.returncode == 2
    assert b"is not shared" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_driver_shares_nothing_with_the_nodes_but_s3(head, tiny_encoder, tmp_path):
    """The driver's working folder and its model cache lie on a disk that only it has mounted."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a mount namespace")
    revision, cached = "0" * 40, "cache/hub/models--example--tiny"
    fit = f"{BIN}/star-dist fit {DATA} --out s3://bucket/apart --categories 12 --workers 2"
    script = f"""
        mount -t tmpfs private {tmp_path}; cd {tmp_path}
        mkdir -p {cached}/refs {cached}/snapshots; printf {revision} > {cached}/refs/main
        cp -r {tiny_encoder} {cached}/snapshots/{revision}
        echo 'training: {{epochs: 2}}' > recipe.yaml
        export HF_HOME={tmp_path}/cache HF_HUB_OFFLINE=1
        {fit} --recipe recipe.yaml --set encoder.name=example/tiny --set encoder.train=backbone \\
            --set runtime.cpus_per_worker=4
    """
    with ray_node(head, cpus=4):  # Neither node has room for both workers.
        command = ["unshare", "--mount", "sh", "-ec", script]
        done = subprocess.run(command, env=head, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "2 CPU workers with Ray" in done.stderr
    assert not list(tmp_path.iterdir())
    run = Location.parse("s3://bucket/apart")
    assert json.loads((run / "run.json").read_bytes())["encoder_revision"] == revision
    assert read_table(run / "assignments")["category"].null_count == 1
