"""What the embedded Ray would be started with. Ray is not started here."""

import os
import socket
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import ray
from ray._common.usage import usage_lib
from ray._private import ray_constants, services, worker
from ray._private.utils import write_ray_address

from star_dist.cluster.session import session
from star_dist.errors import InputError, StarDistError


@pytest.fixture
def init(monkeypatch, tmp_path):
    """A stand-in for ray.init, on a machine where nothing has been set up for Ray."""
    monkeypatch.setattr(ray, "init", MagicMock())
    monkeypatch.setattr(usage_lib, "requests", MagicMock())
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in list(os.environ):
        if name.startswith("RAY_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    return ray.init


def look_up_the_cloud():
    """What a starting head does, in `UsageStatsHead.run`."""
    usage_lib.get_cluster_config_to_report(str(Path("~/ray_bootstrap_config.yaml").expanduser()))


def test_the_embedded_head_makes_no_request_and_listens_on_loopback(init, tmp_path):
    seen = {}

    def start(**options):
        look_up_the_cloud()
        seen.update(os.environ, address=services.get_node_ip_address(), options=options)

    init.side_effect = start
    before = dict(os.environ)
    with session(verbose=False):
        assert os.environ["HOME"] == str(tmp_path)
        assert Path(seen["HOME"], "ray_bootstrap_config.yaml").is_file()

    assert usage_lib.requests.mock_calls == []
    assert seen["address"] == "127.0.0.1"
    assert seen["RAY_USAGE_STATS_ENABLED"] == seen["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert not any(seen[name].startswith(seen["HOME"]) for name in ("HF_HOME", "PYTHONUSERBASE"))
    token = Path(seen["RAY_AUTH_TOKEN_PATH"])
    assert token == tmp_path / ".ray/auth_token"
    assert (len(token.read_text()), token.stat().st_mode & 0o777) == (64, 0o600)
    assert seen["options"]["runtime_env"]["env_vars"]["HOME"] == str(tmp_path)
    assert dict(os.environ) == before
    assert not Path(seen["HOME"]).exists()
    assert list(tmp_path.iterdir()) == [token.parent]

    look_up_the_cloud()  # The mock does see the requests of a head that has no marker file.
    assert usage_lib.requests.get.called


@pytest.mark.parametrize("verbose", [False, True])
def test_the_raylets_messages_show_only_if_verbose(init, capsys, verbose):
    with session(verbose):
        message = {"lines": ["A worker died."], "pid": "raylet", "is_err": False}
        worker.print_worker_logs(message, sys.stdout)
    assert ("A worker died." in capsys.readouterr().out) == verbose


def test_a_running_cluster_is_used_and_a_stale_address_is_not(init, monkeypatch, tmp_path):
    (tmp_path / "ray").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        write_ray_address(address)  # This is what `ray start` calls.
        with session(verbose=False):
            assert init.call_args.kwargs["address"] == address
    with session(verbose=False):
        assert init.call_args.kwargs["address"] == "local"
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(InputError, match="No Ray cluster answers"), session(verbose=False):
        pass


def test_a_worker_failure_becomes_a_short_message(init):
    failure = ray.train.WorkerGroupError("long traceback", {0: MemoryError("no room\nmore")})
    with pytest.raises(StarDistError, match="MemoryError: no room\nRepeat"), session(verbose=False):
        raise failure
