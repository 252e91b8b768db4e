"""Centroids of the fine categories (STAR, section 4.4)."""

import functools
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import euclidean_distances, pairwise_distances_argmin
from sklearn.preprocessing import normalize
from threadpoolctl import ThreadpoolController

from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery.sharing import Map, in_turn
from star_dist.discovery.ward import MIN_INERTIA, Forest, cluster_sums
from star_dist.sections import CategorySettings

# A label with many clusters grows by a tenth at a time, or the cost would be quadratic in K.
GROWTH_DIVISOR = 10
TREE_ROWS_PER_CLUSTER = 5

_thread_pools = functools.cache(ThreadpoolController)


class Centroids(NamedTuple):
    vectors: np.ndarray  # Unit vectors: [categories, D]
    parents: np.ndarray  # Each category's coarse label, or NO_LABEL
    places: np.ndarray | None = None  # Each one's row and column, if they form a SOM's grid


class Partition(NamedTuple):
    clusters: np.ndarray
    inertia: float


def find_centroids(
    embeddings: np.ndarray,
    labels: np.ndarray,
    settings: CategorySettings,
    seed: int,
    each: Map = in_turn,
) -> Centroids:
    """Return K centroids, ordered by coarse label and then by falling size.

    There are fewer than K only if there are fewer distinct embeddings.
    """
    labels = fill_labels(embeddings, labels)
    clusters = cluster_rows(embeddings, labels, settings, seed, each)
    return centroids_of(embeddings, labels, clusters)[0]


def cluster_rows(
    embeddings: np.ndarray,
    labels: np.ndarray,
    settings: CategorySettings,
    seed: int,
    each: Map = in_turn,
) -> np.ndarray:
    """Return each row's cluster, by k-means. Either every row has a label, or none has."""
    return clusterings(embeddings, labels, settings, seed, (0,), each)[0]


def clusterings(
    embeddings: np.ndarray,
    labels: np.ndarray,
    settings: CategorySettings,
    seed: int,
    extras: Sequence[int],
    each: Map = in_turn,
) -> list[np.ndarray]:
    """Return the same with so many more clusters in each label, for each of the `extras`.

    Only Ward's trees give that choice. Without them, the one result has K clusters.
    """
    assert isinstance(settings.count, int)
    count, restarts = settings.count, settings.restarts
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    found = []
    if settings.clustering == "per_coarse" and labels[0] != NO_LABEL:
        with _thread_pools().limit(limits=1):  # Many small fits are slower on several threads.
            if settings.start == "ward":
                found = _from_trees(embeddings, members, count, extras, each)
            if not found and len(members) > 1:
                # Each greedy choice depends on the last, so they are one piece of work.
                greedily = functools.partial(_greedily, embeddings, members, count, restarts)
                found = each(greedily, [seed])
    if not found:
        return [each(functools.partial(k_means, embeddings, count, restarts), [seed])[0].clusters]
    return [joined(members, parts) for parts in found]


def joined(members: Sequence[np.ndarray], parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return each row's cluster, given the rows of each label and their clusters inside it."""
    clusters, first = np.empty(sum(map(len, members)), dtype=np.int64), 0
    for rows, part in zip(members, parts, strict=True):
        clusters[rows] = first + np.unique(part, return_inverse=True)[1]
        first = clusters[rows].max() + 1
    return clusters


def centroids_of(
    embeddings: np.ndarray, labels: np.ndarray, clusters: np.ndarray
) -> tuple[Centroids, np.ndarray]:
    """Return the centroids, by coarse label and then by falling size, and each row's place there.

    A centroid is the mean of the rows that have its cluster's commonest label.
    """
    clusters = np.unique(clusters, return_inverse=True)[1]
    vectors, parents, sizes = [], [], []
    for cluster in np.unique(clusters):
        members = np.flatnonzero(clusters == cluster)
        present, counts = np.unique(labels[members], return_counts=True)
        parent = present[counts.argmax()]
        vectors.append(embeddings[members[labels[members] == parent]].mean(axis=0))
        parents.append(parent)
        sizes.append(len(members))
    order = np.lexsort((np.negative(sizes), parents))
    centroids = Centroids(normalize(np.stack(vectors))[order], np.array(parents)[order])
    return centroids, np.argsort(order)[clusters]


def k_means(embeddings: np.ndarray, count: int, restarts: int, seed: int) -> Partition:
    count = min(count, len(embeddings))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Duplicates.
        fitted = KMeans(count, n_init=restarts if count > 1 else 1, random_state=seed)
        fitted.fit(embeddings)
    # With too few distinct texts, k-means splits the copies of one by their rounding.
    centres = fitted.cluster_centers_.astype(np.float64)
    first_equal = (euclidean_distances(centres, squared=True) < MIN_INERTIA).argmax(axis=1)
    return Partition(first_equal[fitted.labels_], fitted.inertia_)


def fill_labels(embeddings: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Give each unlabelled row the label of its nearest labelled row, if there is any."""
    missing = labels == NO_LABEL
    if missing.all() or not missing.any():
        return labels
    nearest = pairwise_distances_argmin(embeddings[missing], embeddings[~missing])
    filled = labels.copy()
    filled[missing] = labels[~missing][nearest]
    return filled


def _from_trees(
    embeddings: np.ndarray, members: list[np.ndarray], count: int, extras: Sequence[int], each: Map
) -> list[list[np.ndarray]]:
    """Run k-means in each label from cuts of Ward's trees, unless they are too small to cut."""
    forest = Forest(embeddings, members, each)
    if forest.share < 1 and count * TREE_ROWS_PER_CLUSTER > forest.most_clusters:
        return []
    sizes, most = forest.sizes(count), forest.sizes(forest.most_clusters)

    def split(extra: int, label: int) -> np.ndarray:
        tree, size = forest.trees[label], np.clip(sizes[label] + extra, 1, most[label])
        cut = tree.cut(size)
        means = cluster_sums(embeddings[tree.rows], cut) / np.bincount(cut)[:, None]
        return KMeans(size, init=means, n_init=1).fit_predict(embeddings[members[label]])

    return [each(functools.partial(split, extra), range(len(members))) for extra in extras]


def _greedily(
    embeddings: np.ndarray, members: list[np.ndarray], count: int, restarts: int, seed: int
) -> list[np.ndarray]:
    """Start with a cluster a label, and give each further one to the label that gains most."""
    sizes = [1] * len(members)

    @functools.cache
    def partition(group: int, size: int) -> Partition:
        return k_means(embeddings[members[group]], size, restarts, seed)

    def offer(group: int) -> tuple[float, int]:
        """Return the label's loss of inertia for each added cluster, and how many to add."""
        added = min(max(1, sizes[group] // GROWTH_DIVISOR), count - sum(sizes))
        inertia = partition(group, sizes[group]).inertia
        if inertia < MIN_INERTIA:
            return -np.inf, 0
        return (inertia - partition(group, sizes[group] + added).inertia) / added, added

    while sum(sizes) < count:
        offers = [offer(group) for group in range(len(members))]
        best = int(np.argmax([gain for gain, _ in offers]))
        if offers[best][1] == 0:  # No label has any spread left.
            break
        sizes[best] += offers[best][1]
    return [partition(group, size).clusters for group, size in enumerate(sizes)]
