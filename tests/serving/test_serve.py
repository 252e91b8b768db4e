import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import psutil
import pyarrow as pa
import pytest
import yaml
from pyarrow import parquet as pq

from star_dist import operations
from star_dist.errors import InputError
from star_dist.progress import Progress
from star_dist.serving import limits, routes
from star_dist.serving.batching import MAX_WAITING_REQUESTS
from star_dist.serving.server import Server, listen
from tests.helpers import demo_rows, edit_names
from tests.servers import BIN, ROOT, free_port, ray_head, wait_until

WITHOUT_RAY = "import sys; sys.modules['ray'] = None; from star_dist.cli import main; main()"
JSON = {"Content-Type": "application/json"}
VISIBLE_GPUS = """
import os, ray
from star_dist.cluster.serve import hide_unreserved_gpus

@ray.remote(num_cpus=0)
def visible():
    hide_unreserved_gpus()
    return os.environ.get("CUDA_VISIBLE_DEVICES")

print(ray.get([visible.options(num_gpus=gpus).remote() for gpus in (0, 1)]))
"""


def call(url, body=None):
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with urlopen(Request(url, data, JSON), timeout=60) as reply:
            return reply.status, json.load(reply)
    except HTTPError as error:
        return error.code, error.read()


def begin_request(port, body, length=None):
    """Return a connection that has sent `body`, which stalls if it promised a greater `length`."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST", "/predict", body, {**JSON, "Content-Length": length or len(body)})
    return closing(connection)


def check_server(port, run, stack):
    """Check the answers and refusals, beside stalled connections that `stack` keeps open."""
    saved, texts = pq.read_table(run / "assignments"), [row["text"] for row in demo_rows()]
    root, url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{port}/predict"
    stalled = [stack.enter_context(begin_request(port, b"{", 99)) for _ in range(130)]
    assert call(f"{root}/health")[1]["status"] == "ok"
    assert set(call(f"{root}/openapi.json")[1]["paths"]) == {"/health", "/predict"}
    for connection in stalled:  # None of them had to time out first.
        connection.sock.setblocking(False)
        with pytest.raises(BlockingIOError):
            connection.sock.recv(1)
    with ThreadPoolExecutor(32) as clients:
        parts = [{"texts": texts[first : first + 7]} for first in range(0, 480, 7)]
        replies = clients.map(lambda part: call(url, part)[1]["predictions"], parts)
    assert [p["name"] for reply in replies for p in reply] == saved["name"].to_pylist()

    body = {"texts": [" ", None, "card declined"], "coarse": [None, "x", "App"]}
    empty, _, restricted = call(url, body)[1]["predictions"]
    assert empty == dict.fromkeys(saved.column_names[1:])
    assert (restricted["coarse"], restricted["outlier"]) == ("app", True)
    assert call(url, {"texts": []}) == (200, {"predictions": []})
    repaired = call(url, {"texts": routes.as_read(["charged twice \ud83d"])})
    assert call(url, {"texts": ["charged twice \ud83d"], "coarse": ["\udc00"]}) == repaired
    assert repaired[0] == 200
    with begin_request(port, b"{", 2**20 + 1) as connection:
        assert connection.getresponse().status == 413
    for bad in (
        b"{",
        {"text": "a"},
        {"texts": ["a"], "\ud83d": 1},
        {"texts": [1]},
        {"texts": ["a"] * 257},
        {"texts": ["a" * 1_000_001]},
        {"texts": ["a"], "coarse": []},
    ):
        assert call(url, bad)[0] == 422


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_the_command_answers_without_ray_and_exits_cleanly(own_run, stop):
    edit_names(own_run, {0: {"name": "mine"}})
    operations.report(str(own_run), Progress())
    port = free_port()
    command = [sys.executable, "-c", WITHOUT_RAY, "serve", own_run, "--port", str(port)]
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True) as server, ExitStack() as stack:
        try:
            assert f"http://127.0.0.1:{port}" in server.stdout.readline()
            sockets = psutil.Process(server.pid).net_connections()
            assert [c.laddr for c in sockets if c.status == "LISTEN"] == [("127.0.0.1", port)]
            check_server(port, own_run, stack)
            if stop == signal.SIGTERM:  # The slow case exits with the connections still stalled.
                stack.close()
        finally:
            os.kill(server.pid, stop)
            errors = server.communicate(timeout=60)[1]
    assert (server.returncode, errors) == (0, "Starting the server...\n")


@contextmanager
def serving_in_a_thread(predict):
    server = Server(routes.build_app(predict, "id"), verbose=False)
    with listen("127.0.0.1", 0) as listener, ThreadPoolExecutor(1) as thread:
        port = listener.getsockname()[1]
        thread.submit(server.run, [listener])
        try:
            yield port
        finally:
            server.should_exit = True


def test_a_body_that_stalls_gets_408_and_its_connection_is_closed(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY_SECONDS", 0.05)
    with serving_in_a_thread(None) as port, begin_request(port, b"{", 99) as connection:
        reply = connection.getresponse()
        assert (reply.status, reply.will_close) == (408, True)
        assert b"within 0.05 seconds" in reply.read()


def test_requests_past_the_limit_get_503_and_the_rest_their_answers():
    release = threading.Event()

    def predict(texts, _):
        release.wait(60)
        return pa.table({"name": list(texts)})

    with serving_in_a_thread(predict) as port, ExitStack() as stack:
        stack.callback(release.set)
        requests = (begin_request(port, b'{"texts": ["a"]}') for _ in range(1024 + 3))
        connections = [stack.enter_context(request) for request in requests]
        # The server takes connections in order, so this one follows all the others.
        assert call(f"http://127.0.0.1:{port}/health")[0] == 200
        assert call(f"http://127.0.0.1:{port}/predict", {"texts": ["a"]})[0] == 503
        release.set()
        statuses = [connection.getresponse().status for connection in connections]
    assert sorted(statuses) == [200] * MAX_WAITING_REQUESTS + [503] * 3


def test_a_port_in_use_is_refused(demo_run):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="in use"):
        operations.serve(str(demo_run), *taken.getsockname(), Progress(), False, pytest.fail)


@pytest.mark.slow
@pytest.mark.ray
def test_the_clusters_config_deploys_the_same_application(demo_run, tmp_path):
    config, port = yaml.safe_load((ROOT / "jobs/serve.yaml").read_text()), free_port()
    config["http_options"] = {"host": "127.0.0.1", "port": port}
    config["applications"][0]["args"]["run"] = str(demo_run)
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))

    def is_up():
        with suppress(OSError):
            return call(f"http://127.0.0.1:{port}/health")[0] == 200

    one_gpu = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}  # Ray needs no device to hand one out.
    with ray_head(one_gpu, cpus=2) as environment, ExitStack() as stack:
        deploy = [BIN / "serve", "deploy", tmp_path / "serve.yaml", "--address"]
        subprocess.run(
            [*deploy, environment["RAY_API_SERVER_ADDRESS"]], env=environment, check=True
        )
        wait_until(is_up, every=0.2)
        check_server(port, demo_run, stack)
        visible = subprocess.check_output([sys.executable, "-c", VISIBLE_GPUS], env=environment)
    assert b"['', '0']" in visible
