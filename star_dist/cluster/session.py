"""Connecting to the user's Ray cluster, or starting and stopping a private one."""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil
import ray
import ray.data
import ray.train
import torch
from huggingface_hub.constants import HF_HOME
from ray._private import ray_constants
from ray._private.utils import read_ray_address
from ray._raylet import AuthenticationTokenLoader

from star_dist.cluster.failures import plain_error, root_cause
from star_dist.errors import InputError, StarDistError

# A Ray head asks cloud metadata addresses where it runs, even with usage statistics off, unless
# this file is in its home folder.
MARKER_FILE = "ray_bootstrap_config.yaml"
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
SECONDS_TO_CONNECT = 5
SECONDS_TO_EXIT = 3


@contextmanager
def session(verbose: bool, private: bool = False) -> Iterator[None]:
    """Ray, ready to use. A connection that the caller already has is used and left open."""
    with ExitStack() as stack:
        if not verbose:
            stack.enter_context(_quiet())
        if not ray.is_initialized():
            address = None if private else _cluster_address()
            stack.enter_context(_attached(address, verbose) if address else _embedded(verbose))
        try:
            yield
        except (ray.exceptions.RayError, ray.train.TrainingFailedError) as error:
            if verbose and not isinstance(root_cause(error), StarDistError):
                raise
            raise plain_error(error) from None


def _cluster_address() -> str | None:
    """RAY_ADDRESS, or else a cluster that `ray start` left running on this machine."""
    chosen = os.environ.get("RAY_ADDRESS")
    if chosen == "local":
        return None
    if chosen and "://" in chosen:
        raise InputError(
            f"RAY_ADDRESS is {chosen}, but training needs the cluster's own host:port. Run the "
            "command on one of its nodes, or unset RAY_ADDRESS to train on this machine."
        )
    address = read_ray_address() if chosen in (None, "", "auto") else chosen
    if address and _answers(address):
        return address
    if chosen:
        raise InputError(
            f"No Ray cluster answers at RAY_ADDRESS={chosen}. Start it, or unset RAY_ADDRESS to "
            "train on this machine."
        )
    return None


def _answers(address: str) -> bool:
    """Ray itself would retry a dead address for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 0), SECONDS_TO_CONNECT).close()
    except (OSError, ValueError):
        return False
    return True


def _init(verbose: bool, **options: object) -> None:
    if verbose:
        ray.init(**options)
        return
    # Ray's C++ core writes to the descriptor directly. Told to stop, it announces that it was told.
    stderr = os.dup(2)
    try:
        with (
            Path(os.devnull).open("wb") as void,
            patch.dict(os.environ, RAY_BACKEND_LOG_LEVEL="fatal"),
        ):
            os.dup2(void.fileno(), 2)
            ray.init(log_to_driver=False, **options)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


@contextmanager
def _attached(address: str, verbose: bool) -> Iterator[None]:
    try:
        _init(verbose, address=address)
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded(verbose: bool) -> Iterator[None]:
    home = Path.home()
    known = set(psutil.Process().children())
    with (
        tempfile.TemporaryDirectory(prefix="star-dist-") as private,
        _private_token(),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # Read when Ray was imported.
    ):
        (Path(private) / MARKER_FILE).write_text("{}\n")
        try:
            with patch.dict(os.environ, _embedded_environment(private)):
                _init(
                    verbose,
                    address="local",
                    include_dashboard=False,
                    # Ray counts GPUs that a CPU build of torch cannot use.
                    num_gpus=None if torch.cuda.is_available() else 0,
                    runtime_env={"env_vars": {"HOME": str(home)}},
                )
            yield
        finally:
            _stop([child for child in psutil.Process().children() if child not in known])


def _embedded_environment(private_home: str) -> dict[str, str]:
    """For Ray's own processes: a private home, and pointers to what they need in the real one."""
    return {
        "HOME": private_home,
        "HF_HOME": HF_HOME,
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's name for "listen on loopback".
        # Or each stage of a command would start its processes, and import everything, again.
        "RAY_idle_worker_killing_time_threshold_ms": "60000",
        # Serve's hops between threads cost each request more than its text does in a batch.
        "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
        "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
        "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
        "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
    }


@contextmanager
def _private_token() -> Iterator[None]:
    """Ray would keep its token in the private home, where the workers do not look."""
    loader = AuthenticationTokenLoader.instance()
    with patch.dict(os.environ, RAY_AUTH_TOKEN=secrets.token_hex(32)):
        loader.reset_cache()
        try:
            yield
        finally:
            loader.reset_cache()


def _stop(started: list[psutil.Process]) -> None:
    """Shut Ray down, and see its workers gone too. A second Ctrl-C must not cut this short."""
    with _ignoring_interrupts():
        processes = list(started)
        for process in started:
            with suppress(psutil.NoSuchProcess):
                processes += process.children(recursive=True)
        ray.shutdown()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=SECONDS_TO_EXIT)


@contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
        yield
        return
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def _quiet() -> Iterator[None]:
    context = ray.data.DataContext.get_current()
    with (
        patch.object(context, "enable_progress_bars", False),
        patch.object(context, "print_on_execution_start", False),
        patch.object(ray._private.worker, "_worker_logs_enabled", False),  # The raylet's warnings
        warnings.catch_warnings(action="ignore"),
    ):
        logging.disable(logging.CRITICAL)
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)
