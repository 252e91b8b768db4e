"""Fitting the linear head, which assigns a text by its trained and untrained embeddings."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from star_dist.categories.linear import SHARPNESS, Head
from star_dist.discovery.evidence import principal_axes, whitening
from star_dist.discovery.ward import cluster_sums

DIMENSIONS, QUICK_DIMENSIONS = 512, 256  # Teaching fits a head again in every round.
SHRINKAGE = 0.5
INVERSE_PENALTY = 10.0
RARE_POWER = 0.5  # A row weighs its category's size to the minus this, so rare ones are not lost.
GROUP_SCALE = 0.3
STEPS = 40
MARGIN = 1e-3
MOST_CHANCES = 30_000_000
DISCRIMINANT_SHRINKAGE = 0.05
WHITENED_ROWS, KEPT_ROWS_PER_CLUSTER = 50_000, 20


def fit_head(features: np.ndarray, clusters: np.ndarray) -> Head:
    """Return a logistic regression of the `clusters`, under which each of them keeps a row.

    A regression holds a chance for every row and cluster. Where those are too many, the head is a
    linear discriminant, which is nearly as accurate. The rows must be in random order.
    """
    if len(clusters) * (clusters.max() + 1) > MOST_CHANCES:
        members = (np.flatnonzero(clusters == own) for own in np.unique(clusters))
        some = np.concatenate([rows[:KEPT_ROWS_PER_CLUSTER] for rows in members])
        return _keeping_each(_discriminant(features, clusters), features[some], clusters[some])
    head, offsets = fit_head_with_offsets(
        features, clusters, np.zeros_like(clusters), 1, DIMENSIONS
    )
    return _keeping_each(head._replace(biases=head.biases + offsets[0]), features, clusters)


def fit_head_with_offsets(
    features: np.ndarray,
    clusters: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray | float,
    dimensions: int = QUICK_DIMENSIONS,
) -> tuple[Head, np.ndarray]:
    """Return such a head, and what each row's group adds to its scores: [groups, clusters]."""
    sizes, group_count = np.bincount(clusters), groups.max() + 1
    if len(sizes) == 1:
        zeros = np.zeros((group_count, features.shape[1]), np.float32)
        return Head(zeros[:1], zeros[0, :1]), zeros[:, :1].copy()
    mean, axes = principal_axes(features, dimensions)
    inputs = (features - mean) @ axes
    scaling = whitening(inputs, clusters, SHRINKAGE)
    inputs = inputs @ scaling
    norm = max(np.sqrt(np.square(inputs).sum(axis=1).mean()), np.float32(1e-6))
    indicators = np.eye(group_count, dtype=np.float32) * (GROUP_SCALE if group_count > 1 else 0)
    balanced = weights * sizes[clusters] ** -RARE_POWER
    balanced = (balanced / balanced.mean()).astype(np.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        fitted = LogisticRegression(C=INVERSE_PENALTY, max_iter=STEPS, tol=1e-5)
        fitted.fit(np.hstack([inputs / norm, indicators[groups]]), clusters, balanced)
    slopes, biases = fitted.coef_, fitted.intercept_
    if len(sizes) == 2:  # scikit-learn then scores only the second against the first.
        slopes, biases = np.vstack([-slopes, slopes]) / 2, np.append(-biases, biases) / 2
    offsets = indicators @ slopes[:, -group_count:].T
    slopes = slopes[:, :-group_count] @ (axes @ scaling / norm).T
    slopes, biases, offsets = (
        np.ascontiguousarray(own / SHARPNESS, np.float32)
        for own in (slopes, biases - slopes @ mean, offsets)
    )
    return Head(slopes, biases), offsets


def _discriminant(features: np.ndarray, clusters: np.ndarray) -> Head:
    """Return the head that takes a row's cosine to each centroid, both centred and whitened."""
    first, mean = slice(WHITENED_ROWS), features.mean(axis=0, dtype=np.float64)
    scaling = whitening(features[first], clusters[first], DISCRIMINANT_SHRINKAGE)
    centroids = cluster_sums(features, clusters) / np.bincount(clusters)[:, None]
    norm = np.linalg.norm((features[first] - mean.astype(np.float32)) @ scaling, axis=1).mean()
    slopes = normalize((centroids - mean) @ scaling) @ scaling.T / max(norm, 1e-6)
    return Head(slopes.astype(np.float32), (-slopes @ mean).astype(np.float32))


def _keeping_each(head: Head, features: np.ndarray, clusters: np.ndarray) -> Head:
    """Raise the bias of each category that wins no row, until it wins the likeliest of its own."""
    scores = head.scores(features)
    for _ in range(len(head.biases)):
        best = scores.max(axis=1)
        wins = np.bincount(scores.argmax(axis=1), minlength=len(head.biases))
        if wins.all():
            break
        for category in np.flatnonzero(wins == 0):
            shortfall = (best - scores[:, category])[clusters == category].min() + MARGIN
            head.biases[category] += shortfall
            scores[:, category] += shortfall
    return head
