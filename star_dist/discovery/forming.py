"""Forming K categories from all the evidence, whatever their sizes."""

from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery.clustering import cluster_rows
from star_dist.discovery.counting import ENTROPY_WEIGHT, fit_and_entropy
from star_dist.discovery.evidence import UNKNOWN, Evidence, keyword_vectors, reduced
from star_dist.discovery.merging import gini, merged, merges_of
from star_dist.discovery.refining import Refiner
from star_dist.discovery.seeding import with_known
from star_dist.sections import CategorySettings

DIMENSIONS = 128
PIECES_PER_CATEGORY, FEWEST_PIECES, MOST_PIECES = 3, 40, 4000
PIECE_PASSES = 3
# Merging gives even categories a Gini coefficient of up to about 0.5, and a long tail more.
EVEN_GINI, LONG_TAIL_GINI = 0.48, 0.58
SLICE_WEIGHT, LEAST_ENTROPY = 0.035, 0.02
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
        tailed = merged(pieces, merges_of(evidence, pieces), count)
        if not candidates or _has_long_tail(normalize(space), candidates[0], tailed):
            # Refining would hand a large category's outskirts to its small neighbours. It is
            # needed only to let the known categories grow around their answers.
            passes = PIECE_PASSES * bool((evidence.known != UNKNOWN).any())
            clusters = refiner.refined(with_known(tailed, evidence, count), passes)
            return Formed(clusters, "uneven")

    # Training sharpens even categories and blurs others, so the untrained space competes with it.
    starts = [space]
    if not np.allclose(evidence.trained, evidence.untrained, atol=1e-5):
        starts.append(reduced(evidence.trained, DIMENSIONS))
        candidates.append(refined_from(starts[-1]))
    # An encoder may not know the very words that tell two topics apart. Without labels to part
    # the rows, k-means has more ways to go wrong, so it has a second try from the first's words.
    for _ in range(bool(evidence.words.nnz) * (2 if evidence.labels[0] == NO_LABEL else 1)):
        candidates += [
            refined_from(np.hstack([start, KEYWORD_WEIGHT * keyword_vectors(evidence.words, own)]))
            for start, own in zip(starts, candidates[-len(starts) :], strict=True)
        ]
    return Formed(max(candidates, key=refiner.fit), "even")


def _has_long_tail(directions: np.ndarray, even: np.ndarray, tailed: np.ndarray) -> bool:
    """Return whether the `even` clusters are slices of the `tailed` ones, and not real categories.

    Evening out the sizes raises their entropy. Between real categories that buys a much closer
    fit, and between slices little. The more unequal the sizes are, the more it has to buy.
    """
    (even_fit, even_entropy), (fit, entropy) = (
        fit_and_entropy(directions, own) for own in (even, tailed)
    )
    price = np.interp(gini(tailed), (EVEN_GINI, LONG_TAIL_GINI), (SLICE_WEIGHT, ENTROPY_WEIGHT))
    gained = even_entropy - entropy
    return gained > LEAST_ENTROPY and even_fit - fit < float(price) * gained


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
