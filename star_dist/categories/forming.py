"""Forming K categories from all the evidence, whatever their sizes."""

from typing import NamedTuple

import numpy as np

from star_dist.categories.clustering import cluster_rows
from star_dist.categories.evidence import UNKNOWN, Evidence, keyword_vectors, reduced
from star_dist.categories.merging import gini, merged, merges_of
from star_dist.categories.refining import Refiner
from star_dist.categories.seeding import with_known
from star_dist.config import CategorySettings

DIMENSIONS = 128
PIECES_PER_CATEGORY, FEWEST_PIECES, MOST_PIECES = 3, 40, 4000
PIECE_PASSES = 3
LONG_TAIL_GINI = 0.5
RESTARTS = 3  # Refining makes up for the others.
KEYWORD_WEIGHT = 1.1


class Formed(NamedTuple):
    clusters: np.ndarray  # Each row's, numbered from 0
    sizes: str  # "even" or "uneven", as the settings say or as was concluded
    gini: float | None  # If it was concluded, this is of the sizes that it was concluded from.


def form_categories(evidence: Evidence, settings: CategorySettings, seed: int) -> Formed:
    """Return K clusters, or fewer if fewer rows are distinct. The rows must be in random order."""
    count = settings.count
    assert isinstance(count, int)
    settings = settings.model_copy(update={"restarts": min(settings.restarts, RESTARTS)})
    space = reduced(evidence.untrained, DIMENSIONS)
    refiner, inequality = Refiner(evidence, space, count), None
    if settings.sizes != "even":
        pieces = small_pieces(evidence, space, settings, seed)
        tailed = merged(pieces, merges_of(evidence, pieces), count)
        inequality = gini(tailed) if settings.sizes == "auto" else None
        if inequality is None or inequality >= LONG_TAIL_GINI:
            # Refining would hand a large category's outskirts to its small neighbours. It is
            # needed only to let the known categories grow around their answers.
            passes = PIECE_PASSES * bool((evidence.known != UNKNOWN).any())
            clusters = refiner.refined(with_known(tailed, evidence, count), passes)
            return Formed(clusters, "uneven", inequality)

    def refined_from(start: np.ndarray) -> np.ndarray:
        clusters = with_known(cluster_rows(start, evidence.labels, settings, seed), evidence, count)
        clusters = refiner.refined(clusters)
        return refiner.refined(clusters, even=True) if settings.sizes == "even" else clusters

    # Training sharpens even categories and blurs others, so the untrained space competes with it.
    candidates, start = [refined_from(space)], space
    if not np.allclose(evidence.trained, evidence.untrained, atol=1e-5):
        candidates.append(refined_from(start := reduced(evidence.trained, DIMENSIONS)))
    if evidence.words.nnz:  # An encoder may not know the very words that tell two topics apart.
        keywords = KEYWORD_WEIGHT * keyword_vectors(evidence.words, candidates[-1])
        candidates.append(refined_from(np.hstack([start, keywords])))
    return Formed(max(candidates, key=refiner.fit), "even", inequality)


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
