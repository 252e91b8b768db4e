"""An estimate of K: cut Ward's tree of each coarse label at many heights, and score each cut.

The score is the likelihood of a mixture on the sphere: how close each row is to the centroid of the
others in its cluster, less what it costs to name that cluster. A rare category costs little, so the
score does not favour even sizes.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import entropy
from sklearn.preprocessing import normalize

from star_dist.discovery.clustering import fill_labels
from star_dist.discovery.evidence import reduced
from star_dist.discovery.ward import Forest, Tree, cluster_sums

DIMENSIONS = 128
FEWEST_ROWS_PER_CATEGORY = 8
MOST_CATEGORIES = 1000
GROWTH = 1.07  # From one candidate to the next
REFINEMENTS = 4
ENTROPY_WEIGHT = 0.11
# A cut's shortfall is how far it scores below the best, as a share of the rows' distance from their
# centroids. People part texts more finely than the score does, so finer cuts may fall further.
COARSER_SHORTFALL, CHOSEN_SHORTFALL, FINER_SHORTFALL = 0.01, 0.025, 0.06
HOPELESS = 0.06  # Once the score has fallen this far below the best, finer cuts are not tried.


class Cut(NamedTuple):
    score: float
    spread: float  # The mean cosine distance of a row from its centroid


def score_counts(embeddings: np.ndarray, labels: np.ndarray) -> dict[int, Cut]:
    """Score each candidate for K, in rising order."""
    labels, centred = fill_labels(embeddings, labels), reduced(embeddings, DIMENSIONS)
    forest = Forest(centred, [np.flatnonzero(labels == label) for label in np.unique(labels)])
    trees, directions = forest.trees, normalize(centred)
    kept = directions[np.concatenate([tree.rows for tree in trees])]
    most = min(len(kept) // FEWEST_ROWS_PER_CATEGORY, MOST_CATEGORIES, forest.most_clusters)

    cuts: dict[int, Cut] = {}
    count = len(trees)
    while count <= most or not cuts:
        sizes = forest.sizes(count)
        starts = np.cumsum(sizes) - sizes
        parts = [a + _cut(directions, t, n) for t, n, a in zip(trees, sizes, starts, strict=True)]
        clusters = np.unique(np.concatenate(parts), return_inverse=True)[1]
        fit, cost = fit_and_entropy(kept, clusters)
        cuts[count] = Cut(fit - ENTROPY_WEIGHT * cost, 1 - fit)
        if cuts[count].score < max(cuts.values()).score - HOPELESS:
            break
        count = max(count + 1, round(count * GROWTH))
    return cuts


def fit_and_entropy(directions: np.ndarray, clusters: np.ndarray) -> tuple[float, float]:
    """Return the mean cosine of a row to the others of its cluster, and the sizes' entropy."""
    sums, sizes = cluster_sums(directions, clusters), np.bincount(clusters)
    others = normalize(sums[clusters] - directions) * (sizes[clusters] > 1)[:, None]
    return float(np.vecdot(directions, others).mean()), float(entropy(sizes))


def plausible_counts(cuts: dict[int, Cut]) -> list[int]:
    """Return the candidates between which the true K is likely to lie, in rising order."""
    lowest, highest = min(_within(cuts, COARSER_SHORTFALL)), max(_within(cuts, FINER_SHORTFALL))
    return [count for count in cuts if lowest <= count <= highest]


def choose_count(cuts: dict[int, Cut]) -> int:
    """Return the largest K that ties with the best, since merging is easier than splitting."""
    return max(_within(cuts, CHOSEN_SHORTFALL))


def _within(cuts: dict[int, Cut], shortfall: float) -> list[int]:
    best = max(cuts.values())
    return [n for n, cut in cuts.items() if best.score - cut.score <= shortfall * abs(best.spread)]


def _cut(embeddings: np.ndarray, tree: Tree, size: int) -> np.ndarray:
    """Return the tree's rows in `size` clusters, after a few steps of k-means."""
    own, clusters = embeddings[tree.rows], tree.cut(size)
    for _ in range(REFINEMENTS):
        clusters = (own @ normalize(cluster_sums(own, clusters)).T).argmax(axis=1)
    return clusters
