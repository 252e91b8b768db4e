"""DNA, PPNet, a plugin and pre-training: two real processes against one."""

import numpy as np
import pytest
import torch

from star_dist.encoders.adapter import Adapter
from star_dist.encoders.backbone import Backbone
from star_dist.queue.torch_search import TorchSearch
from star_dist.queue.variants import Rows
from star_dist.storage import Location
from star_dist.training.batches import Batch
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.loading import load_step
from star_dist.training.loop import Callbacks
from star_dist.training.star import StarTraining
from tests.helpers import (
    CPU,
    MARGIN_LOSS,
    blobs,
    configured,
    pretraining_on_texts,
    save_masked_model,
    shard_of,
)
from tests.training.ranks import on_ranks, whole_gradients

ROWS, SLOTS = 41, np.array([0, 3, 7, 30, 33])
METHODS = {
    "dna": {"neighbors__method": "dna"},
    "ppnet": {"neighbors__method": "ppnet"},
    "same coarse": {"neighbors__same_coarse": True},
    "plugin": {"loss__plugin": MARGIN_LOSS},
}


def own_part(shard, world_size):
    """Of the step that trains on `SLOTS`. The second of two ranks has a row of padding."""
    rows = SLOTS[np.isin(SLOTS, shard.slots)] - shard.slots.start
    return Batch(np.resize(rows, -(-len(SLOTS) // world_size)), len(rows), len(SLOTS))


def one_step(changes, epoch, rank=0, world_size=1):
    vectors, labels, _ = blobs(ROWS, dimension=8, noise=0.3)
    shard = shard_of(vectors, labels, rank=rank, world_size=world_size)
    settings = configured(
        categories__count=5, neighbors__k=9, training__precision="fp32", **changes
    )
    torch.manual_seed(0)
    training = StarTraining(settings, Adapter(8, 8), shard, 3, TorchSearch(CPU), CPU)
    keys, positives = training.variant.fill(Rows(torch.tensor(shard.inputs), shard.labels, epoch))
    step = load_step(shard, own_part(shard, world_size), np.arange(len(positives)), positives, CPU)
    weights = training.variant.weights(10, positives.shape[1])
    training.learner.backward(step, training.queue_of(keys), weights)
    return {"keys": keys, "positives": positives, "gradients": whole_gradients(training.learner)}


def pretraining_step(folder, rank=0, world_size=1):
    """Without randomness: every third token is masked."""
    pretraining = pretraining_on_texts(folder, rank, world_size)

    def corrupt(tokens, lengths):
        places = torch.arange(tokens.shape[1])
        chosen = (places % 3 == 1) & (places < lengths[:, None])
        return tokens.masked_fill(chosen, 4), tokens.masked_fill(~chosen, -100)

    pretraining.tasks.eval().masked.corrupt = corrupt
    pretraining.backward(own_part(pretraining.shard, world_size))
    return whole_gradients(pretraining.learner)


def rank_main(rank, _, folder):
    result = {(n, e): one_step(METHODS[n], e, rank, 2) for n in METHODS for e in (0, 1)}
    result["pretraining"] = pretraining_step(folder, rank, 2)

    checkpoints = Checkpoints(Location.parse(folder / "checkpoints"))
    pretraining = pretraining_on_texts(folder, rank, 2, training__epochs=1)
    pretraining.run(checkpoints, Callbacks())
    settings, encoder, shard = pretraining.settings, pretraining.tasks.encoder, pretraining.shard
    result["history"] = pretraining.history
    del pretraining
    StarTraining(settings, encoder, shard, 4, TorchSearch(CPU), CPU).run(checkpoints, Callbacks())
    result["weights"] = encoder.state_dict()
    encoder.save(folder / f"saved-{rank}")
    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_masked_model(tmp_path_factory.mktemp("ranks"))


@pytest.fixture(scope="module")
def ranks(folder):
    return on_ranks(2, rank_main, folder)


@pytest.mark.parametrize("epoch", [0, 1])
@pytest.mark.parametrize("name", METHODS)
def test_keys_positives_and_every_gradient_match_one_process(ranks, name, epoch):
    expected, parts = one_step(METHODS[name], epoch), [rank[name, epoch] for rank in ranks]
    torch.testing.assert_close(torch.cat([part["keys"] for part in parts]), expected["keys"])
    positives = np.concatenate([part["positives"] for part in parts])
    np.testing.assert_array_equal(positives, expected["positives"])
    if name == "dna":
        assert (parts[0]["positives"] >= len(parts[0]["keys"])).any()  # Some pairs span shards.
    for part in parts:
        torch.testing.assert_close(part["gradients"], expected["gradients"], rtol=1e-4, atol=1e-5)


def test_every_gradient_of_pretraining_matches_one_process(folder, ranks):
    expected = pretraining_step(folder)
    assert any(name.startswith("masked.") for name in expected)
    for rank in ranks:
        torch.testing.assert_close(rank["pretraining"], expected, rtol=1e-4, atol=1e-6)


def test_the_ranks_agree_after_pretraining_and_then_training(ranks):
    assert ranks[0]["history"] == ranks[1]["history"] != []
    torch.testing.assert_close(ranks[0]["weights"], ranks[1]["weights"], rtol=0, atol=0)


def test_a_backbone_that_several_ranks_trained_is_saved_whole(folder, ranks):
    saved = Backbone.load(folder / "saved-0", configured().encoder).state_dict()
    torch.testing.assert_close(saved, ranks[0]["weights"], rtol=0, atol=0)
