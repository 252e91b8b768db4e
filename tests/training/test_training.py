import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from star_dist.discovery.scores import supervised_scores
from star_dist.encoders.backbone import Backbone
from star_dist.errors import DivergedError, InputError
from star_dist.model.inputs import word_hashes
from star_dist.queue.exact import QueueShard
from star_dist.queue.positives import rank_weights
from star_dist.queue.sampled import SampledQueueShard
from star_dist.queue.torch_search import TorchSearch
from star_dist.sizes import Sizes
from star_dist.stages.categorize import find_catalog
from star_dist.storage import Location
from star_dist.training import scoring
from star_dist.training.batches import Batch
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.loading import load_step
from star_dist.training.loop import Callbacks, seed_torch
from star_dist.training.optimizer import rate_factor
from star_dist.training.rank import untrained_adapter
from star_dist.training.star import StarTraining
from tests.helpers import (
    CPU,
    Steps,
    blobs,
    configured,
    demo_rows,
    on_texts,
    on_vectors,
    shard_of,
    unit,
)


@pytest.fixture
def checkpoints(tmp_path):
    return Checkpoints(Location.parse(tmp_path))


def accuracy(training, embeddings, fine):
    labels = [str(label) for label in range(training.shard.labels.max() + 1)]
    catalog = find_catalog(embeddings, training.shard, labels, training.settings).catalog
    found = catalog.assign(embeddings.cpu().numpy())["category"].to_numpy()
    return supervised_scores(fine, found)["acc"]


@pytest.mark.slow
def test_the_defaults_do_not_leave_a_small_corpus_worse_than_untrained(checkpoints):
    rows, settings = demo_rows(), configured(categories__count=12)
    backbone = Backbone.load(settings.encoder.name, settings.encoder)
    vectors = backbone.embed_texts([row["text"] for row in rows])
    labels = np.unique([row["coarse"] for row in rows], return_inverse=True)[1]
    seed_torch(0)
    shard = shard_of(np.hstack([vectors, word_hashes([row["text"] for row in rows])]), labels)
    encoder = untrained_adapter(settings.encoder, shard)
    training = StarTraining(settings, encoder, shard, labels.max() + 1, TorchSearch(CPU), CPU)
    trained, fine = training.run(checkpoints, Callbacks()), [row["fine"] for row in rows]
    assert accuracy(training, trained, fine) > accuracy(training, vectors, fine) - 5


@pytest.mark.parametrize(("rows", "batch"), [(20, 8), (600, 20), (10**6, 256)])
def test_the_automatic_batch_follows_the_corpus_and_a_given_one_does_not(rows, batch):
    assert Sizes(configured(), rows).batch == batch
    assert Sizes(configured(training__batch_size=100), rows).batch == 100


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "fp32"), ("cpu", "bf16"), pytest.param("cuda", "auto", marks=pytest.mark.cuda)],
)
def test_training_removes_a_nuisance_that_hides_the_coarse_labels(checkpoints, device, precision):
    vectors, labels, fine = blobs(300, noise=0.1)
    nuisance = np.random.default_rng(1).normal(size=(300, 3))
    vectors = unit(np.hstack([vectors, 0.8 * nuisance])).astype(np.float32)
    training = on_vectors(
        vectors,
        labels,
        torch.device(device),
        categories__clustering="flat",
        loss__coarse_weight=5,
        training__epochs=8,
        training__learning_rate=0.02,
        training__precision=precision,
    )
    embeddings = training.run(checkpoints, Callbacks())
    assert (
        accuracy(training, embeddings, fine) > accuracy(training, torch.tensor(vectors), fine) + 15
    )
    assert [metrics["alpha"] for metrics in training.history] == [150, 150, 10, 10, 5, 5, 2, 2]
    assert training.history[-1]["base"] < training.history[0]["base"] < 10
    # Even after bf16 training, what is clustered is what a reloaded model computes.
    assert embeddings.equal(training.encoder.embed(vectors, training.shard.lengths))


@pytest.mark.parametrize("kind", ["adapter", "backbone"])
def test_a_resumed_run_equals_an_uninterrupted_one_bit_for_bit(tmp_path, tiny_encoder, kind):
    def fresh():
        return on_vectors(*blobs(50)[:2]) if kind == "adapter" else on_texts(tiny_encoder)

    whole, resumed = fresh(), fresh()
    expected = whole.run(Checkpoints(Location.parse(tmp_path / "whole")), Callbacks())
    checkpoints = Checkpoints(Location.parse(tmp_path / "cut"))
    with pytest.raises(KeyboardInterrupt):
        fresh().run(checkpoints, Steps(stop_after=10))
    (tmp_path / "cut/.epoch-0003.safetensors.1234.partial").write_bytes(b"killed while writing")
    assert checkpoints.epochs() == [2]

    assert resumed.run(checkpoints, Callbacks()).equal(expected)
    torch.testing.assert_close(resumed.learner.state(), whole.learner.state(), rtol=0, atol=0)
    assert [file.name for file in checkpoints.folder.files()] == ["epoch-0004.safetensors"]
    for key in ("epoch", "loss", "score"):
        assert [m[key] for m in resumed.history] == [m[key] for m in whole.history]


@pytest.mark.parametrize("at_step", [9, 12], ids=["mid-epoch", "after the last step"])
def test_a_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(checkpoints, at_step):
    training = on_vectors(*blobs(64)[:2])

    class Poison(Callbacks):
        def on_step(self, done, total):
            if done == at_step:
                training.encoder.output.bias.data[0] = torch.nan

    with pytest.raises(DivergedError, match=r"epoch 3.*checkpoint of epoch 2 is kept"):
        training.run(checkpoints, Poison())
    assert checkpoints.epochs() == [2]
    assert all(tensor.isfinite().all() for tensor in checkpoints.load(2).values())


@pytest.mark.parametrize(("patience", "epochs", "kept"), [(None, 6, 6), (2, 4, 2)])
def test_patience_stops_early_with_the_best_epoch(checkpoints, monkeypatch, patience, epochs, kept):
    scores, seen = iter([0.1, 0.5, 0.4, 0.5, 0.2, 0.1]), []
    monkeypatch.setattr(scoring, "neighbor_information", lambda *_: next(scores))
    vectors, labels, _ = blobs(40)
    training = on_vectors(vectors, labels, training__epochs=6, training__patience=patience)

    class Watch(Callbacks):
        def on_epoch(self, history):
            seen.append(training.encoder.embed(vectors, training.shard.lengths))

    embeddings = training.run(checkpoints, Watch())
    assert len(seen) == epochs
    assert embeddings.equal(seen[kept - 1])


@pytest.mark.parametrize(
    "case", ["one row", "k above N", "a label with one row", "no labels", "all identical", "DOWN"]
)
def test_awkward_corpora_train(checkpoints, case):
    vectors, labels, _ = blobs(30)
    changes, categories = {}, 6
    if case == "one row":
        vectors, labels, changes, categories = (
            vectors[:1],
            labels[:1] * 0,
            {"categories__count": 1},
            1,
        )
    elif case == "k above N":
        changes = {"neighbors__k": 500}
    elif case == "a label with one row":
        labels[7] = 3
    elif case == "no labels":
        labels[:] = -1
    elif case == "all identical":
        vectors[:], categories = vectors[0], 3
    else:
        changes = {"loss__gamma": 0, "loss__base": 1}
    training = on_vectors(vectors, labels, **changes)
    embeddings = training.run(checkpoints, Callbacks())
    assert all(np.isfinite(list(metrics.values())).all() for metrics in training.history)
    catalog = find_catalog(embeddings, training.shard, "abcd", training.settings).catalog
    assert len(catalog.names) == categories
    assert set(catalog.coarse) == {"abcd"[label] if label >= 0 else None for label in labels}


@pytest.mark.parametrize("sampled", [False, True])
def test_a_step_never_reads_a_tensor_on_the_host(tiny_encoder, sampled):
    training = on_texts(tiny_encoder)
    learner, operations = training.learner, set()
    keys = training.encoder.embed(training.shard.inputs, training.shard.lengths)
    queue = SampledQueueShard(keys.half(), 0, 8, 2) if sampled else QueueShard(keys, 0, 0.1)
    positives, weights = np.random.default_rng(0).integers(50, size=(50, 4)), rank_weights(2, 3)

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operations.add(function.overloadpacket.__name__)
            return function(*args, **(kwargs or {}))

    with Record():
        step = load_step(training.shard, Batch(np.arange(8), 7, 7), np.arange(50), positives, CPU)
        learner.backward(step, queue, weights)
        learner.update(step, queue, 1.0)
    assert {"_fused_adamw_", "_foreach_lerp_"} <= operations
    assert not operations & {
        "_local_scalar_dense",
        "is_nonzero",
        "nonzero",
        "masked_select",
        "equal",
    }


def test_word_embeddings_stay_frozen_and_the_momentum_weights_trail(tiny_encoder, checkpoints):
    training = on_texts(tiny_encoder, encoder__momentum=0.9)
    before = {name: weight.clone() for name, weight in training.encoder.named_parameters()}
    training.run(checkpoints, Callbacks())
    after = dict(training.encoder.named_parameters())
    unchanged = {name.split(".")[-2] for name in before if before[name].equal(after[name])}
    assert unchanged == {"word_embeddings", "dense"}  # The pooler's.

    momentum = training.learner.momentum
    expected = {name: 0.9 * old + 0.1 * after[name] for name, old in momentum.weights.items()}
    assert not any(old.equal(after[name]) for name, old in momentum.weights.items())
    momentum.update()
    torch.testing.assert_close(momentum.weights, expected)


def test_the_rate_rises_then_falls_and_no_step_is_wasted():
    rates = [rate_factor(step, 100, 0.05) for step in range(100)]
    assert rates[:5] == pytest.approx([0.2, 0.4, 0.6, 0.8, 1])
    assert (np.diff(rates[4:]) < 0).all()
    assert 0 < rates[-1] < 0.02
    assert rate_factor(0, 1, 0.05) == 1


def test_a_damaged_checkpoint_is_named(checkpoints, tmp_path):
    (tmp_path / "epoch-0003.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"epoch-0003\.safetensors is damaged"):
        checkpoints.load(3)
