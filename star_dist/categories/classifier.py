"""Fitting the linear head, which assigns a text with neither its words nor its coarse label."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from star_dist.categories.evidence import principal_axes, whitening
from star_dist.categories.linear import SHARPNESS, Head

DIMENSIONS = 256
SHRINKAGE = 0.5
INVERSE_PENALTY = 10.0
RARE_POWER = 0.5  # A row weighs its category's size to the minus this, so rare ones are not lost.
STEPS = 40
MARGIN = 1e-3


def fit_head(features: np.ndarray, clusters: np.ndarray) -> Head:
    """Return a logistic regression of the `clusters`, under which each of them keeps a row."""
    sizes = np.bincount(clusters)
    if len(sizes) == 1:
        return Head(np.zeros((1, features.shape[1]), np.float32), np.zeros(1, np.float32))
    mean, axes = principal_axes(features, DIMENSIONS)
    inputs = (features - mean) @ axes
    scaling = whitening(inputs, clusters, SHRINKAGE)
    inputs = inputs @ scaling
    norm = np.sqrt(np.square(inputs).sum(axis=1).mean())
    weights = sizes[clusters] ** -RARE_POWER
    weights = (weights / weights.mean()).astype(np.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        fitted = LogisticRegression(C=INVERSE_PENALTY, max_iter=STEPS, tol=1e-5)
        fitted.fit(inputs / norm, clusters, weights)
    slopes, biases = fitted.coef_, fitted.intercept_
    if len(sizes) == 2:  # scikit-learn then scores only the second against the first.
        slopes, biases = np.vstack([-slopes, slopes]) / 2, np.append(-biases, biases) / 2
    slopes = slopes @ (axes @ scaling / norm).T
    head = Head(*((own / SHARPNESS).astype(np.float32) for own in (slopes, biases - slopes @ mean)))
    return _keeping_each(head, features, clusters)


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
