import threading

import pytest

from star_dist.cluster import demand
from star_dist.errors import StarDistError
from star_dist.training.placement import Placement


@pytest.fixture
def nodes(monkeypatch):
    listed = {"head": {"CPU": 0}, "first": {"CPU": 1}, "second": {"CPU": 1}}
    monkeypatch.setattr(demand, "listed_nodes", lambda: dict(listed))
    monkeypatch.setattr(demand, "SECONDS_UNTIL_NOTICE", 0.01)
    return listed


def test_a_watch_tells_of_a_lost_node_and_goes_on(nodes):
    told = threading.Event()
    watch = demand.NodeWatch(Placement(1, 1, False), 1e-9, lambda e: e.value and told.set())
    del nodes["first"]
    assert watch.during(lambda: told.wait(60))


def test_a_watch_gives_up_once_no_node_has_had_room_for_too_long(nodes):
    watch, never = demand.NodeWatch(Placement(1, 1, False), 1e-4, print), threading.Event()
    del nodes["first"], nodes["second"]
    with pytest.raises(StarDistError, match=r"Gave up after .* have room for 0"):
        watch.during(lambda: never.wait(60))
    never.set()
