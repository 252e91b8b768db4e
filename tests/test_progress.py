"""What a log shows of a long stage."""

import re
import threading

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
