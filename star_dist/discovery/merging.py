"""Joining small pieces into categories of any size, as a long tail needs.

k-means and Ward's cost both slice a large category, since that removes the most inertia. Here the
sizes count only with a small power, so slices that look alike join before a rare topic does.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from star_dist.discovery.evidence import Evidence
from star_dist.discovery.ward import cluster_sums

SIZE_POWER = 0.15
WORD_WEIGHT = 2.0
# Short requests of one kind share their wording. Long texts of any kind share most of theirs.
SHORT_TEXT_WORDS = 15


class Merge(NamedTuple):
    cost: float  # No later merge of the same label costs less.
    kept: int
    joined: int


def merges_of(
    evidence: Evidence, pieces: np.ndarray, size_power: float = SIZE_POWER
) -> list[Merge]:
    """Return the merges that join the `pieces` of each label into one, from the cheapest."""
    words, sizes = evidence.words, np.bincount(pieces).astype(np.float64)
    views = [(1.0, cluster_sums(evidence.untrained, pieces))]
    if words.nnz:
        weight = WORD_WEIGHT * min(1, SHORT_TEXT_WORDS * len(pieces) / words.nnz)
        views.append((weight, cluster_sums(normalize(words), pieces)))
    merges = []
    for label in np.unique(evidence.labels):
        own = np.unique(pieces[evidence.labels == label])
        products = [(weight, _products(sums[own])) for weight, sums in views]
        found = _agglomerate(products, sizes[own], size_power)
        merges += [Merge(cost, own[kept], own[joined]) for cost, kept, joined in found]
    return sorted(merges, key=lambda merge: merge.cost)


def merged(pieces: np.ndarray, merges: list[Merge], count: int) -> np.ndarray:
    """Return each row's cluster, once the cheapest merges have left `count` clusters."""
    clusters = np.arange(pieces.max() + 1)
    for merge in merges[: max(0, len(clusters) - count)]:
        clusters[clusters == merge.joined] = merge.kept
    return np.unique(clusters, return_inverse=True)[1][pieces]


def _products(sums: np.ndarray | sparse.csr_array) -> np.ndarray:
    products = sums @ sums.T
    return products if isinstance(products, np.ndarray) else products.toarray()


def _agglomerate(
    products: list[tuple[float, np.ndarray]], sizes: np.ndarray, size_power: float
) -> list[Merge]:
    """Merge greedily. A cluster is the sum of its rows, so only their products are needed."""
    is_alive = np.ones(len(sizes), bool)

    def costs_of(one: int) -> np.ndarray:
        distances = sum(
            weight * (1 - own[one] / np.sqrt(own[one, one] * own.diagonal() + 1e-9))
            for weight, own in products
        )
        costs = distances * (sizes[one] * sizes / (sizes[one] + sizes)) ** size_power
        costs[~is_alive] = costs[one] = np.inf
        return costs

    costs = np.stack([costs_of(one).astype(np.float32) for one in range(len(sizes))])
    nearest, highest, merges = costs.argmin(axis=1), 0.0, []
    for _ in range(len(sizes) - 1):
        kept = int(costs[np.arange(len(sizes)), nearest].argmin())
        joined = int(nearest[kept])
        highest = max(highest, float(costs[kept, joined]))
        merges.append(Merge(highest, kept, joined))
        for _, own in products:
            own[kept] += own[joined]
            own[:, kept] += own[:, joined]
        sizes[kept], is_alive[joined] = sizes[kept] + sizes[joined], False
        costs[joined] = costs[:, joined] = np.inf
        costs[kept] = costs[:, kept] = costs_of(kept)
        stale = np.append(np.flatnonzero(is_alive & np.isin(nearest, (kept, joined))), kept)
        nearest[stale] = costs[stale].argmin(axis=1)
    return merges
