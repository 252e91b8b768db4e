"""Forming K categories from all the evidence, whatever their sizes."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from star_dist.discovery.clustering import cluster_rows, clusterings, joined
from star_dist.discovery.counting import fit_and_entropy
from star_dist.discovery.evidence import UNKNOWN, Evidence, keyword_vectors, reduced
from star_dist.discovery.merging import merged, merges_of
from star_dist.discovery.refining import Refiner
from star_dist.discovery.seeding import with_known
from star_dist.sections import CategorySettings

DIMENSIONS = 128
EXTRAS = (0, -1, 1, -2, 2)  # Each label is also tried with so many more clusters.
TRIAL_PIECES, TAIL_PIECES = 3, 4  # For each category: to judge the sizes, and to form a long tail
FEWEST_PIECES, MOST_PIECES = 40, 4000
PIECE_PASSES = 3
# On a long tail, evening out the sizes gains less than this share of the fit for each nat, and
# more by the share of the entropy that the tail lacks.
SLICE_GAIN, TAIL_GAIN = 0.12, 0.2
LEAST_ENTROPY = 0.3  # Sizes that differ by fewer nats are weak evidence, so slices are preferred.
GRAB_BAG_LOSS = 0.25  # In nats a row
RESTARTS = 3  # Refining makes up for the others.
KEYWORD_TRIES, KEYWORD_WEIGHT = 3, 1.55
MOST_AT_ONCE, GROUP_CATEGORIES = 200, 40


class Formed(NamedTuple):
    clusters: np.ndarray  # Each row's, numbered from 0
    sizes: str  # "even" or "uneven", as the settings say or as was concluded


def form_categories(evidence: Evidence, settings: CategorySettings, seed: int) -> Formed:
    """Return K clusters, or fewer if fewer rows are distinct."""
    count = settings.count
    assert isinstance(count, int)
    settings = settings.model_copy(update={"restarts": min(settings.restarts, RESTARTS)})
    former = _Former(evidence, settings, seed)
    if settings.sizes == "uneven" or (
        settings.sizes == "auto"
        and _has_long_tail(evidence, former.space, former.untrained, settings, seed)
    ):
        return Formed(former.tailed(), "uneven")
    if count <= MOST_AT_ONCE or not former.has_labels:
        return Formed(former.even(), "even")

    # So many categories do not fit one space, so a few labels at a time get axes of their own.
    # A label that is alone in its group also gets the further tries beside keywords.
    first = former.untrained
    del former
    members, parts = _groups(evidence.labels, first), []
    for rows in members:
        own = settings.model_copy(update={"count": len(np.unique(first[rows]))})
        parts.append(_Former(evidence.take(rows), own, seed).even())
    return Formed(joined(members, parts), "even")


class _Former:
    """Forms the categories of some rows, along those rows' principal axes."""

    def __init__(self, evidence: Evidence, settings: CategorySettings, seed: int) -> None:
        assert isinstance(settings.count, int)
        self._evidence, self._settings, self._seed = evidence, settings, seed
        self._count = settings.count
        self.has_labels = evidence.labels.min() < evidence.labels.max()
        self.space = reduced(evidence.untrained, DIMENSIONS)
        self._refiner = Refiner(evidence, self.space, self._count)

    @functools.cached_property
    def untrained(self) -> np.ndarray:
        """Return clusters of like size that owe nothing to training."""
        return next(self._refined_from(self.space))

    def even(self) -> np.ndarray:
        """Return the best clusters of like size.

        Training can break up a few broad categories, so the untrained space competes with it.
        """
        words, trained = self._evidence.words, reduced(self._evidence.trained, DIMENSIONS)
        candidates = [*self._refined_from(trained, EXTRAS if self.has_labels else (0,))]
        # With no labels to part the rows, k-means has more ways to go wrong. So it tries again,
        # beside the words that tell its last clusters apart.
        for _ in range(0 if self.has_labels or not words.nnz else KEYWORD_TRIES):
            keywords = keyword_vectors(words, candidates[-1])
            views = normalize(self.space), normalize(trained), KEYWORD_WEIGHT * keywords
            candidates += self._refined_from(np.hstack(views))
        # A partition does well under its own whitening, so the first and last tries share one.
        shared = candidates[0] if self.has_labels else self._count * candidates[0] + candidates[-1]
        return self._refiner.best_of([*candidates, self.untrained], shared)

    def tailed(self) -> np.ndarray:
        """Return clusters of any size, merged from small pieces."""
        evidence, wanted = self._evidence, TAIL_PIECES * self._count
        trained = reduced(evidence.trained, DIMENSIONS)
        pieces = small_pieces(evidence, trained, self.space, wanted, self._settings, self._seed)
        tailed = merged(pieces, merges_of(evidence, pieces), self._count)
        # Refining would hand a large category's outskirts to its small neighbours. It is needed
        # only to let the known categories grow around their answers.
        passes = PIECE_PASSES * bool((evidence.known != UNKNOWN).any())
        return self._refiner.refined(with_known(tailed, evidence, self._count), passes)

    def _refined_from(
        self, start: np.ndarray, extras: Sequence[int] = (0,)
    ) -> Iterator[np.ndarray]:
        evidence, refined = self._evidence, self._refiner.refined
        labels = evidence.labels.clip(min=0)  # Rows with no labels share one Ward tree.
        found = clusterings(start, labels, self._settings, self._seed, extras)
        for extra, clusters in zip(extras, found, strict=False):
            wanted = clusters.max() + 1 if extra else self._count
            clusters = refined(with_known(clusters, evidence, wanted))
            yield refined(clusters, even=True) if self._settings.sizes == "even" else clusters


def _groups(labels: np.ndarray, clusters: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each run of labels that has about `GROUP_CATEGORIES` of the clusters."""
    labels = np.unique_inverse(labels)[1]
    counts = np.bincount(labels[np.unique(clusters, return_index=True)[1]])
    groups = ((counts.cumsum() - 1) // GROUP_CATEGORIES)[labels]
    return [np.flatnonzero(groups == group) for group in np.unique(groups)]


def _has_long_tail(
    evidence: Evidence, space: np.ndarray, even: np.ndarray, settings: CategorySettings, seed: int
) -> bool:
    """Return whether the `even` clusters only slice those that merging small pieces gives.

    Evening out the sizes raises their entropy. Between real categories that buys a much closer
    fit, and between slices little. The gain counts as a share of the fit, since the rows of a noisy
    corpus fit every cluster loosely. Training draws any corpus into groups of one size, so only the
    untrained `space` is asked.

    Among noisy texts, merging can also heap up all that are vague. Those grab bags are much harder
    to tell apart than the even clusters, which real large categories are not.
    """
    count = int(even.max()) + 1
    pieces = small_pieces(evidence, space, space, TRIAL_PIECES * count, settings, seed)
    tailed = merged(pieces, merges_of(evidence, pieces), count)
    (even_fit, even_entropy), (fit, entropy) = (
        fit_and_entropy(normalize(space), own) for own in (even, tailed)
    )
    gained = even_entropy - entropy
    if gained < LEAST_ENTROPY:
        return False
    if even_fit - fit >= (SLICE_GAIN + TAIL_GAIN * gained / even_entropy) * gained * even_fit:
        return False
    refiner = Refiner(evidence, space, count)
    return refiner.recovery(even) - refiner.recovery(tailed) < GRAB_BAG_LOSS


def small_pieces(
    evidence: Evidence,
    start: np.ndarray,
    space: np.ndarray,
    wanted: int,
    settings: CategorySettings,
    seed: int,
) -> np.ndarray:
    """Return several times K clusters, so that a rare category has a chance of one to itself.

    They are found in the `start` space, and refined in the untrained `space`.
    """
    assert isinstance(settings.count, int)
    count = max(settings.count, min(max(wanted, FEWEST_PIECES), len(space) // 3, MOST_PIECES))
    chosen = settings.model_copy(update={"count": count, "restarts": 1})
    unanswered = evidence._replace(known=np.full(len(space), UNKNOWN))
    pieces = cluster_rows(start, evidence.labels, chosen, seed)
    return Refiner(unanswered, space, count).refined(pieces, PIECE_PASSES)
