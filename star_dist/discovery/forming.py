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
# the longer the tail, the more it may gain.
SLICE_GAIN, SLICE_GAIN_PER_NAT = 0.12, 0.05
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
    if settings.sizes != "even":
        # Training draws the rows into groups of about k, so it says nothing about the sizes.
        space = reduced(evidence.untrained, DIMENSIONS)
        refiner = Refiner(evidence, space, count)
        pieces = small_pieces(evidence, space, settings, seed)
        if settings.sizes == "uneven" or has_long_tail(evidence, space, pieces, settings, seed):
            tailed = merged(pieces, merges_of(evidence, pieces), count)
            # Refining would hand a large category's outskirts to its small neighbours. It is
            # needed only to let the known categories grow around their answers.
            passes = PIECE_PASSES * bool((evidence.known != UNKNOWN).any())
            return Formed(refiner.refined(with_known(tailed, evidence, count), passes), "uneven")
    return Formed(_even_clusters(evidence, settings, seed), "even")


def has_long_tail(
    evidence: Evidence, space: np.ndarray, pieces: np.ndarray, settings: CategorySettings, seed: int
) -> bool:
    """Return whether k-means in the untrained `space` only slices what merging `pieces` gives.

    Evening out the sizes raises their entropy. Between real categories that buys a much closer
    fit, and between slices little. The gain counts as a share of the fit, since the rows of a noisy
    corpus fit every cluster loosely.
    """
    count, untrained = settings.count, evidence._replace(trained=evidence.untrained)
    assert isinstance(count, int)
    unanswered = untrained._replace(known=np.full(len(space), UNKNOWN))
    even = cluster_rows(space, evidence.labels, settings, seed)
    even = Refiner(unanswered, space, count).refined(even)
    tailed = merged(pieces, merges_of(untrained, pieces), count)
    (even_fit, even_entropy), (fit, entropy) = (
        fit_and_entropy(normalize(space), own) for own in (even, tailed)
    )
    gained = even_entropy - entropy
    most = (SLICE_GAIN + SLICE_GAIN_PER_NAT * gained) * gained * even_fit
    return gained > LEAST_ENTROPY and even_fit - fit < most


def _even_clusters(evidence: Evidence, settings: CategorySettings, seed: int) -> np.ndarray:
    """Run k-means in the trained space, and again beside the words that tell its clusters apart."""
    count, space = settings.count, reduced(evidence.trained, DIMENSIONS)
    assert isinstance(count, int)
    refiner = Refiner(evidence, space, count)

    def refined_from(start: np.ndarray) -> np.ndarray:
        clusters = with_known(cluster_rows(start, evidence.labels, settings, seed), evidence, count)
        clusters = refiner.refined(clusters)
        return refiner.refined(clusters, even=True) if settings.sizes == "even" else clusters

    # Without labels to part the rows, k-means has more ways to go wrong, so it has one more try.
    candidates = [refined_from(space)]
    for _ in range(bool(evidence.words.nnz) * (2 if evidence.labels[0] == NO_LABEL else 1)):
        keywords = keyword_vectors(evidence.words, candidates[-1])
        candidates.append(refined_from(np.hstack([space, KEYWORD_WEIGHT * keywords])))
    return max(candidates, key=refiner.fit)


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
