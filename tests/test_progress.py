"""What a log shows of a long stage."""

import re
import threading
from types import SimpleNamespace

from star_dist import progress as module
from star_dist.progress import Progress
from tests.servers import wait_until


def test_a_log_gives_the_age_of_a_stage_that_reports_nothing_until_the_work_ends(
    monkeypatch, capsys
):
    monkeypatch.setattr(module, "SECONDS_BETWEEN_LINES", 0.01)
    before, printed = set(threading.enumerate()), []

    def has_broken_the_silence():
        printed.append(capsys.readouterr().err)
        return re.match(r"Thinking\.\.\.\nThinking: 0:00:\d\d so far\n", "".join(printed))

    with Progress() as progress:
        progress.stage("Thinking")
        wait_until(has_broken_the_silence)
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_a_log_gives_no_age_while_its_last_line_is_recent(monkeypatch, capsys):
    now, readings = 0, []
    clock = SimpleNamespace(monotonic=lambda: readings.append(now) or now)
    monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(module, "SECONDS_BETWEEN_LINES", 0.01)
    progress = Progress()
    progress.stage("Thinking")
    now = 600
    progress.notice("Half way")
    readings.clear()
    with progress:
        wait_until(lambda: len(readings) >= 3)
    assert capsys.readouterr().err == "Thinking...\nHalf way\n"
