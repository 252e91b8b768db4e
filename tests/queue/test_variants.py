import numpy as np
import pytest
import torch

from star_dist.discovery.scores import supervised_scores
from star_dist.queue.exact import NO_SLOT, QueueShard
from star_dist.queue.torch_search import TorchSearch
from star_dist.queue.variants import Rows, make_variant
from star_dist.stages.categorize import find_catalog, predict_shard
from star_dist.storage import Location
from star_dist.training import scoring
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.loop import Callbacks
from tests.helpers import (
    CPU,
    IN_ROUNDS,
    Steps,
    blobs,
    configured,
    naive_star_loss,
    on_vectors,
)

K = 12


def filled(vectors, labels, epoch=1, **changes):
    settings = configured(categories__count=6, neighbors__k=K, **changes)
    variant = make_variant(settings, len(vectors), TorchSearch(CPU))
    return variant, *variant.fill(Rows(torch.tensor(vectors), labels, epoch))


@pytest.mark.parametrize(("method", "epoch"), [("down", 1), ("dna", 1), ("dna", 0)])
def test_neighbors_are_filtered_as_the_definitions_say(method, epoch):
    vectors, labels, _ = blobs(90, dimension=8, noise=0.3)
    labels[::7] = -1
    changes = {"neighbors__method": method, "neighbors__same_coarse": True}
    variant, _, positives = filled(vectors, labels, epoch, **changes)
    lists = np.argsort(-vectors @ vectors.T, axis=1)[:, : K + 1]
    largest = [set(np.argsort(-vector)[:5]) for vector in vectors]

    def is_kept(row, other):
        if labels[row] != labels[other] and -1 not in labels[[row, other]]:
            return False
        if method == "down":
            return True
        return row in lists[other] and (epoch > 0 or largest[row] == largest[other])

    expected = [[j if is_kept(i, j) else NO_SLOT for j in lists[i]] for i in range(90)]
    assert positives.tolist() == expected
    assert 0 < (positives[:, 1:] == NO_SLOT).mean() < 1
    assert (len(variant.weights(150, K + 1).unique()) == 1) == (method == "dna")


def test_the_loss_shares_a_rows_weight_among_the_positives_that_it_has():
    training = on_vectors(*blobs(20)[:2])
    star, keys = training.learner.objective.star, torch.tensor(blobs(20)[0])
    positives = torch.tensor([[0, NO_SLOT, 7]])
    terms = QueueShard(keys, 0, 1).loss(star, keys[:1], positives, torch.tensor([0.6, 0.2, 0.2]))
    expected = naive_star_loss(star, keys[:1], keys, [[0, 7]], torch.tensor([0.75, 0.25]))
    torch.testing.assert_close(terms.contrast + 0.05 * terms.divergence, expected)


def test_ppnets_keys_are_the_clusters_means_and_a_row_has_its_own():
    vectors, labels, fine = blobs(120, noise=0.05)
    _, keys, positives = filled(vectors, labels, neighbors__method="ppnet")
    assert (keys.shape, positives.shape) == ((6, 16), (120, 1))
    assert supervised_scores(fine, positives[:, 0])["acc"] == 100
    mean = vectors[positives[:, 0] == 0].mean(axis=0)
    np.testing.assert_allclose(keys[0], mean / np.linalg.norm(mean), atol=1e-6)


@pytest.mark.parametrize("scale", [{}, IN_ROUNDS], ids=["exact", "rounds"])
@pytest.mark.parametrize("method", ["dna", "ppnet"])
def test_a_variant_learns_and_resumes_inside_an_epoch_bit_for_bit(tmp_path, method, scale):
    vectors, labels, fine = blobs(256, noise=0.1)
    changes = {"neighbors__method": method, "training__epochs": 2, **scale}
    whole = on_vectors(vectors, labels, **changes)
    embeddings = whole.run(Checkpoints(Location.parse(tmp_path / "whole")), Callbacks())
    catalog = find_catalog(embeddings, whole.shard, list("abc"), whole.settings).catalog
    found = predict_shard(catalog, embeddings, whole.shard, "abc")["category"].to_numpy()
    assert supervised_scores(fine, found)["acc"] > 95

    checkpoints, steps = Checkpoints(Location.parse(tmp_path / "cut")), Steps()
    with pytest.raises(KeyboardInterrupt):
        cut = on_vectors(vectors, labels, **changes, runtime__checkpoint_minutes=1e-9)
        cut.run(checkpoints, Steps(stop_after=3))
    resumed = on_vectors(vectors, labels, **changes)
    resumed.run(checkpoints, steps)
    assert steps.done[0] == 4
    torch.testing.assert_close(resumed.learner.state(), whole.learner.state(), rtol=0, atol=0)


def test_no_epochs_leave_the_untrained_encoder(tmp_path):
    vectors, labels, _ = blobs(30)
    training = on_vectors(vectors, labels, training__epochs=0, training__patience=2)
    embeddings = training.run(Checkpoints(Location.parse(tmp_path)), Callbacks())
    np.testing.assert_allclose(embeddings, vectors, atol=1e-6)
    assert training.history == []


def test_the_papers_rule_stops_on_the_silhouette_and_its_schedule_outlasts_the_run(
    tmp_path, monkeypatch
):
    values = iter([0.1, 0.3, 0.2, 0.25, 0.9])
    monkeypatch.setattr(scoring, "silhouette", lambda *_: next(values))
    training = on_vectors(
        *blobs(32)[:2],
        training__epochs=20,
        training__schedule_epochs=100,
        training__warmup=0.1,
        training__patience=2,
        training__stop_on="silhouette",
    )
    checkpoints = Checkpoints(Location.parse(tmp_path))
    training.run(checkpoints, Callbacks())
    assert checkpoints.epochs() == [2, 4]
    group = training.learner.adamw.param_groups[0]
    assert group["lr"] == pytest.approx(0.4 * group["peak"])  # After 4 of 10 epochs of warm-up
