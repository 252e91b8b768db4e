"""A search's label-free objective: how well one fixed classifier recovers a trial's categories."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.stats import entropy
from sklearn.preprocessing import normalize

from star_dist.config import Settings
from star_dist.discovery.clustering import fill_labels
from star_dist.discovery.counting import fit_and_entropy
from star_dist.discovery.evidence import UNKNOWN, Evidence, reduced
from star_dist.discovery.forming import form_categories
from star_dist.discovery.refining import Refiner
from star_dist.naming.words import word_matrix

DIMENSIONS = 128
EVENNESS_WEIGHT, COHESION_WEIGHT = 0.5, 0.5


class Judge:
    """Scores partitions of the same rows by nothing that a trial has learned.

    Args:
        views: the rows under each untrained encoder of the search. All count alike.
        labels: the rows' coarse labels.
        texts: their cleaned texts.
        settings: those of the first trial.
        compares_counts: whether the trials differ in K.
    """

    def __init__(
        self,
        views: Sequence[np.ndarray],
        labels: np.ndarray,
        texts: list[str],
        settings: Settings,
        compares_counts: bool = False,
    ) -> None:
        self._space = normalize(np.hstack([normalize(reduced(v, DIMENSIONS)) for v in views]))
        labels, words = fill_labels(self._space, labels), word_matrix(texts)
        untrained = np.hstack(views)
        evidence = Evidence(untrained, untrained, labels, words, np.full(len(texts), UNKNOWN))
        self._refiner = Refiner(evidence, self._space, settings.category_count)
        # A trial that concluded this for itself could merge its way to a better score.
        formed = form_categories(evidence, settings.categories, settings.seed)
        self._is_even = formed.sizes == "even"
        self._compares_counts = compares_counts

    def score(self, categories: np.ndarray, count: int) -> float:
        """Return a score from 0 to 1 for the rows' `categories`, of which there may be `count`.

        It is the geometric mean of the chance that a row gets of its own category, from the other
        rows' centroids, words and sizes. Large categories are easy to recover. So unequal sizes
        cost something unless there is a long tail, and loose categories do where K differs.
        """
        score = math.exp(self._refiner.recovery(categories))
        if self._is_even:
            score *= (math.exp(entropy(np.bincount(categories))) / count) ** EVENNESS_WEIGHT
        if self._compares_counts:
            score *= max(0, fit_and_entropy(self._space, categories)[0]) ** COHESION_WEIGHT
        return score
