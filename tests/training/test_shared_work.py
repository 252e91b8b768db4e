"""The work between steps, which two and three real processes share: the score and the index."""

import numpy as np
import pytest
import torch

from star_dist import collectives
from star_dist.discovery import ward
from star_dist.encoders.adapter import Adapter
from star_dist.queue.approximate import list_centroids
from star_dist.training import step_checkpoints
from star_dist.training.scoring import Scorer
from star_dist.training.step_checkpoints import StepCheckpoints
from tests.helpers import blobs, configured, shard_of
from tests.training.ranks import on_ranks

VECTORS, LABELS, _ = blobs(300, categories=12, noise=0.3)
CLUSTERINGS = [{}, {"categories__start": "random"}, {"categories__clustering": "flat"}]


def score(changes, rank=0, world_size=1):
    shard = shard_of(VECTORS, LABELS, rank=rank, world_size=world_size)
    scorer = Scorer(configured(categories__count=12, **changes), Adapter(16, 4), shard, None)
    sample = scorer.sample(torch.tensor(shard.inputs))
    scorer.start(sample)
    return scorer.scores(sample)["score"]


def rank_main(rank, world_size):
    trees, grow = [], ward._tree
    ward._tree = lambda *arguments: trees.append(None) or grow(*arguments)
    scores = [score(changes, rank, world_size) for changes in CLUSTERINGS]
    # The ranks' first rows are the first twelve of one rank, so k-means starts at the same ones.
    centroids = list_centroids(VECTORS[rank::world_size], 12)
    joined = [own.numpy() for own in collectives.concatenated_over_ranks(*matrices(rank))]
    return {"scores": scores, "trees": len(trees), "centroids": centroids, "joined": joined}


def matrices(rank):
    return torch.full((2, 3), rank + 0.1), torch.arange(8).view(2, 4) - rank * 2**40


@pytest.fixture(scope="module", params=[2, 3])
def ranks(request):
    return on_ranks(request.param, rank_main)


def test_the_score_is_that_of_one_process(ranks):
    expected = [score(changes) for changes in CLUSTERINGS]
    for rank in ranks:
        assert rank["scores"] == pytest.approx(expected)


def test_matrices_of_unlike_types_arrive_whole_and_in_the_order_of_the_ranks(ranks):
    expected = [torch.cat(own) for own in zip(*map(matrices, range(len(ranks))), strict=True)]
    for rank in ranks:
        torch.testing.assert_close(list(map(torch.tensor, rank["joined"])), expected)


def test_each_rank_grows_its_share_of_the_trees(ranks):
    assert {rank["trees"] for rank in ranks} == {6 // len(ranks)}


def test_the_centroids_of_the_index_are_those_of_one_process(ranks):
    expected = np.sort(list_centroids(VECTORS, 12), axis=0)
    for rank in ranks:
        np.testing.assert_allclose(np.sort(rank["centroids"], axis=0), expected, atol=1e-6)


def test_the_ranks_seldom_share_the_clock_and_a_checkpoint_is_still_on_time(monkeypatch):
    step, looks = 0, []
    monkeypatch.setattr(step_checkpoints.time, "monotonic", lambda: step / 8)
    monkeypatch.setattr(collectives, "broadcast", lambda value: looks.append(step) or value)
    checkpoints = StepCheckpoints(None, minutes=1)
    step += 1
    while not checkpoints.is_due():
        step += 1
    assert step == 480
    assert len(looks) < 20
