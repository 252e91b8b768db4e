"""Connecting to the user's Ray cluster, or starting and stopping a private one."""

import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import ray
import ray.data
import ray.train
import ray.tune
from huggingface_hub.constants import HF_HOME

from star_dist import devices
from star_dist.cluster import internals, process_state
from star_dist.cluster.address import cluster_address
from star_dist.cluster.failures import plain_error, root_cause
from star_dist.cluster.limits import CONFIG_FILE
from star_dist.errors import StarDistError

SECONDS_TO_EXIT = 3
LOGGERS = ("ray", "ray.data", "ray.train", "ray.tune", "optuna", "star_dist.cluster")


@contextmanager
def session(verbose: bool) -> Iterator[None]:
    """Have Ray ready to use. A connection that the caller already has is used and left open."""
    with ExitStack() as stack:
        if not verbose:
            stack.enter_context(_quiet())
        if not ray.is_initialized():
            if "RAY_AUTH_MODE" not in os.environ:  # Before 2.61, `ray.init` sets it for good.
                stack.callback(os.environ.pop, "RAY_AUTH_MODE", None)
            address = cluster_address()
            stack.enter_context(_attached(address, verbose) if address else _embedded(verbose))
        try:
            yield
        except (ray.exceptions.RayError, ray.train.TrainingFailedError) as error:
            if verbose and not isinstance(root_cause(error), StarDistError):
                raise
            raise plain_error(error) from None


def _init(verbose: bool, **options: object) -> None:
    with process_state.restoring_signals(), ExitStack() as stack:
        # Ray sets this for good, which would send the program's `breakpoint()` through Ray.
        hook = {"PYTHONBREAKPOINT": "ray.util.rpdb._driver_set_trace"}
        stack.enter_context(process_state.variables(hook))
        if not verbose:  # Told to log less, Ray's C++ core announces that it was told.
            stack.enter_context(process_state.variables({"RAY_BACKEND_LOG_LEVEL": "fatal"}))
            stack.enter_context(process_state.dropping_errors(b"RAY_BACKEND_LOG_LEVEL"))
        ray.init(log_to_driver=verbose, configure_logging=verbose, **options)


@contextmanager
def _attached(address: str, verbose: bool) -> Iterator[None]:
    try:
        _init(verbose, address=address)
        yield
    finally:
        with process_state.restoring_signals(ignored=True):
            ray.shutdown()


@contextmanager
def _embedded(verbose: bool) -> Iterator[None]:
    home = Path.home()
    with (
        tempfile.TemporaryDirectory(prefix="star-dist-") as private,
        process_state.variables(_authentication(home, Path(private))),
        internals.on_loopback(),
    ):
        # A Ray head asks cloud metadata addresses where it runs, even with usage statistics off,
        # unless this file is in its home folder.
        (Path(private) / CONFIG_FILE).write_text("{}\n")
        try:
            with process_state.variables(_embedded_environment(private)):
                _init(
                    verbose,
                    address="local",
                    include_dashboard=False,
                    # Ray counts GPUs that a CPU build of torch cannot use.
                    num_gpus=None if devices.gpu_count() else 0,
                    runtime_env={"env_vars": {"HOME": str(home)}},
                )
            yield
        finally:
            _stop(private)


def _embedded_environment(private_home: str) -> dict[str, str]:
    """Return what Ray's own processes need: a private home, and pointers into the real one."""
    return {
        "HOME": private_home,
        "HF_HOME": HF_HOME,
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # This is Ray's name for "listen on loopback".
        # Or each stage of a command would start its processes, and import everything, again.
        "RAY_idle_worker_killing_time_threshold_ms": "60000",
    }


def _authentication(home: Path, private: Path) -> dict[str, str]:
    """Return the variables that give every process the user's token, making one as Ray would.

    Ray reads its token once in a process. So it must be the one that any later `ray.init` of the
    calling program would find.
    """
    if os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}:
        return {}
    file = home / ".ray" / "auth_token"
    if not file.is_file() and not os.access(home, os.W_OK):
        file = private / file.name
    file.parent.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        file.touch(0o600, exist_ok=False)
        file.write_text(secrets.token_hex(32))
    return {"RAY_AUTH_TOKEN_PATH": str(file)}


def _stop(private_home: str) -> None:
    """Shut Ray down, and see its workers gone too. A second Ctrl-C must not cut this short."""
    with process_state.restoring_signals(ignored=True):
        processes, package = [], str(Path(ray.__file__).parent)
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                is_rays = any(word.startswith(package) for word in child.cmdline()[:3])
                if is_rays and child.environ().get("HOME") == private_home:
                    processes += [child, *child.children(recursive=True)]
        ray.shutdown()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=SECONDS_TO_EXIT)


@contextmanager
def _quiet() -> Iterator[None]:
    context = ray.data.DataContext.get_current()
    with (
        patch.object(context, "enable_progress_bars", False),
        patch.object(context, "print_on_execution_start", False),
        internals.without_raylet_messages(),
        process_state.muting(*LOGGERS),
    ):
        yield
