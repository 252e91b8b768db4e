import threading
import time

import pytest

from star_dist.endpoints import Endpoint, Flags, OutageError, is_on_this_machine, side_by_side
from tests.endpoints import endpoint
from tests.servers import wait_until

FLAGS = Flags("URL", "MODEL")


def ask(own):
    return lambda _: own.request(lambda to: to.chat.completions.create(model="m", messages=[]))


def test_eight_requests_are_under_way_at_once():
    barrier, kept = threading.Barrier(8, timeout=30), []
    side_by_side(lambda n: barrier.wait() * 0 - n, range(24), kept.extend)
    assert sorted(kept) == [(n, -n) for n in range(24)]


def test_after_a_failure_nothing_is_sent_and_the_replies_on_their_way_are_kept():
    def send(number):
        if number == 3:
            raise OutageError("down")
        time.sleep(0.3)

    kept = []
    with pytest.raises(OutageError):
        side_by_side(send, range(100), kept.extend)
    assert sorted(number for number, _ in kept) == [0, 1, 2, 4, 5, 6, 7]


def test_a_rate_limit_pauses_every_thread():
    arrivals, barrier = [], threading.Barrier(2, timeout=30)

    def answer(number, _):
        arrivals.append(time.monotonic())
        if number <= 2:
            barrier.wait()
            wait_until(lambda: number == 1 or own._paused_until)
        return 429 if number == 1 else "fine"

    with endpoint(answer, retry_after_ms=600) as (url, _):
        own = Endpoint(url, "m", FLAGS)
        side_by_side(ask(own), range(3), list, at_once=2)
    assert len(arrivals) == 4 and min(arrivals[2:]) - arrivals[1] >= 0.6


@pytest.mark.parametrize(
    ("status", "pause", "tries"), [(503, 1, 5), (429, 1, 8), (429, 10**7, 1), (402, 1, 1)]
)
def test_failures_that_last_end_in_an_error(status, pause, tries):
    with (
        endpoint(lambda *_: status, pause) as (url, requests),
        pytest.raises(OutageError, match=f"status {status}"),
    ):
        ask(Endpoint(url, "m", FLAGS))(0)
    assert len(requests) == tries


def test_only_loopback_is_on_this_machine():
    assert all(map(is_on_this_machine, ["http://localhost:1/v1", "http://[::1]/v1"]))
    assert not any(map(is_on_this_machine, ["http://localhost.example", "http://[::1]@a.example"]))
