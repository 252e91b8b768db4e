"""The sampled loss and the rounds, against the exact loss and the whole queue."""

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from star_dist.queue.exact import QueueShard
from star_dist.queue.sampled import SampledQueueShard
from star_dist.sections import LossSettings
from star_dist.sizes import Sizes
from star_dist.stages.categorize import find_catalog, predict_shard
from star_dist.storage import Location
from star_dist.training.batches import epoch_batches
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.loop import Callbacks
from star_dist.training.rounds import epoch_rounds
from tests.helpers import IN_ROUNDS, Steps, blobs, configured, on_vectors
from tests.losses.test_loss import problem

DRAWS = 600


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("changes", [{}, {"gamma": 0, "base": 1}], ids=["STAR", "DOWN"])
def test_the_sampled_sums_and_their_gradients_are_unbiased(changes, device):
    settings = LossSettings(gaussian_dimension=6, temperature=0.5, **changes)
    star, queries, keys, positives, weights = problem(settings)
    positives[0] += 100  # All on another shard, and for the next query, some.
    positives[1, ::2] -= 100

    def sums(queue, device):
        arguments = (t.to(device) for t in (queries, positives, weights))
        denominators, numerators = queue._score(star.to(device), *arguments).cpu()
        both = torch.stack([denominators.exp(), numerators])
        return torch.cat([both.flatten(), *torch.autograd.grad(both.sum(), queries)[0]]).detach()

    exact, queue = sums(QueueShard(keys, 0, 1), "cpu"), SampledQueueShard(keys.to(device), 0, 9, 3)
    drawn = torch.stack([sums(queue, device) for _ in range(DRAWS)])
    assert ((drawn.mean(0) - exact).abs() <= 4.5 * drawn.std(0) / DRAWS**0.5 + 1e-9).all()
    assert (drawn.std(0)[:5] < exact[:5]).all()  # Or that would say little.


def test_near_keys_reach_the_denominator_however_rare_they_are():
    down = LossSettings(gamma=0, base=1)
    star, queries, keys, _, _ = problem(down, queries=1, keys=20_000, dimension=64)
    keys[:8] = torch.nn.functional.normalize(queries.detach() + 0.02 * torch.randn(8, 64))
    arguments = (star, queries, torch.arange(8)[None], torch.full([8], 1 / 8).double())
    exact = QueueShard(keys, 0, 512).loss(*arguments).contrast
    sampled = SampledQueueShard(keys, 0, 256, 8).loss(*arguments).contrast
    assert sampled.item() == pytest.approx(exact.item(), abs=0.1)


def test_a_query_with_no_positive_on_this_shard_has_a_finite_loss_and_gradient():
    star, queries, keys, positives, weights = problem(LossSettings(), dtype=torch.float32)
    positives[0] += 100
    loss = sum(SampledQueueShard(keys.half(), 0, 9, 16).loss(star, queries, positives, weights))
    gradients = torch.autograd.grad(loss.sum(), [queries, *star.parameters()])
    assert all(values.isfinite().all() for values in (loss, *gradients))


def test_the_automatic_k_follows_a_smaller_round():
    assert Sizes(configured(categories__count=100, scale__round_rows=4000), 10**6).neighbors == 27


def test_a_sampled_step_costs_the_same_for_any_queue():
    def flops(size):
        star, queries, keys, *rest = problem(LossSettings(), keys=size, dtype=torch.float32)
        with FlopCounterMode(display=False) as counter:
            terms = SampledQueueShard(keys.half(), 0, 32, 4).loss(star, queries, *rest)
            sum(terms).sum().backward()
        return counter.get_total_flops()

    assert flops(100) == flops(50_000) > 0


@pytest.mark.parametrize(
    ("rows", "changes", "rounds"),
    [
        (5000, {"categories__count": 4}, 1),
        (1_000_000, {}, 27),
        (1_000_000, {"neighbors__k": 60}, 27),
        (1_000_000, {"neighbors__k": 1000}, 7),
        (1_000_000, {"scale__exact_rows": None}, 1),
        (1_000_000, {"scale__round_rows": 10}, 488),
        (18_000, {}, 1),
    ],
)
def test_a_round_holds_enough_rows_for_k_to_span_a_category(rows, changes, rounds):
    assert Sizes(configured(**{"categories__count": 150, **changes}), rows).rounds == rounds


def test_rounds_hold_each_row_once_and_change_each_epoch():
    def rounds(epoch):
        dealt = {"rank": 1, "world_size": 2, "seed": 0, "epoch": epoch}
        batches = epoch_batches(np.ones(500), corpus_rows=1001, batch_size=16, **dealt)
        return list(epoch_rounds(list(batches), 5))

    assert [step for part in rounds(0) for step in part.steps] == list(range(63))
    assert sorted(np.concatenate([part.rows for part in rounds(0)])) == list(range(500))
    assert len(np.intersect1d(rounds(0)[0].rows, rounds(1)[0].rows)) < 40


def test_a_large_corpus_is_never_embedded_or_queued_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("star_dist.training.scoring.MIN_SCORE_ROWS", 1)
    monkeypatch.setattr("star_dist.training.embeddings.ROWS_PER_BLOCK", 250)
    vectors, labels, fine = blobs(1200, noise=0.1)
    changes = {"scale__round_rows": 300, "categories__sample_rows": 80, "neighbors__k": 40}
    training = on_vectors(vectors, labels, **{**IN_ROUNDS, **changes}, training__epochs=1)
    embed, seen = training.encoder.embed, []
    training.encoder.embed = lambda *arguments: seen.append(embed(*arguments)) or seen[-1]

    embeddings = training.run(Checkpoints(Location.parse(tmp_path)), Callbacks())
    catalog = find_catalog(embeddings, training.shard, "abc", training.settings).catalog
    found = predict_shard(catalog, embeddings, training.shard, "abc")["category"].to_pylist()

    assert max(map(len, seen)) <= 304
    assert sum(len(keys) for keys in seen if keys.dtype == torch.half) == 1200
    assert len(set(zip(found, fine, strict=True))) == len(set(found)) == 6
    assert training.history[0]["alpha"] == 2  # One epoch went through all four.


@pytest.mark.parametrize("step", [3, 8, 11, 16], ids=["round", "its end", "next", "epoch's end"])
def test_a_run_in_rounds_resumes_bit_for_bit(tmp_path, step):
    def fresh(**changes):
        return on_vectors(*blobs(250)[:2], **IN_ROUNDS, training__epochs=2, **changes)

    whole, resumed, steps = fresh(), fresh(), Steps()
    whole.run(Checkpoints(Location.parse(tmp_path / "whole")), Callbacks())
    checkpoints = Checkpoints(Location.parse(tmp_path / "cut"))
    with pytest.raises(KeyboardInterrupt):
        fresh(runtime__checkpoint_minutes=1e-9).run(checkpoints, Steps(stop_after=step))
    resumed.run(checkpoints, steps)
    assert (whole.rounds, steps.done) == (2, list(range(step + 1, 33)))
    torch.testing.assert_close(resumed.learner.state(), whole.learner.state(), rtol=0, atol=0)
    assert [m["loss"] for m in resumed.history] == [m["loss"] for m in whole.history]
