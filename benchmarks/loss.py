"""The STAR loss, forward and backward, against the same loss written with broadcasting.

    python benchmarks/loss.py

All sides run in turn in one process, in fp32, on the same heads and inputs. Broadcasting can be
written with more or less care, so there are three baselines: see `BASELINES`.
"""

import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

from star_dist.config import Settings
from star_dist.losses.star import StarLoss
from star_dist.queue.exact import QueueShard
from star_dist.queue.positives import rank_weights

QUERIES, KEYS, DIMENSION, NEIGHBORS = 64, 8954, 768, 120
ROUNDS = 7


def keep_allocator_warm() -> None:
    """Stop glibc returning freed memory, or the broadcast side would mostly time page faults."""
    if sys.platform == "linux":
        m_trim_threshold, m_mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(m_mmap_max, 0)
        libc.mallopt(m_trim_threshold, -1)


def both_directions(mean_q: Tensor, var_q: Tensor, mean_k: Tensor, var_k: Tensor) -> Tensor:
    p, q = Normal(mean_q, var_q.sqrt()), Normal(mean_k, var_k.sqrt())
    return (kl_divergence(p, q) + kl_divergence(q, p)).sum(dim=2) / 2


def simplified(mean_q: Tensor, var_q: Tensor, mean_k: Tensor, var_k: Tensor) -> Tensor:
    spread = (mean_q - mean_k) ** 2 * (1 / var_q + 1 / var_k)
    return (var_q / var_k + var_k / var_q + spread - 2).sum(dim=2) / 4


# Each is a divergence over queries × keys × 128 and a cosine.
BASELINES: dict[str, tuple[Callable[..., Tensor], Callable[[Tensor, Tensor], Tensor]]] = {
    "library_calls": (both_directions, lambda q, k: F.cosine_similarity(q[:, None], k[None], 2)),
    "simplified": (simplified, lambda q, k: (q[:, None] * k[None]).sum(dim=2)),
    "simplified_with_matrix_cosine": (simplified, lambda q, k: q @ k.T),
}


def broadcast_loss(
    baseline: str, star: StarLoss, queries: Tensor, keys: Tensor, positives: Tensor, weights: Tensor
) -> Tensor:
    assert star.heads is not None
    divergence, cosine = BASELINES[baseline]
    tau = star.settings.temperature
    d = divergence(*(x[:, None] for x in star.heads(queries)), *(x[None] for x in star.heads(keys)))
    s = cosine(queries, keys) / tau
    first = (-d / tau).logsumexp(1) + (d.gather(1, positives) * weights).sum(1) / tau
    second = (s + d * star.log_base).logsumexp(1) - (s.gather(1, positives) * weights).sum(1)
    return (star.settings.gamma * first + second).mean()


def main() -> None:
    keep_allocator_warm()
    torch.manual_seed(0)
    settings = Settings()
    star = StarLoss(DIMENSION, settings.loss)
    queries = F.normalize(torch.randn(QUERIES, DIMENSION)).requires_grad_()
    keys = F.normalize(torch.randn(KEYS, DIMENSION))
    positives = torch.randint(KEYS, (QUERIES, NEIGHBORS + 1))
    weights = rank_weights(150, NEIGHBORS)
    queue = QueueShard(keys, 0, settings.runtime.loss_memory_mb)

    def ours() -> Tensor:
        terms = queue.loss(star, queries, positives, weights)
        return (terms.contrast + settings.loss.gamma * terms.divergence).mean()

    sides: dict[str, Callable[[], Tensor]] = {"matrix": ours}
    for name in BASELINES:
        sides[name] = partial(broadcast_loss, name, star, queries, keys, positives, weights)
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(1 + ROUNDS):
        values = []
        for name, side in sides.items():
            started = time.perf_counter()
            loss = side()
            loss.backward()
            seconds[name].append(time.perf_counter() - started)
            values.append(loss.item())
        assert max(values) - min(values) < 1e-4, "the sides compute different losses"
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    ratios = {name: round(value / medians["matrix"], 1) for name, value in medians.items()}
    rounded = {name: round(value, 4) for name, value in medians.items()}
    print(json.dumps({"threads": torch.get_num_threads(), "seconds": rounded, "ratio": ratios}))


if __name__ == "__main__":
    main()
