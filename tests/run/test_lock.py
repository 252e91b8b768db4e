import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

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


def claims(folder):
    """Leave out the hidden file of a heartbeat that is being written."""
    return [file for file in folder.files() if not file.is_partial]


def test_a_live_holder_is_named_and_a_killed_one_blocks_nothing(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, folder.path], **pipes) as holder:
        assert holder.stdout.readline() == b"held\n"
        with (
            pytest.raises(InputError, match=f"in use by another command: process {holder.pid}"),
            lock.locked(folder, Progress()),
        ):
            pass
        assert len(claims(folder)) == 1
        holder.kill()
    with lock.locked(folder, Progress()) as claim:
        assert claims(folder) == [claim]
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
        assert claims(folder) == [claim]


def test_a_claim_that_was_read_in_part_is_not_deleted_while_it_changes(folder):
    torn = folder / f"{lock.PREFIX}torn"
    torn.write_bytes(b'{"beat": 9')
    progress = Progress()
    progress.notice = lambda _: torn.write_bytes(b'{"beat": 10')
    with pytest.raises(InputError, match="in use"), lock.locked(folder, progress):
        pass
    assert folder.files() == [torn]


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


def hold_and_lose(folder, report):
    progress = Progress()
    with lock.locked(folder, progress) as claim:
        for _ in range(3000):
            claim.delete()
            time.sleep(0.01)
            report(progress)
        pytest.fail("The holder went on.")


@pytest.mark.parametrize(
    "report",
    [Progress.tick, lambda p: p.advance(1, 2), lambda p: p.notice("x"), lambda p: p.stage("x")],
)
def test_a_thread_that_loses_its_lock_stops_and_the_main_thread_goes_on(folder, report):
    with ThreadPoolExecutor() as pool, pytest.raises(StarDistError, match=r"lock on .* is gone"):
        pool.submit(hold_and_lose, folder, report).result()


@pytest.mark.parametrize("on_ctrl_c", [signal.default_int_handler, signal.SIG_IGN])
def test_the_lock_changes_no_signal_handler_and_its_check_ends_with_it(folder, on_ctrl_c):
    signal.signal(signal.SIGINT, on_ctrl_c)
    seen, progress = set(), Progress()

    def report(own):
        seen.add(signal.getsignal(signal.SIGINT))
        own.tick()

    with pytest.raises(StarDistError, match="is gone"), lock.locked(folder, progress) as claim:
        for _ in range(3000):
            claim.delete()
            time.sleep(0.01)
            report(progress)
    progress.tick()
    assert seen == {on_ctrl_c}
