"""Deep embedded clustering: its losses against slow twins, its heads, and two processes."""

import functools

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery.scores import supervised_scores
from star_dist.encoders.adapter import Adapter
from star_dist.encoders.backbone import Backbone
from star_dist.losses.clustering import ClusteringHead
from star_dist.losses.instance import instance_loss
from star_dist.stages.categorize import find_catalog, predict_shard
from star_dist.storage import Location
from star_dist.training.batches import Batch
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.dec import DecTraining
from star_dist.training.loading import load_step
from star_dist.training.loop import Callbacks, seed_torch
from tests.helpers import CPU, SMALL, Steps, blobs, configured, demo_rows, shard_of
from tests.training.ranks import on_ranks, whole_gradients

HEADS = ["kmeans", "som", "kmeansr", "somr"]
DEC = {
    **SMALL,
    "method": "dec",
    "columns__coarse": None,
    "loss__temperature": 0.5,
    "dec__head_rate_scale": 2,
    "training__learning_rate": 2e-3,
    "training__precision": "fp32",
    "categories__restarts": 3,
}
SLOTS = np.array([0, 3, 7, 30, 33])


def on_vectors(vectors, rank=0, world_size=1, dropout=0.2, device=CPU, **changes):
    seed_torch(0)
    shard = shard_of(vectors, np.full(len(vectors), NO_LABEL), None, rank, world_size)
    encoder = Adapter(vectors.shape[1], 32, dropout)
    return DecTraining(configured(**{**DEC, **changes}), encoder, shard, device)


def on_texts(folder, **changes):
    settings = configured(**{**DEC, "encoder__train": "backbone", "dec__views": "words", **changes})
    backbone = Backbone.load(folder, settings.encoder)
    backbone.freeze_for_training(False)
    tokens, lengths = backbone.tokenize([row["text"] for row in demo_rows()[:50]])
    return DecTraining(settings, backbone, shard_of(tokens, np.full(50, NO_LABEL), lengths), CPU)


def run(training, folder, callbacks=None):
    return training.run(Checkpoints(Location.parse(folder)), callbacks or Callbacks())


def categories(training, embeddings):
    shard, settings = training.shard, training.settings
    catalog = find_catalog(embeddings, shard, [], settings, training.own_centroids()).catalog
    return catalog, predict_shard(catalog, embeddings, shard, [])["category"].to_numpy()


def test_instance_contrast_is_a_cross_entropy_over_the_other_real_views():
    views = F.normalize(torch.randn(2, 6, 4, dtype=torch.float64), dim=-1)
    is_real = torch.tensor([True, True, False, True, True, False])
    real = views[:, is_real].flatten(0, 1)
    logits = (real @ real.T / 0.5).fill_diagonal_(-torch.inf)
    expected = F.cross_entropy(logits, torch.arange(8).roll(4), reduction="none").view(2, 4).mean(0)
    torch.testing.assert_close(instance_loss(views, is_real, slice(3, 5), 0.5), expected[2:])


def test_the_clustering_loss_and_its_gradient_are_the_printed_formulas():
    head = ClusteringHead(3, 4, projects=False).double()
    head.place(torch.arange(3), torch.randn(3, 4, dtype=torch.float64) / 2)
    embeddings = F.normalize(torch.randn(7, 4, dtype=torch.float64))
    q = 1 / (1 + (2 * embeddings[:, None] - head.centres).square().sum(dim=2))
    q = q / q.sum(dim=1, keepdim=True)
    p = (q**2 / q.sum(dim=0)).detach()
    p = p / p.sum(dim=1, keepdim=True)
    expected = (p * (p / q).log()).sum(dim=1)

    log_q = head.assignments(embeddings)
    found = head.loss(embeddings, log_q, log_q.exp().sum(dim=0))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), head.centres) for x in (found, expected))
    )


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_each_head_finds_the_clusters_and_draws_them_together(tmp_path, head, device):
    vectors, _, fine = blobs(240)
    longer = functools.partial(on_vectors, vectors, training__epochs=8)
    training = longer(device=torch.device(device), dec__head=head, dec__clustering_weight=10)
    embeddings = run(training, tmp_path / "both")
    catalog, found = categories(training, embeddings)
    assert supervised_scores(fine, found)["acc"] > 95
    assert (catalog.places is not None) == (head == "som")
    if head.endswith("r"):
        projection = training.objective.clusters.projection.detach().cpu()
        np.testing.assert_array_equal(
            found, (embeddings.cpu() @ F.normalize(projection).T).argmax(1)
        )

    def spread(points):
        return np.mean([points[fine == label].std(axis=0).mean() for label in range(6)])

    contrast_alone = run(longer(dec__clustering_weight=0), tmp_path / "alone").numpy()
    assert spread(embeddings.cpu().numpy()) < min(spread(vectors), 0.9 * spread(contrast_alone))


@pytest.mark.parametrize(
    "changes",
    [{}, {"dec__head": "somr", "encoder__architecture": "bilstm"}],
    ids=["transformer", "bilstm"],
)
@pytest.mark.parametrize("minutes", [5, 1e-9], ids=["from an epoch", "from a midpoint"])
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, tiny_encoder, changes, minutes):
    def fresh():
        return on_texts(
            tiny_encoder, training__epochs=2, runtime__checkpoint_minutes=minutes, **changes
        )

    whole, resumed, steps = fresh(), fresh(), Steps()
    expected = run(whole, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        run(fresh(), tmp_path / "cut", Steps(stop_after=6))
    assert run(resumed, tmp_path / "cut", steps).equal(expected)
    assert steps.done[0] == (5 if minutes == 5 else 7)
    torch.testing.assert_close(resumed.learner.state(), whole.learner.state(), rtol=0, atol=0)


@pytest.mark.parametrize("head", ["kmeans", "kmeansr"])
def test_a_collapse_is_recorded_and_repaired(tmp_path, head):
    vectors, _, fine = blobs(240)
    training = on_vectors(vectors, dec__head=head, training__epochs=2)

    class Collapse(Callbacks):
        def on_step(self, done, total):
            if done == training.steps:
                training.objective.clusters.place(torch.arange(6), torch.ones(6, 16) / 4)

    found = categories(training, run(training, tmp_path, Collapse()))[1]
    first, second = training.history
    assert (first["largest_cluster"], first["moved_centres"]) == (1, 6)
    assert second["largest_cluster"] < 0.4
    assert second["moved_centres"] == 0
    assert supervised_scores(fine, found)["acc"] > 75


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(("rows", "count"), [(1, 1), (30, 6)], ids=["one row", "all identical"])
def test_too_few_distinct_texts_make_fewer_categories(tmp_path, head, rows, count):
    vectors = np.repeat(blobs(1)[0], rows, axis=0)
    training = on_vectors(vectors, dec__head=head, categories__count=count, training__epochs=1)
    assert len(categories(training, run(training, tmp_path))[0].names) == 1


def test_the_heads_learn_at_a_multiple_of_the_encoders_rate():
    learner = on_vectors(blobs(20)[0], dec__head="kmeansr", dec__head_rate_scale=50).learner
    learning_rates = {
        id(p): group["peak"] for group in learner.adamw.param_groups for p in group["params"]
    }
    for name, weight in learner.weights.items():
        assert learning_rates[id(weight)] == pytest.approx(
            2e-3 * (1 if name.startswith("encoder.") else 50)
        )


def one_step(rank=0, world_size=1):
    """On `SLOTS`, with no noise. The second of two ranks has a row of padding."""
    vectors = blobs(41, dimension=8, noise=0.3)[0]
    training = on_vectors(vectors, rank, world_size, dropout=0, dec__head="kmeansr")
    training.objective.clusters.place(torch.arange(6), torch.tensor(vectors[10:16]) / 2)
    shard = training.shard
    rows = SLOTS[np.isin(SLOTS, shard.slots)] - shard.slots.start
    batch = Batch(np.resize(rows, -(-len(SLOTS) // world_size)), len(rows), len(SLOTS))
    losses = training.backward(load_step(shard, batch, np.arange(41), np.empty((41, 0)), CPU))
    return losses, whole_gradients(training.learner)


def rank_main(rank, _, folder):
    step = one_step(rank, 2)
    training = on_vectors(blobs(41)[0], rank, 2, dec__head="somr", training__epochs=2)
    run(training, folder / "checkpoints")
    return *step, training.objective.state_dict()


@pytest.mark.slow
def test_two_processes_have_the_losses_and_every_gradient_of_one(tmp_path):
    losses, gradients, weights = zip(*on_ranks(2, rank_main, tmp_path), strict=True)
    expected_losses, expected = one_step()
    torch.testing.assert_close(sum(losses), expected_losses)
    assert expected["clusters.centres"].abs().max() > 1e-3
    for own in gradients:
        torch.testing.assert_close(own, expected, rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(*weights, rtol=0, atol=0)
