"""Moving rows between clusters by all the evidence. Each pass costs rows × clusters of a label."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import log_softmax
from sklearn.preprocessing import normalize

from star_dist.categories.linear import SHARPNESS
from star_dist.discovery.clustering import joined
from star_dist.discovery.evidence import UNKNOWN, Evidence, WordModel, centroid_cosines, whitening

PASSES, PASSES_PER_WHITENING = 6, 3
EVEN_WORD_WEIGHT = 0.5
SINKHORN_STEPS = 30
LEAST_LOG_CHANCE = -5.0  # A few stray rows must not decide between partitions.
FEWEST_ROWS = 5  # A smaller cluster says too little without each row, so its rows stay.


class Refiner:
    """Refines and judges partitions of one sample, in which no cluster spans two labels."""

    def __init__(self, evidence: Evidence, space: np.ndarray, count: int) -> None:
        self._space, self._is_known = space, evidence.known != UNKNOWN
        self._model = WordModel(evidence.words, count)
        members = (np.flatnonzero(evidence.labels == own) for own in np.unique(evidence.labels))
        self._labels = [(rows, evidence.words[rows]) for rows in members]

    def refined(self, clusters: np.ndarray, passes: int = PASSES, even: bool = False) -> np.ndarray:
        """Return better clusters, numbered from 0. None is emptied, and known rows stay.

        With `even`, the clusters of a label are pushed to the same size.
        """
        clusters = np.unique(clusters, return_inverse=True)[1]
        for number in range(passes):
            if number % PASSES_PER_WHITENING == 0:
                whitened = self._whitened(clusters)
            for rows, ids, own, by_words in self._word_scores(clusters):
                sizes = np.bincount(own)
                scores = SHARPNESS * centroid_cosines(whitened[rows], own)
                if even:
                    scores = _balanced(scores + EVEN_WORD_WEIGHT * by_words)
                else:
                    scores += by_words
                stays = self._is_known[rows] | (sizes[own] < FEWEST_ROWS)
                moved = np.where(stays, own, scores.argmax(axis=1))
                while (emptied := np.bincount(moved, minlength=len(ids)) == 0).any():
                    moved = np.where(emptied[own], own, moved)
                clusters[rows] = ids[moved]
        return clusters

    def best_of(self, candidates: Sequence[np.ndarray], judge: np.ndarray) -> np.ndarray:
        """Take each label's clusters from the candidate that fits it best.

        The result has as many clusters as the first candidate, so the choice is a knapsack problem.
        All are judged under the whitening of the `judge` partition.
        """
        spaces = normalize(self._space), self._whitened(np.unique_inverse(judge)[1])
        offers = zip(*(self._fits(own, spaces) for own in candidates), strict=True)
        best: dict[int, tuple[float, list[np.ndarray]]] = {0: (0, [])}  # By the number of clusters
        for own in offers:
            before, best = best, {}
            for (count, (total, parts)), (fit, size, part) in itertools.product(
                before.items(), own
            ):
                if count + size not in best or total + fit > best[count + size][0]:
                    best[count + size] = total + fit, [*parts, part]
        return joined([rows for rows, _ in self._labels], best[candidates[0].max() + 1][1])

    def recovery(self, clusters: np.ndarray) -> float:
        """Return the mean log of the chance that a row gets of its own cluster, from the others.

        The chance goes by the clusters' centroids, words and sizes.
        """
        directions, total = normalize(self._space), 0.0
        for rows, _, own, by_words in self._word_scores(clusters):
            logits = SHARPNESS * centroid_cosines(directions[rows], own) + by_words
            chances = log_softmax(logits + np.log(np.bincount(own), dtype=np.float32), axis=1)
            total += chances[np.arange(len(own)), own].clip(min=LEAST_LOG_CHANCE).sum(dtype=float)
        return total / len(clusters)

    def _fits(
        self, clusters: np.ndarray, spaces: Sequence[np.ndarray]
    ) -> Iterator[tuple[float, int, np.ndarray]]:
        """Yield how well each label's clusters predict left-out rows, their number, and them."""
        for rows, ids, own, by_words in self._word_scores(clusters):
            places = np.arange(len(own)), own
            cosines = np.mean([centroid_cosines(space[rows], own)[places] for space in spaces], 0)
            yield (SHARPNESS * cosines + by_words[places]).sum(dtype=float), len(ids), own

    def _whitened(self, clusters: np.ndarray) -> np.ndarray:
        return normalize(self._space @ whitening(self._space, clusters))

    def _word_scores(self, clusters: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield each label's rows and clusters, each row's place among those, and its scores."""
        for rows, words in self._labels:
            ids, own = np.unique(clusters[rows], return_inverse=True)
            yield rows, ids, own, self._model.scores(words, own)


def _balanced(scores: np.ndarray) -> np.ndarray:
    """Add to each cluster's scores what gives them all the same size (Sinkhorn-Knopp)."""
    chances = np.exp(scores - scores.max(axis=1, keepdims=True), dtype=np.float64)
    factors = np.ones(scores.shape[1])
    for _ in range(SINKHORN_STEPS):
        factors = 1 / (chances.T @ (1 / (chances @ factors)) + 1e-9)
        factors /= factors.mean()
    return scores + np.log(factors)
