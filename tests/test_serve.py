import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import psutil
import pytest
import yaml
from pyarrow import parquet as pq
from ray.serve.schema import ServeDeploySchema

from star_dist import operations
from star_dist.cluster import serve
from star_dist.errors import InputError
from star_dist.progress import Progress
from tests.helpers import demo_rows, edit_names
from tests.servers import BIN, ROOT, free_port


def call(url, body=None):
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with urlopen(Request(url, data, {"Content-Type": "application/json"}), timeout=60) as reply:
            return reply.status, json.load(reply)
    except HTTPError as error:
        return error.code, error.read()


@pytest.mark.ray
def test_concurrent_clients_get_the_runs_assignments_and_bad_requests_a_refusal(own_run):
    edit_names(own_run, {0: {"name": "mine"}})
    operations.report(str(own_run), Progress())
    saved, texts = pq.read_table(own_run / "assignments"), [row["text"] for row in demo_rows()]
    port = free_port()
    root, url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{port}/predict"
    command = [BIN / "star-dist", "serve", own_run, "--port", str(port)]
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True) as server:
        try:
            assert root in server.stdout.readline()
            processes = psutil.Process(server.pid).children(recursive=True)
            sockets = [c for p in processes if p.is_running() for c in p.net_connections()]
            listening = {c.laddr.ip for c in sockets if c.status == psutil.CONN_LISTEN}
            assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
            assert call(f"{root}/health")[1]["status"] == "ok"
            assert set(call(f"{root}/openapi.json")[1]["paths"]) == {"/health", "/predict"}
            with ThreadPoolExecutor(32) as clients:
                parts = [{"texts": texts[first : first + 7]} for first in range(0, 480, 7)]
                replies = clients.map(lambda part: call(url, part)[1]["predictions"], parts)
            assert [p["name"] for reply in replies for p in reply] == saved["name"].to_pylist()

            body = {"texts": [" ", None, "card declined"], "coarse": [None, "x", "App"]}
            empty, _, restricted = call(url, body)[1]["predictions"]
            assert empty == dict.fromkeys(saved.column_names[1:])
            assert (restricted["coarse"], restricted["outlier"]) == ("app", True)
            assert call(url, {"texts": []}) == (200, {"predictions": []})
            assert call(url, {"texts": ["a" * 2**20]})[0] == 413
            for bad in (
                b"{",
                {"text": "a"},
                {"texts": [1]},
                {"texts": ["a"] * 257},
                {"texts": ["\ud83d"]},
                {"texts": ["a"], "coarse": []},
            ):
                assert call(url, bad)[0] == 422
        finally:
            os.kill(server.pid, signal.SIGTERM)
            errors = server.communicate(timeout=60)[1]
    assert (server.returncode, errors) == (0, "Starting the server...\n")
    assert [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="in use"):
        serve.require_free(*taken.getsockname())


def test_the_clusters_config_names_the_application(demo_run):
    config = ServeDeploySchema.model_validate(
        yaml.safe_load((ROOT / "jobs/serve.yaml").read_text())
    )
    (application,) = config.applications
    assert application.import_path == f"{serve.__name__}:{serve.application.__name__}"
    assert application.deployments[0].name == serve.deployment.name
    assert serve.application(dict.fromkeys(application.args, str(demo_run)))
