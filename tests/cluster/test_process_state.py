"""A program that calls star-dist keeps its processes, logging, environment and signals."""

import logging
import os
import signal
import subprocess
import sys
import warnings

import psutil
import pytest

from star_dist.cluster import process_state
from tests.servers import wait_until


def test_only_our_own_variables_are_restored(monkeypatch):
    monkeypatch.setenv("KEPT", "before")
    for name in ("ADDED", "TAKEN_OVER", "THEIRS"):
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)
    with process_state.variables(dict.fromkeys(("KEPT", "ADDED", "TAKEN_OVER"), "ours")):
        os.environ.update(TAKEN_OVER="theirs", THEIRS="theirs")
    found = [os.environ.get(name) for name in ("KEPT", "ADDED", "TAKEN_OVER", "THEIRS")]
    assert found == ["before", None, "theirs", "theirs"]


def test_muting_a_package_leaves_the_others_and_is_undone(caplog):
    filters = list(warnings.filters)
    with process_state.muting("noisy"):
        logging.getLogger("noisy.part").error("muted")
        logging.getLogger("program").warning("heard")
    logging.getLogger("noisy.part").error("heard again")
    assert caplog.messages == ["heard", "heard again"]
    assert warnings.filters == filters


def test_only_the_named_lines_are_kept_off_standard_error(capfd):
    with process_state.dropping_errors(b"noise"):
        os.write(2, b"some noise\nthe program's own\n")
    assert wait_until(lambda: capfd.readouterr().err, 10) == "the program's own\n"


@pytest.mark.ray
@pytest.mark.slow
def test_a_private_ray_ends_its_own_processes_and_no_others(monkeypatch, caplog):
    from ray._raylet import AuthenticationMode, get_authentication_mode

    from star_dist.cluster.session import session

    def handler(*_):
        pass

    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setenv("PROGRAMS_OWN", "before")
    before, known = dict(os.environ), set(psutil.Process().children(recursive=True))
    previous = signal.signal(signal.SIGTERM, handler)
    try:
        with session(verbose=False):
            rays = set(psutil.Process().children(recursive=True)) - known
            assert get_authentication_mode() == AuthenticationMode.TOKEN
            child = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
            os.environ["PROGRAMS_OWN"] = "changed"
            logging.getLogger("program").warning("heard")
            os.kill(os.getpid(), signal.SIGTERM)  # Ray's own handlers would end this process.
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert child.poll() is None
    child.communicate(b"\n")
    assert len(rays) > 2
    assert not [p for p in rays if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    assert "heard" in caplog.messages
    assert dict(os.environ) == {**before, "PROGRAMS_OWN": "changed"}
