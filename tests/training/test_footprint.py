import re

import pytest

from star_dist.cluster.placement import Cluster, Nodes, Placement, worker_memory
from star_dist.encoders.shape import EncoderShape
from star_dist.errors import InputError
from star_dist.training.footprint import GB, Footprint
from tests.helpers import configured

MINILM = EncoderShape(384, weights=22_700_000, word_weights=11_700_000, units=2304, max_tokens=128)


def footprint(rows, **changes):
    return Footprint(configured(categories__count=150, **changes), MINILM, rows, longest=400)


def test_the_number_of_workers_that_a_refusal_names_is_the_least_that_fits():
    exact = footprint(50_000_000, scale__exact_rows=None)
    with pytest.raises(InputError, match=r"--workers 2, .* has 30\.0 GB") as refusal:
        exact.require_host(2, False, 30 * GB, 30 * GB)
    needed = int(re.search(r"It needs (\d+) workers", str(refusal.value))[1])
    exact.require_host(needed, False, 30 * GB, 30 * GB)
    with pytest.raises(InputError):
        exact.require_host(needed - 1, False, 30 * GB, 30 * GB)


def test_rounds_let_one_worker_take_what_the_exact_loss_cannot():
    footprint(50_000_000).require_host(1, False, 8 * GB, 8 * GB)


def test_a_refusal_says_when_more_workers_would_not_help():
    with pytest.raises(InputError, match="No number of workers"):
        footprint(1000).require_host(1, False, 0.1 * GB, 0.1 * GB)


def test_a_gpu_is_checked_for_what_lies_on_it():
    wide = footprint(10_000, encoder__train="backbone", training__batch_size=4096)
    wide.require_host(1, True, 2 * GB, 2 * GB)
    with pytest.raises(InputError, match=r"GB of GPU memory .* It needs 2 workers"):
        wide.require_device(1, 24 * GB)


def test_workers_on_one_node_share_its_memory():
    head, node = Nodes(0, 0, 1, 500 * GB), Nodes(8, 0, 2, 21 * GB, 9 * GB)
    cluster, four = Cluster([head, node], None, free=node), Placement(4, 2, False)
    assert worker_memory(four, cluster) == (15 * GB, 30 * GB)


def test_a_gpu_without_bf16_needs_room_for_fp32():
    changes = {"encoder__train": "backbone", "training__batch_size": 1024}
    auto, fp32 = (
        footprint(10_000, **changes),
        footprint(10_000, **changes, training__precision="fp32"),
    )
    assert auto.device_bytes(1, has_bf16=False) == fp32.device_bytes(1)
    auto.require_device(1, 14 * GB)
    with pytest.raises(InputError, match="GB of GPU memory"):
        auto.require_device(1, 14 * GB, has_bf16=False)
