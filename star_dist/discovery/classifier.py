"""Fitting the linear head, which assigns a text by its trained and untrained embeddings."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from star_dist.categories.linear import SHARPNESS, Head
from star_dist.discovery.evidence import principal_axes, whitening

DIMENSIONS, QUICK_DIMENSIONS = 512, 256  # Teaching fits a head again in every round.
SHRINKAGE = 0.5
INVERSE_PENALTY = 10.0
RARE_POWER = 0.5  # A row weighs its category's size to the minus this, so rare ones are not lost.
GROUP_SCALE = 0.3
STEPS = 40
MARGIN = 1e-3


def fit_head(features: np.ndarray, clusters: np.ndarray) -> Head:
    """Return a logistic regression of the `clusters`, under which each of them keeps a row."""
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
