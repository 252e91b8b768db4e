import pytest
import torch
from torch.nn import functional as F

from star_dist.losses.coarse import CoarseLoss
from star_dist.losses.divergence import (
    GaussianHeads,
    divergence,
    key_factors,
    paired_divergence,
    query_factors,
)
from star_dist.losses.star import StarLoss
from star_dist.queue.exact import QueueShard
from star_dist.queue.positives import rank_weights
from star_dist.sections import LossSettings
from tests.helpers import naive_divergence, naive_star_loss


def problem(settings, queries=5, keys=37, dimension=12, dtype=torch.float64):
    star = StarLoss(dimension, settings).to(dtype)
    if star.heads:  # Away from the start, where d is nearly constant and hides mistakes.
        torch.nn.init.normal_(star.heads.linear.weight, std=0.5)
    return (
        star,
        F.normalize(torch.randn(queries, dimension, dtype=dtype)).requires_grad_(),
        F.normalize(torch.randn(keys, dimension, dtype=dtype)),
        torch.stack([torch.randperm(keys)[:7] for _ in range(queries)]),
        torch.rand(7, dtype=dtype).softmax(0),
    )


def total(star, queries, keys, positives, weights, tile):
    memory_mb = (tile + 0.5) * star.floats_per_key(len(queries)) * keys.element_size() / 2**20
    terms = QueueShard(keys, 0, memory_mb).loss(star, queries, positives, weights)
    return terms.contrast + star.settings.gamma * terms.divergence


@pytest.mark.parametrize("tile", [1, 10, 37, 1000])
@pytest.mark.parametrize(
    "changes",
    [{}, {"train_base": False}, {"gamma": 0}, {"base": 1}, {"gamma": 0, "base": 1}, {"gamma": 2}],
    ids=str,
)
def test_loss_and_every_gradient_match_the_naive_formula(changes, tile):
    star, queries, *rest = problem(LossSettings(gaussian_dimension=6, **changes))
    inputs = [queries, *(p for p in star.parameters() if p.requires_grad)]
    upstream = torch.rand(len(queries), dtype=torch.float64)

    ours, naive = total(star, queries, *rest, tile), naive_star_loss(star, queries, *rest)

    torch.testing.assert_close(ours, naive, rtol=1e-10, atol=1e-10)
    torch.testing.assert_close(
        torch.autograd.grad(ours @ upstream, inputs),
        torch.autograd.grad(naive @ upstream, inputs),
        rtol=1e-9,
        atol=1e-10,
    )


def test_centred_form_survives_bf16():
    heads = GaussianHeads(384, 128)
    queries, keys = F.normalize(torch.randn(16, 384)), F.normalize(torch.randn(200, 384))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = divergence(query_factors(*heads(queries)), key_factors(*heads(keys)))
    exact = naive_divergence(heads.double(), queries.double(), keys.double())
    assert rounded.dtype == torch.float32
    assert (rounded - exact).abs().mean() < exact.std() / 5


def test_memory_kept_for_the_backward_pass_does_not_grow_with_the_queue():
    settings = LossSettings(gaussian_dimension=128)

    def kept(keys):
        star, queries, queue, *rest = problem(settings, keys=keys, dtype=torch.float32)
        storages = {}

        def note(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            loss = total(star, queries, queue, *rest, tile=100)
        assert loss.isfinite().all()
        storages.pop(queue.untyped_storage().data_ptr())
        assert sum(storages.values()) < 100 * 4 * star.floats_per_key(len(queries))
        return sum(storages.values())

    assert kept(5000) < 1.05 * kept(200)


def test_base_trains_down_and_never_below_one():
    star, *rest = problem(LossSettings(gaussian_dimension=6))
    assert star.log_base.exp().item() == pytest.approx(10)
    optimizer = torch.optim.Adam([star.excess], lr=3)
    for _ in range(20):
        optimizer.zero_grad()
        total(star, *rest, tile=100).sum().backward()
        optimizer.step()
    assert 1 <= star.log_base.exp().item() < 1.01


def test_a_row_with_no_label_adds_no_cross_entropy():
    embeddings = torch.randn(3, 8, requires_grad=True)
    losses = CoarseLoss(8, 4)(embeddings, torch.tensor([2, -1, 0]))
    losses.sum().backward()
    assert (losses > 0).tolist() == [True, False, True]
    assert embeddings.grad.any(dim=1).tolist() == [True, False, True]


@pytest.mark.cuda
def test_cuda_gives_the_cpu_loss_and_gradient():
    star, queries, keys, positives, _ = problem(LossSettings(gaussian_dimension=6))
    results = []
    for device in ("cpu", "cuda"):
        tensors = [t.to(device) for t in (queries, keys, positives, rank_weights(10, 6))]
        loss = total(star.to(device), *tensors, tile=10)
        results.append([loss.cpu(), *torch.autograd.grad(loss.sum(), queries)])
    torch.testing.assert_close(*results)


def test_the_paired_divergence_and_its_written_derivatives_match_torch_distributions():
    star, queries, keys, positives, _ = problem(LossSettings(gaussian_dimension=6))
    ours = paired_divergence(star.heads(queries), star.heads(keys[positives]))
    naive = naive_divergence(star.heads, queries, keys).gather(1, positives)
    torch.testing.assert_close(ours, naive)
    inputs, upstream = [queries, *star.heads.parameters()], torch.rand_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(d, inputs, upstream) for d in (ours, naive)))
