"""Two and three real processes against one, on 23 rows in batches of 7, 7, 7 and 2."""

import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from star_dist.model.inputs import word_hashes
from star_dist.queue import positives as positives_module
from star_dist.queue.exact import QueueShard
from star_dist.queue.positives import find_positives, rank_weights
from star_dist.queue.sampled import SampledQueueShard
from star_dist.queue.torch_search import TorchSearch
from star_dist.sections import EncoderSettings
from star_dist.storage import Location
from star_dist.training.batches import Batch, epoch_batches
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.embeddings import frozen_vectors
from star_dist.training.learner import Learner
from star_dist.training.loading import load_step
from star_dist.training.loop import Callbacks
from star_dist.training.objective import Objective
from star_dist.training.rank import untrained_adapter
from star_dist.training.sample import gather_sample
from star_dist.training.star import StarTraining
from tests.helpers import CPU, WORDS, Steps, blobs, configured, naive_star_loss, shard_of
from tests.training.ranks import on_ranks, whole_gradients

ROWS, BATCH, K = 23, 7, 9
SETTINGS = configured(
    categories__count=6,
    encoder__momentum=0.5,
    loss__gaussian_dimension=5,
    loss__coarse_weight=1,
    training__batch_size=BATCH,
    training__epochs=2,
    training__precision="fp32",
    training__divergence_learning_rate=0.01,
    runtime__loss_memory_mb=0.008,  # Several tiles, and not as many on every rank.
)


def with_words(vectors):
    texts = [" ".join(WORDS[row % 5 : row % 5 + row % 4]) for row in range(ROWS)]
    return np.hstack([vectors, word_hashes(texts)])


def build(rank=0, world_size=1):
    vectors, labels, _ = blobs(ROWS)
    labels[::5] = -1
    shard = shard_of(with_words(vectors).astype(np.float64), labels, None, rank, world_size)
    torch.manual_seed(0)
    adapter = untrained_adapter(EncoderSettings(adapter_width=8, adapter_dropout=0), shard)
    objective = Objective(adapter, 3, SETTINGS.loss).double()
    for weight in (objective.encoder.output.weight, objective.star.heads.linear.weight):
        torch.nn.init.normal_(weight, std=0.3)
    keys = torch.tensor(frozen_vectors(shard))
    queue = QueueShard(keys, shard.slots.start, SETTINGS.runtime.loss_memory_mb)
    return shard, Learner(objective, SETTINGS, CPU), queue


def run_steps(shard, learner, queue, batches):
    positives = find_positives(queue, TorchSearch(CPU), K)
    steps = []
    for batch in batches:
        step = load_step(shard, batch, np.arange(len(positives)), positives, CPU)
        losses = learner.backward(step, queue, rank_weights(10, K).double())
        gradients = whole_gradients(learner)
        learner.update(step, queue, rate=1.0)
        slots = batch.rows[: batch.real] + shard.slots.start
        steps.append(
            {"slots": slots, "losses": losses, "gradients": gradients, "keys": queue.keys.clone()}
        )
    return {"positives": positives, "steps": steps, "state": learner.state()}


def fresh_training(rank=0, world_size=1, checkpoint_minutes=5, precision="fp32"):
    vectors, labels, _ = blobs(ROWS)
    shard = shard_of(with_words(vectors), labels, None, rank, world_size)
    settings = SETTINGS.updated(
        {"runtime.checkpoint_minutes": checkpoint_minutes, "training.precision": precision}
    )
    torch.manual_seed(0)
    adapter = untrained_adapter(EncoderSettings(adapter_width=8), shard)
    return StarTraining(settings, adapter, shard, 3, TorchSearch(CPU), CPU)


class Snapshot(Callbacks):
    """Keeps what a kill in the middle of the second epoch would leave."""

    def __init__(self, folder):
        self.folder = folder

    def on_step(self, done, total):
        if done == 6:
            for name in ("same-ranks", "one-rank"):
                shutil.copytree(self.folder / "saving", self.folder / name)


def mean_gradients(rank, world_size, draws):
    """Of the sampled loss, or with one draw of the exact one, on each rank's first 3 rows."""
    shard, learner, queue = build(rank, world_size)
    positives = find_positives(queue, TorchSearch(CPU), K)
    batch = Batch(np.arange(3), 3, 3 * world_size)
    step = load_step(shard, batch, np.arange(len(positives)), positives, CPU)
    if draws > 1:
        queue = SampledQueueShard(queue.keys, queue.start, 12, 6)
    torch.manual_seed(rank)
    gradients = []
    for _ in range(draws):
        learner.backward(step, queue, rank_weights(10, K).double())
        gradients.append(whole_gradients(learner))
    return {name: sum(one[name] for one in gradients) / draws for name in learner.weights}


def restored_state(folder, rank, world_size):
    learner = fresh_training(rank, world_size).learner
    learner.restore(Checkpoints(Location.parse(folder)).load(2))
    return learner.state()


def train_unlike_ranks(folder, rank, world_size):
    """Train twice under "auto": once where only rank 0 has bf16, and once where all have it."""
    results = []
    for has_bf16 in (rank == 0, True):
        with mock.patch.object(torch.cpu, "_is_avx512_bf16_supported", return_value=has_bf16):
            training = fresh_training(rank, world_size, precision="auto")
        training.run(Checkpoints(Location.parse(folder / str(len(results)))), Callbacks())
        results.append((training.learner.bf16, training.learner.state(), training.history))
    return results


def rank_main(rank, world_size, folder):
    positives_module.QUERIES_PER_SEARCH = 7  # With three ranks, only two need a second search.
    shard, learner, queue = build(rank, world_size)
    sample = gather_sample(queue.keys, shard, 10)
    batches = epoch_batches(
        shard.lengths,
        corpus_rows=ROWS,
        batch_size=BATCH,
        rank=rank,
        world_size=world_size,
        seed=0,
        epoch=0,
    )
    result = run_steps(shard, learner, queue, batches)

    training = fresh_training(rank, world_size)
    training.run(Checkpoints(Location.parse(folder / "checkpoints")), Callbacks())
    result.update(sample=sample, history=training.history, trained=training.learner.state())

    fresh_training(rank, world_size, checkpoint_minutes=1e-9).run(
        Checkpoints(Location.parse(folder / "saving")), Snapshot(folder)
    )
    resumed, steps = fresh_training(rank, world_size), Steps()
    resumed.run(Checkpoints(Location.parse(folder / "same-ranks")), steps)
    result.update(resumed=resumed.learner.state(), resumed_steps=steps.done)
    result.update(exact=mean_gradients(rank, world_size, 1))
    result.update(sampled=mean_gradients(rank, world_size, 100))
    result.update(restored=restored_state(folder / "of-one", rank, world_size))
    result.update(unlike=train_unlike_ranks(folder / "unlike", rank, world_size))
    return result


@pytest.fixture(scope="module", params=[2, 3])
def world_size(request):
    return request.param


@pytest.fixture(scope="module")
def folder(world_size, tmp_path_factory):
    folder = tmp_path_factory.mktemp(f"ranks-{world_size}")
    fresh_training().run(Checkpoints(Location.parse(folder / "of-one")), Callbacks())
    return folder


@pytest.fixture(scope="module")
def ranks(world_size, folder):
    return on_ranks(world_size, rank_main, folder)


@pytest.fixture(scope="module")
def steps(ranks):
    """For each step, every rank's record of it."""
    return list(zip(*(rank["steps"] for rank in ranks), strict=True))


@pytest.fixture(scope="module")
def single(steps):
    """One process, given the same global batches."""
    batches = [np.concatenate([part["slots"] for part in step]) for step in steps]
    return run_steps(*build(), [Batch(rows, len(rows), len(rows)) for rows in batches])


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-8, atol=1e-10)


def test_every_row_trains_once_with_one_short_step(single):
    slots = [step["slots"] for step in single["steps"]]
    assert sorted(map(len, slots)) == [2, 7, 7, 7]
    assert sorted(np.concatenate(slots)) == list(range(ROWS))


def test_positives_are_the_nearest_over_all_shards(ranks):
    vectors = blobs(ROWS)[0]
    expected = np.argsort(-vectors @ vectors.T, axis=1)[:, : K + 1]
    np.testing.assert_array_equal(np.concatenate([rank["positives"] for rank in ranks]), expected)


def test_losses_match_one_process(steps, single):
    for step, expected in zip(steps, single["steps"], strict=True):
        close(sum(part["losses"] for part in step), expected["losses"])


def test_every_gradient_matches_one_process_before_clipping(steps, single):
    full = next(step for step in single["steps"] if len(step["slots"]) == BATCH)
    assert all(gradient.any() for gradient in full["gradients"].values())
    for step, expected in zip(steps, single["steps"], strict=True):
        for part in step:
            close(part["gradients"], expected["gradients"])


def test_the_first_gradient_is_that_of_the_naive_mean_loss(steps, single):
    shard, learner, queue = build()
    objective, rows = learner.objective, single["steps"][0]["slots"]
    embeddings = objective.encoder(torch.tensor(shard.inputs[rows]), None)
    positives, weights = torch.tensor(single["positives"][rows]), rank_weights(10, K).double()
    star = naive_star_loss(objective.star, F.normalize(embeddings), queue.keys, positives, weights)
    coarse = objective.coarse(embeddings, torch.tensor(shard.labels[rows]).long())
    (star + coarse).mean().backward()
    expected = {name: weight.grad for name, weight in learner.weights.items()}
    torch.testing.assert_close(steps[0][-1]["gradients"], expected, rtol=1e-5, atol=1e-6)


def test_every_sampled_gradient_is_near_the_exact_one_on_average(ranks):
    for name, exact in ranks[0]["exact"].items():
        assert (ranks[0]["sampled"][name] - exact).norm() <= 0.2 * exact.norm(), name


def test_queue_writes_match_one_process_and_touch_only_the_batch(steps, single):
    before = torch.tensor(blobs(ROWS)[0]).double()
    for step, expected in zip(steps, single["steps"], strict=True):
        assert all(len(part["keys"]) < ROWS for part in step)
        after = torch.cat([part["keys"] for part in step])
        close(after, expected["keys"])
        assert (after != before).any(dim=1).nonzero()[:, 0].tolist() == sorted(expected["slots"])
        before = after


def test_weights_momentum_and_optimiser_match_one_process(ranks, single):
    assert single["state"]["buffers/words.vectors"].all()
    for rank in ranks:
        close(rank["state"], single["state"])


def test_the_sample_is_the_same_for_any_number_of_ranks(ranks):
    shard, _, queue = build()
    expected = gather_sample(queue.keys, shard, 10)
    assert len(expected.labels) == 10
    np.testing.assert_array_equal(ranks[0]["sample"].embeddings, expected.embeddings)
    assert all(rank["sample"] is None for rank in ranks[1:])


def test_the_whole_loop_leaves_every_rank_with_the_same_result(ranks):
    assert [metrics["epoch"] for metrics in ranks[0]["history"]] == [1, 2]
    for rank in ranks[1:]:
        assert rank["history"] == ranks[0]["history"]
        torch.testing.assert_close(rank["trained"], ranks[0]["trained"], rtol=0, atol=0)


def test_the_same_ranks_go_on_from_inside_an_epoch_bit_for_bit(ranks):
    assert ranks[0]["resumed_steps"] == [7, 8]
    for rank in ranks:
        torch.testing.assert_close(rank["resumed"], rank["trained"], rtol=0, atol=0)


def test_one_process_resumes_the_last_whole_epoch_of_several(folder, ranks):
    training, steps = fresh_training(), Steps()
    training.run(Checkpoints(Location.parse(folder / "one-rank")), steps)
    assert steps.done == [5, 6, 7, 8]
    assert training.history[0]["loss"] == ranks[0]["history"][0]["loss"]
    assert training.history[1]["loss"] == pytest.approx(ranks[0]["history"][1]["loss"], rel=0.1)


def test_several_ranks_read_and_write_the_checkpoint_of_one(folder, ranks):
    saved = Checkpoints(Location.parse(folder / "of-one")).load(2)
    written = Checkpoints(Location.parse(folder / "checkpoints")).load(2)
    assert written.keys() == saved.keys()
    del saved["history"], saved["untrained_neighbors"]
    for rank in ranks:
        torch.testing.assert_close(rank["restored"], saved, rtol=0, atol=0)


def test_ranks_take_bf16_only_if_all_of_them_have_it(ranks):
    for rank in ranks:
        (unlike, state, _), (alike, bf16_state, history) = rank["unlike"]
        assert (unlike, alike) == (False, True)
        torch.testing.assert_close(state, ranks[0]["trained"], rtol=0, atol=0)
        torch.testing.assert_close(bf16_state, ranks[0]["unlike"][1][1], rtol=0, atol=0)
        assert history[-1]["loss"] == pytest.approx(rank["history"][-1]["loss"], rel=0.02)
