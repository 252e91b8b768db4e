import pytest

from star_dist.cluster.placement import Cluster, Nodes, Placement, place, place_many, shrink, widen
from star_dist.config import RuntimeSettings
from star_dist.errors import InputError, StarDistError

LAPTOP, HEAD, GPU_NODE = Nodes(8, 0), Nodes(4, 0), Nodes(32, 4)


@pytest.mark.parametrize(
    ("runtime", "running", "possible", "expected"),
    [
        ({}, [LAPTOP], [], Placement(1, 8, False)),
        ({"workers": 3}, [LAPTOP], [], Placement(3, 2, False)),
        ({"workers": 3}, [LAPTOP, HEAD], [], Placement(3, 4, False)),
        ({"workers": 16, "cpus_per_worker": 0.5}, [LAPTOP], [], Placement(16, 0.5, False)),
        ({}, [HEAD, GPU_NODE, GPU_NODE], [], Placement(8, 4, True)),
        ({"device": "cpu"}, [GPU_NODE], [], Placement(1, 16, False)),
        (
            {"workers": 12},
            [HEAD],
            [HEAD, GPU_NODE._replace(number=3)],
            Placement(12, 4, True, waits=True),
        ),
    ],
)
def test_workers_fit_what_the_cluster_has_or_can_add(runtime, running, possible, expected):
    assert place(RuntimeSettings(**runtime), Cluster(running, running, possible)) == expected


def test_workers_ask_only_for_what_other_jobs_leave():
    def placed(free):
        return place(RuntimeSettings(), Cluster([Nodes(free, 0)], [LAPTOP]))

    assert placed(7) == Placement(1, 7, False)
    assert placed(0) == Placement(1, 1, False, waits=True)


@pytest.mark.parametrize(
    ("runtime", "running", "possible", "message"),
    [
        ({"workers": 9}, [LAPTOP], [], "room for 8 at most. Lower --workers"),
        ({"workers": 2, "cpus_per_worker": 6}, [LAPTOP, HEAD], [], "6 CPU, so there is room for 1"),
        (
            {"workers": 9},
            [HEAD],
            [HEAD, GPU_NODE._replace(number=2)],
            "a GPU.*room for 8.*device=cpu",
        ),
        ({"device": "cuda"}, [LAPTOP], [], "no GPU"),
    ],
)
def test_what_can_never_be_placed_is_refused(runtime, running, possible, message):
    with pytest.raises(InputError, match=message):
        place(RuntimeSettings(**runtime), Cluster(running, running, possible))


@pytest.mark.parametrize(
    ("runtime", "running", "possible", "most", "expected"),
    [
        ({}, [Nodes(2, 0)], [], 100, (Placement(1, 1, False), 2)),
        ({"workers": 2}, [Nodes(2, 0)], [], 100, (Placement(2, 1, False), 1)),
        ({}, [LAPTOP], [], 2, (Placement(1, 4, False), 2)),
        ({}, [LAPTOP._replace(memory=8e9)], [], 100, (Placement(1, 4, False), 2)),
        (
            {"workers": 2},
            [HEAD],
            [HEAD, GPU_NODE._replace(number=3)],
            100,
            (Placement(2, 4, True, waits=True), 6),
        ),
    ],
)
def test_trials_fill_the_cluster_and_the_nodes_to_come(runtime, running, possible, most, expected):
    cluster = Cluster(running, running, possible, running[0].memory)
    assert place_many(RuntimeSettings(**runtime), cluster, most) == expected


def test_a_search_counts_on_the_gpus_that_other_jobs_will_let_go_of():
    busy = Cluster(free=[HEAD, Nodes(2, 1)], running=[HEAD, GPU_NODE])
    assert place_many(RuntimeSettings(), busy, 100) == (Placement(1, 1, True), 4)


def test_the_refit_takes_the_gpus_that_the_trials_leave():
    trial, runtime, nodes = Placement(1, 4, True), RuntimeSettings(workers=1), [GPU_NODE] * 2
    assert widen(trial, runtime, Cluster(nodes, nodes)) == Placement(8, 4, True)
    assert widen(trial, runtime, Cluster([HEAD], [HEAD], nodes)) == trial


def test_after_a_loss_the_workers_fit_what_is_left():
    wanted = Placement(8, 4, True)
    assert shrink(wanted, Cluster([HEAD, GPU_NODE], [HEAD, GPU_NODE])) == Placement(4, 4, True)
    assert shrink(wanted, Cluster([HEAD], [HEAD], [GPU_NODE])) == Placement(1, 4, True, waits=True)
    with pytest.raises(StarDistError, match="Add a node"):
        shrink(wanted, Cluster([HEAD], [HEAD]))
