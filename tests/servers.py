"""Ray nodes and an S3 server on loopback, for the tests and benchmarks/failures.py."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from huggingface_hub.constants import HF_HOME

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[1]
# `ray`, whose one switch for joining a head would also move the node off loopback.
RAY_ON_LOOPBACK = """
from ray.scripts import scripts
scripts.ray_constants.ENABLE_RAY_CLUSTER = True
scripts.services.get_node_ip_address = lambda address=None: "127.0.0.1"
scripts.main()
"""
# Files with this mark take turns. Each starts many processes at once, and Ray gives a new node
# only 30 seconds.
WHOLE_CLUSTER = pytest.mark.xdist_group("clusters")
HEAD_ID = "f" * 51 + "00000"
IDLE_SECONDS = 10
AUTOSCALER_VARIABLES = {
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
    "RAY_FAKE_CLUSTER": "1",
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
    "RAY_enable_autoscaler_v2": "1",
    "RAY_health_check_failure_threshold": "3",  # A killed node is then missed within seconds.
    "RAY_health_check_period_ms": "1000",
}
# Each of pytest's processes has a range, below the ports that the system hands out by itself.
_FIRST_PORT = 20_000 + 200 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_OWN_PORTS = iter(range(_FIRST_PORT, _FIRST_PORT + 200))


def free_port():
    """Return a port that no other process of the tests can take before its server has started."""
    for port in _OWN_PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("This process has used all its ports.")


def wait_until(condition, seconds=300, every=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{condition} never held"
        time.sleep(every)
    return result


def ray_actors(ancestor, name):
    """Return the processes below `ancestor` that run an actor of that class."""
    found = []
    for process in ancestor.children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * " ".join(process.cmdline()).startswith(f"ray::{name}")
    return found


def kill_tree(*pids):
    """Kill all before waiting for any, since a process that nobody reaps is waited for in vain."""
    parents = map(psutil.Process, pids)
    processes = [own for parent in parents for own in (parent, *parent.children(recursive=True))]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)
    psutil.wait_procs(processes, timeout=10)


@contextmanager
def serving(command, port, environment):
    def listens():
        assert server.poll() is None, log.seek(0) or log.read().decode()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            wait_until(listens)
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                kill_tree(server.pid)


@contextmanager
def s3_server():
    """The variables that point pyarrow at moto's server."""
    port = free_port()
    with serving([BIN / "moto_server", "-H", "127.0.0.1", "-p", str(port)], port, os.environ):
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@contextmanager
def ray_head(variables, cpus, node_types=None):
    """Give the environment that commands need to reach the head, which asks for a token.

    With `node_types`, Ray's autoscaler runs too, and starts such nodes as local processes.
    """
    port, gcs = free_port(), free_port()
    with tempfile.TemporaryDirectory() as home:
        # Without this file, a head asks which cloud it is in.
        config = Path(home, "ray_bootstrap_config.yaml")
        config.write_text(json.dumps(_autoscaling(node_types, cpus, gcs) if node_types else {}))
        environment = {
            **os.environ,
            **variables,
            "AUTOSCALER_METRIC_PORT": str(free_port()),
            "DASHBOARD_METRIC_PORT": str(free_port()),
            "HF_HOME": HF_HOME,
            "HOME": home,
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",
            "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "300",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_idle_worker_killing_time_threshold_ms": "60000",  # Saves starting them again.
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }
        flags = ["--head", f"--port={gcs}", f"--dashboard-port={port}", f"--temp-dir={home}/r"]
        flags += [f"--ray-client-server-port={free_port()}"]
        own = dict(environment)
        if node_types:
            flags += [f"--autoscaling-config={config}", "--include-dashboard=false"]
            own |= AUTOSCALER_VARIABLES
        with _node([BIN / "ray"], own, cpus, flags) as head:
            yield {
                **environment,
                "HEAD_PID": str(head.pid),
                "RAY_ADDRESS": f"127.0.0.1:{gcs}",
                "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{port}",
            }


def _autoscaling(node_types, cpus, gcs):
    provider = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    commands = "initialization setup head_setup worker_setup head_start_ray worker_start_ray"
    head = {"ray.head.default": {"resources": {"CPU": cpus}, "max_workers": 0}}
    return {
        "cluster_name": "test",
        "provider": {
            "type": "external",
            "module": provider,
            "gcs_address": f"127.0.0.1:{gcs}",
            "head_node_id": HEAD_ID,
            **dict.fromkeys(("launch_multiple", "use_node_id_as_ip"), True),
            **dict.fromkeys(("disable_node_updaters", "disable_launch_config_check"), True),
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            name: {"node_config": {}, **kind} for name, kind in (head | node_types).items()
        },
        "max_workers": sum(kind["max_workers"] for kind in node_types.values()),
        "idle_timeout_minutes": IDLE_SECONDS / 60,
        "upscaling_speed": 10,
        **{name: {} for name in ("auth", "docker", "file_mounts")},
        **{name: [] for name in ("cluster_synced_files", "rsync_exclude", "rsync_filter")},
        **{f"{name}_commands": [] for name in commands.split()},
        "file_mounts_sync_continuously": False,
    }


def ray_node(environment, cpus):
    """A further node of the head that `environment` points to."""
    flags = [f"--address={environment['RAY_ADDRESS']}"]
    return _node([sys.executable, "-c", RAY_ON_LOOPBACK], environment, cpus, flags)


def _node(ray, environment, cpus, flags):
    agent = free_port()
    command = [*ray, "start", "--block", f"--num-cpus={cpus}", "--num-gpus=0", *flags]
    command += ["--object-store-memory=500000000"]
    command += ["--min-worker-port=0", "--max-worker-port=0"]  # Or two heads would share a range.
    return serving([*command, f"--dashboard-agent-listen-port={agent}"], agent, environment)


def submit(environment, script, *arguments):
    """Start `ray job submit` as docs/cluster.md does."""
    command = [BIN / "ray", "job", "submit", "--runtime-env", "jobs/runtime-env.yaml", "--"]
    return subprocess.Popen(
        [*command, "python", f"jobs/{script}.py", *map(str, arguments)],
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
