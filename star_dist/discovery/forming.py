"""Forming K categories from all the evidence, whatever their sizes."""

from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery.clustering import cluster_rows
from star_dist.discovery.counting import fit_and_entropy
from star_dist.discovery.evidence import UNKNOWN, Evidence, keyword_vectors, reduced
from star_dist.discovery.merging import merged, merges_of
from star_dist.discovery.refining import Refiner
from star_dist.discovery.seeding import with_known
from star_dist.sections import CategorySettings

DIMENSIONS = 128
PIECES_PER_CATEGORY, FEWEST_PIECES, MOST_PIECES = 3, 40, 4000
PIECE_PASSES = 3
# On a long tail, evening out the sizes gains less than this share of the fit for each nat, and
# more by the share of the entropy that the tail lacks.
SLICE_GAIN, TAIL_GAIN = 0.12, 0.2
LEAST_ENTROPY = 0.3  # Sizes that differ by fewer nats are weak evidence, so slices are preferred.
RESTARTS = 3  # Refining makes up for the others.
KEYWORD_WEIGHT = 1.1


class Formed(NamedTuple):
    clusters: np.ndarray  # Each row's, numbered from 0
    sizes: str  # "even" or "uneven", as the settings say or as was concluded


def form_categories(evidence: Evidence, settings: CategorySettings, seed: int) -> Formed:
    """Return K clusters, or fewer if fewer rows are distinct. The rows must be in random order."""
    count = settings.count
    assert isinstance(count, int)
    settings = settings.model_copy(update={"restarts": min(settings.restarts, RESTARTS)})
    space = reduced(evidence.untrained, DIMENSIONS)
    refiner = Refiner(evidence, space, count)

    def refined_from(start: np.ndarray) -> np.ndarray:
        clusters = with_known(cluster_rows(start, evidence.labels, settings, seed), evidence, count)
        clusters = refiner.refined(clusters)
        return refiner.refined(clusters, even=True) if settings.sizes == "even" else clusters

    candidates = [] if settings.sizes == "uneven" else [refined_from(space)]
    if settings.sizes != "even":
        pieces = small_pieces(evidence, space, settings, seed)
        if not candidates or _has_long_tail(evidence, space, pieces, candidates[0], count):
            tailed = merged(pieces, merges_of(evidence, pieces), count)
            # Refining would hand a large category's outskirts to its small neighbours. It is
            # needed only to let the known categories grow around their answers.
            passes = PIECE_PASSES * bool((evidence.known != UNKNOWN).any())
            return Formed(refiner.refined(with_known(tailed, evidence, count), passes), "uneven")

    # Training can break up a few broad categories, so the untrained space competes with it.
    trained = reduced(evidence.trained, DIMENSIONS)
    candidates.append(refined_from(trained))
    # A few words may tell two topics apart. Without labels to part the rows, k-means has more ways
    # to go wrong, so it has a second try from the first's words.
    for _ in range(bool(evidence.words.nnz) * (2 if evidence.labels[0] == NO_LABEL else 1)):
        keywords = keyword_vectors(evidence.words, candidates[-1])
        candidates.append(refined_from(np.hstack([trained, KEYWORD_WEIGHT * keywords])))
    return Formed(max(candidates, key=refiner.fit), "even")


def _has_long_tail(
    evidence: Evidence, space: np.ndarray, pieces: np.ndarray, even: np.ndarray, count: int
) -> bool:
    """Return whether the `even` clusters only slice those that merging the `pieces` gives.

    Evening out the sizes raises their entropy. Between real categories that buys a much closer
    fit, and between slices little. The gain counts as a share of the fit, since the rows of a noisy
    corpus fit every cluster loosely. Training draws any corpus into groups of one size, so only the
    untrained `space` is asked.
    """
    tailed = merged(pieces, merges_of(evidence._replace(trained=evidence.untrained), pieces), count)
    (even_fit, even_entropy), (fit, entropy) = (
        fit_and_entropy(normalize(space), own) for own in (even, tailed)
    )
    gained = even_entropy - entropy
    if gained < LEAST_ENTROPY:
        return False
    return even_fit - fit < (SLICE_GAIN + TAIL_GAIN * gained / even_entropy) * gained * even_fit


def small_pieces(
    evidence: Evidence, space: np.ndarray, settings: CategorySettings, seed: int
) -> np.ndarray:
    """Return several times K clusters, so that a rare category has a chance of one to itself."""
    assert isinstance(settings.count, int)
    wanted = max(PIECES_PER_CATEGORY * settings.count, FEWEST_PIECES)
    count = max(settings.count, min(wanted, len(space) // 3, MOST_PIECES))
    chosen = settings.model_copy(update={"count": count, "restarts": 1})
    unanswered = evidence._replace(known=np.full(len(space), UNKNOWN))
    pieces = cluster_rows(space, evidence.labels, chosen, seed)
    return Refiner(unanswered, space, count).refined(pieces, PIECE_PASSES)
