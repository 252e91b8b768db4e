"""DOWN's positives (STAR, section 4.2): a row and its nearest neighbours, weighted by rank."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from star_dist import collectives
from star_dist.neighbors.protocol import NeighborSearch
from star_dist.queue.exact import QueueShard

QUERIES_PER_SEARCH = 4096


def find_positives(queue: QueueShard, search: NeighborSearch, k: int) -> np.ndarray:
    """Return the slots of each local row's positives, [rows, k + 1]: itself, then its neighbours.

    Every rank must call this. The whole queue must hold more than k keys.
    """
    keys = queue.keys.cpu().numpy()
    if queue.keys.is_cuda:
        torch.cuda.empty_cache()  # FAISS shares the device, and cannot use what torch has cached.
    search.index(keys, queue.start)
    collectives.barrier()  # No shard is searched before it is indexed.
    positives = np.empty((len(keys), k + 1), dtype=np.int32)
    # Every rank searches equally often, since a search may be a collective.
    for first in range(0, max(collectives.all_gather_objects(len(keys))), QUERIES_PER_SEARCH):
        block = slice(first, first + QUERIES_PER_SEARCH)
        found = search.nearest(keys[block], k + 1)
        positives[block] = _self_first(found, queue.start + first + np.arange(len(found)))
    collectives.barrier()  # No shard is released while another rank still searches it.
    search.release()
    return positives


def _self_first(found: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Among identical texts, a search may return a row late in its own list, or not at all."""
    dropped = found == slots[:, None]
    dropped[:, -1] |= ~dropped.any(axis=1)
    return np.column_stack([slots, found[~dropped].reshape(len(found), found.shape[1] - 1)])


def alpha_at(alphas: Sequence[float], number: int, rounds: int) -> float:
    """α for a round counted from 0. Each value takes an equal part of the run's rounds."""
    return alphas[number * len(alphas) // rounds]


def rank_weights(alpha: float, k: int) -> Tensor:
    """ω ∝ α^(−rank/k) for the ranks 0 to k, summing to 1."""
    weights = alpha ** -torch.linspace(0, 1, k + 1, dtype=torch.float64)
    return (weights / weights.sum()).float()
