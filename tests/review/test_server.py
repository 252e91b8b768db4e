"""The review page's server: its guards, and the real command from its start to Ctrl-C."""

import http.client
import json
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from star_dist.errors import InputError
from star_dist.review.server import HEADERS, serve_review
from star_dist.serving.limits import MAX_BODY_BYTES


def send(address, path, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    connection.request("POST" if body else "GET", path, body, headers)
    response = connection.getresponse()
    assert {name: response.headers[name] for name in HEADERS} == HEADERS
    return response.status, response.read().decode()


def test_it_needs_its_token_and_refuses_other_hosts_and_origins(teachable_run, address):
    def status(path, body=None, **headers):
        return send(address, path, body, **headers)[0]

    parts = urlsplit(address)
    reply, action = json.dumps({"replies": [{"row": 0, "name": "a"}]}), f"/api/answer?{parts.query}"
    assert status(f"/?{parts.query}") == 200
    assert status("/") == status("/?token=wr%C3%B6ng") == status("/page.js") == 403
    assert status(f"/docs?{parts.query}") == status(f"/api/none?{parts.query}", "{}") == 404
    assert status("/api/answer", reply) == status("/api/progress", "{}") == 403
    assert status(action, reply, Origin="http://shop.example") == 403
    assert status(action, reply, Host=f"shop.example:{parts.port}") == 403
    assert status(action, reply, **{"Content-Length": str(MAX_BODY_BYTES + 1)}) == 413
    assert status(action, "{") == 400
    assert status(action, reply.replace("0", "9999")) == 409
    assert json.loads(send(address, f"/api/changes?{parts.query}", "{}")[1])["answers"] == 0
    assert status(action, reply) == 200
    with pytest.raises(InputError, match=r"in use\. Try --port\.$"):
        serve_review(str(teachable_run), parts.port, print)


@pytest.mark.slow
def test_the_command_listens_on_loopback_and_ends_quietly_on_ctrl_c(teachable_run):
    command = [sys.executable, "-m", "star_dist", "review", str(teachable_run)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            address = process.stdout.readline().split()[-1]
            assert urlsplit(address).hostname == "127.0.0.1"
            assert send(address, f"/?{urlsplit(address).query}")[0] == 200
        finally:
            process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert (process.returncode, errors) == (0, "")
