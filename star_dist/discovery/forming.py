"""Forming K categories from all the evidence, whatever their sizes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from star_dist.discovery.clustering import cluster_rows, clusterings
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


class Formed(NamedTuple):
    clusters: np.ndarray  # Each row's, numbered from 0
    sizes: str  # "even" or "uneven", as the settings say or as was concluded


def form_categories(evidence: Evidence, settings: CategorySettings, seed: int) -> Formed:
    """Return K clusters, or fewer if fewer rows are distinct. The rows must be in random order."""
    count = settings.count
    assert isinstance(count, int)
    settings = settings.model_copy(update={"restarts": min(settings.restarts, RESTARTS)})
    space = reduced(evidence.untrained, DIMENSIONS)
    trained, refiner = reduced(evidence.trained, DIMENSIONS), Refiner(evidence, space, count)

    def refined_from(start: np.ndarray, extras: Sequence[int] = (0,)) -> Iterator[np.ndarray]:
        found = clusterings(start, evidence.labels, settings, seed, extras)
        for extra, clusters in zip(extras, found, strict=False):
            wanted = clusters.max() + 1 if extra else count
            clusters = refiner.refined(with_known(clusters, evidence, wanted))
            yield refiner.refined(clusters, even=True) if settings.sizes == "even" else clusters

    # Training can break up a few broad categories, so the untrained space competes with it.
    untrained = None if settings.sizes == "uneven" else next(refined_from(space))
    if untrained is None or (
        settings.sizes == "auto" and _has_long_tail(evidence, space, untrained, settings, seed)
    ):
        pieces = small_pieces(evidence, trained, space, TAIL_PIECES * count, settings, seed)
        tailed = merged(pieces, merges_of(evidence, pieces), count)
        # Refining would hand a large category's outskirts to its small neighbours. It is needed
        # only to let the known categories grow around their answers.
        passes = PIECE_PASSES * bool((evidence.known != UNKNOWN).any())
        return Formed(refiner.refined(with_known(tailed, evidence, count), passes), "uneven")

    has_labels = evidence.labels.min() < evidence.labels.max()
    candidates = [*refined_from(trained, EXTRAS if has_labels else (0,))]
    # With no labels to part the rows, k-means has more ways to go wrong. So it tries again, beside
    # the words that tell its last clusters apart.
    for _ in range(0 if has_labels or not evidence.words.nnz else KEYWORD_TRIES):
        keywords = keyword_vectors(evidence.words, candidates[-1])
        views = normalize(space), normalize(trained), KEYWORD_WEIGHT * keywords
        candidates += refined_from(np.hstack(views))
    # A partition does well under its own whitening, so the first and last tries share one.
    shared = candidates[0] if has_labels else count * candidates[0] + candidates[-1]
    return Formed(refiner.best_of([*candidates, untrained], shared), "even")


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
