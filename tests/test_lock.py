import signal
import subprocess
import sys
import threading
import time

import pytest

from star_dist.errors import InputError, StarDistError
from star_dist.progress import Progress
from star_dist.run import lock
from star_dist.storage import Location

HOLDER = """
import sys
from star_dist.run.lock import Location, Progress, locked
with locked(Location.parse(sys.argv[1]), Progress()):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "SECONDS_BETWEEN_BEATS", 0.02)
    monkeypatch.setattr(lock, "SECONDS_BETWEEN_LOOKS", 0.02)
    return Location.parse(tmp_path / "run")


def test_a_live_holder_is_named_and_a_killed_one_blocks_nothing(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, folder.path], **pipes) as holder:
        assert holder.stdout.readline() == b"held\n"
        with (
            pytest.raises(InputError, match=f"in use by another command: process {holder.pid}"),
            lock.locked(folder, Progress()),
        ):
            pass
        assert len(folder.files()) == 1
        holder.kill()
    with lock.locked(folder, Progress()) as claim:
        assert folder.files() == [claim]
    assert not folder.files()


def test_another_machine_holds_the_folder_only_while_its_heart_beats(folder, monkeypatch):
    remote = lock._Heartbeat(folder / f"{lock.PREFIX}remote")
    remote.claim.host = "node-7"
    remote.start()
    remote.hold()
    with pytest.raises(InputError, match="on node-7"), lock.locked(folder, Progress()):
        pass
    remote.stop()
    monkeypatch.setattr(lock, "SECONDS_UNTIL_STALE", 0.1)
    with lock.locked(folder, Progress()) as claim:
        assert folder.files() == [claim]


def test_of_commands_that_start_together_exactly_one_goes_on(folder):
    folder.mkdir()
    start, tried, outcomes = threading.Barrier(5), threading.Barrier(5), []

    def command():
        start.wait()
        try:
            with lock.locked(folder, Progress()):
                outcomes.append("held")
                tried.wait(30)
        except InputError:
            outcomes.append("refused")
            tried.wait(30)

    threads = [threading.Thread(target=command) for _ in range(5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == ["held", *["refused"] * 4]


@pytest.mark.parametrize("on_ctrl_c", [signal.default_int_handler, signal.SIG_IGN])
def test_a_command_that_loses_its_lock_stops(folder, on_ctrl_c):
    signal.signal(signal.SIGINT, on_ctrl_c)

    def command():
        with lock.locked(folder, Progress()) as claim:
            for _ in range(3000):
                claim.delete()
                time.sleep(0.01)

    with pytest.raises(StarDistError, match=r"the lock on .* is gone"):
        command()
    assert signal.getsignal(signal.SIGINT) is on_ctrl_c
