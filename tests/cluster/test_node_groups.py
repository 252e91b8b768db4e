"""What the shipped cluster files tell a job on their head, before any worker node is up."""

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config

from star_dist.cluster.limits import CONFIG_FILE, GROUPS_VARIABLE, Nodes, worker_groups
from star_dist.cluster.placement import Cluster, place, place_copies, shrink
from star_dist.errors import InputError
from star_dist.sections import RuntimeSettings
from tests.servers import ROOT


@pytest.fixture(autouse=True)
def _bare_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv(GROUPS_VARIABLE, raising=False)


@pytest.fixture(params=["cluster.yaml", "jobs/rayjob.yaml"])
def cluster(request, tmp_path, monkeypatch):
    config = yaml.safe_load((ROOT / request.param).read_text())
    if request.param == "cluster.yaml":
        (tmp_path / CONFIG_FILE).write_text(yaml.safe_dump(prepare_config(config)))
    else:
        pod = config["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
        for variable in pod["containers"][0]["env"]:
            monkeypatch.setenv(variable["name"], variable["value"])
    head = Nodes(8, 0)
    return Cluster([head], [head, *worker_groups()], free=head)


def test_a_fit_asks_for_gpus_and_leaves_the_head_alone(cluster):
    assert place(RuntimeSettings(), cluster) == (1, 4, True, "the cluster can add a GPU")
    wide = place(RuntimeSettings(workers=16), cluster)
    assert (wide.workers, wide.gpu, shrink(wide, cluster)[:3]) == (16, True, (1, 4, True))
    assert not place(RuntimeSettings(device="cpu"), cluster).gpu
    with pytest.raises(InputError, match="a GPU, so there is room for 16 at most"):
        place(RuntimeSettings(workers=17), cluster)


def test_a_search_counts_on_every_node_that_may_come(cluster):
    assert place_copies(RuntimeSettings(), cluster, 100, is_asked_for=False)[1] == 16
    assert place_copies(RuntimeSettings(workers=4), cluster, 100, is_asked_for=False)[1] == 4


def test_a_head_may_state_nothing_or_that_it_cannot_grow(tmp_path, monkeypatch):
    assert worker_groups() is None
    (tmp_path / CONFIG_FILE).write_text("{}\n")
    assert worker_groups() is None
    monkeypatch.setenv(GROUPS_VARIABLE, "[]")
    assert worker_groups() == []
    monkeypatch.setenv(GROUPS_VARIABLE, '[{"GPU": 1}]')
    with pytest.raises(InputError, match="max_nodes"):
        worker_groups()
