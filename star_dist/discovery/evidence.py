"""All that is known of a sample's rows, and the spaces in which they are compared."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from star_dist.discovery.ward import cluster_sums

UNKNOWN = -1
SHRINKAGE = 0.2
SMOOTHING_SHARE, LEAST_SMOOTHING = 0.35, 100.0  # In words: a share of those of a mean cluster
SHORT_TEXT_WORDS = 10
WORD_DIMENSIONS = 128
SMOOTHING_ROWS = 10


class Evidence(NamedTuple):
    trained: np.ndarray  # Unit vectors: [rows, D]
    untrained: np.ndarray  # The same, if the encoder itself trained
    labels: np.ndarray  # Coarse labels. Either every row has one, or none has.
    words: sparse.csr_array  # 1 where a row has a word: [rows, words]
    known: np.ndarray  # The number of each row's answer, or UNKNOWN

    def take(self, rows: np.ndarray) -> "Evidence":
        """Return what is known of some rows, with only the words that two of them have."""
        own = Evidence(*(column[rows] for column in self))
        return own._replace(words=own.words[:, own.words.sum(axis=0) > 1])


def principal_axes(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of `vectors`, and the directions in which they vary most: [D, count]."""
    mean = vectors.mean(axis=0)
    centred = vectors - mean
    return mean, np.linalg.eigh(centred.T @ centred)[1][:, : -count - 1 : -1]


def reduced(vectors: np.ndarray, count: int) -> np.ndarray:
    mean, axes = principal_axes(vectors, count)
    return (vectors - mean) @ axes


def whitening(
    vectors: np.ndarray, clusters: np.ndarray, shrinkage: float = SHRINKAGE
) -> np.ndarray:
    """Return the map that shrinks the directions in which rows vary inside their clusters."""
    sizes = np.bincount(clusters).clip(min=1).astype(vectors.dtype)
    residuals = vectors - (cluster_sums(vectors, clusters) / sizes[:, None])[clusters]
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(vectors))
    variances = (1 - shrinkage) * variances.clip(min=0) + shrinkage * variances.mean()
    return axes / np.sqrt(variances + 1e-4 * np.square(vectors).mean() + 1e-12)


def centroid_cosines(vectors: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return each unit vector's cosine to each centroid, its own taken without it: [rows, K]."""
    sums, own = cluster_sums(vectors, clusters), (np.arange(len(clusters)), clusters)
    norms, dots = np.linalg.norm(sums, axis=1), vectors @ sums.T
    without = np.sqrt((norms[clusters] ** 2 - 2 * dots[own] + 1).clip(min=1e-4))
    left_out = ((dots[own] - 1) / without).clip(-1, 1)
    dots /= norms.clip(min=1e-6)
    dots[own] = left_out
    return dots


class WordModel:
    """Naive Bayes over the words of a sample, smoothed towards the whole of it."""

    def __init__(self, words: sparse.csr_array, count: int) -> None:
        self._smoothing = max(LEAST_SMOOTHING, SMOOTHING_SHARE * words.nnz / count)
        self._expected = words.sum(axis=0) * np.float32(self._smoothing / max(1, words.nnz))

    def scores(self, words: sparse.csr_array, clusters: np.ndarray) -> np.ndarray:
        """Return how much likelier each row is in each cluster than anywhere: [rows, K].

        A row's own cluster is counted without it. The words of a long text are far from
        independent, so its score is scaled down.
        """
        counts, lengths = cluster_sums(words, clusters), np.diff(words.indptr).astype(np.float32)
        totals = counts.sum(axis=1) / self._smoothing
        gains = counts.copy()
        gains.data = np.log1p(gains.data / self._expected[gains.indices])
        scores = (words @ gains.T).toarray() - lengths[:, None] * np.log1p(totals)
        if words.nnz:
            rows = np.repeat(np.arange(len(clusters)), np.diff(words.indptr))
            counts.sort_indices()
            others = (counts[clusters[rows], words.indices] - 1) / self._expected[words.indices]
            own = np.bincount(rows, np.log1p(others), len(clusters))
            own -= lengths * np.log1p(totals[clusters] - lengths / self._smoothing)
            scores[np.arange(len(clusters)), clusters] = own
        return scores / np.maximum(1, lengths / SHORT_TEXT_WORDS)[:, None] ** 1.5


def keyword_vectors(words: sparse.csr_array, clusters: np.ndarray) -> np.ndarray:
    """Return vectors in which each word weighs as much as it says about the clusters."""
    counts, shares = cluster_sums(words, clusters).tocoo(), np.bincount(clusters) / len(clusters)
    totals = words.sum(axis=0) + SMOOTHING_ROWS
    # This is the divergence of a word's clusters from all rows'. Most clusters lack the word.
    absent = SMOOTHING_ROWS / totals
    chances = (counts.data + SMOOTHING_ROWS * shares[counts.row]) / totals[counts.col]
    present = np.bincount(counts.col, chances * np.log(chances / shares[counts.row]), len(totals))
    lacking = 1 - np.bincount(counts.col, shares[counts.row], len(totals))
    weights = (present + lacking * absent * np.log(absent)).astype(np.float32)
    count = min(WORD_DIMENSIONS, 3 * len(shares) + 10, *words.shape)
    left, values, _ = randomized_svd(normalize(words * weights), count, n_iter=3, random_state=0)
    return (left * values).astype(np.float32)
