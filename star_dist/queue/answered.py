"""The user's answers among the positives: rows of one name attract, and those of two never do."""

import numpy as np

from star_dist import collectives
from star_dist.discovery.evidence import UNKNOWN
from star_dist.queue.exact import NO_SLOT


def with_answers(positives: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the positives of this rank's rows, whose answers are `known`. Every rank calls this.

    An answered row loses the neighbours that have another answer. Rows with its own come right
    after itself, in up to half of the places, and its other neighbours move down.
    """
    everyone = np.concatenate(collectives.all_gather_objects(known))
    mates = {name: np.flatnonzero(everyone == name) for name in np.unique(known) if name != UNKNOWN}
    positives, places = positives.copy(), positives.shape[1]
    for row in np.flatnonzero(known != UNKNOWN):
        own, neighbors, same = positives[row, 0], positives[row, 1:], mates[known[row]]
        # The slots are shuffled, so those that follow a row's own are a random choice.
        same = np.roll(same, -np.searchsorted(same, own))[: places // 2 + 1]
        neighbors = neighbors[(neighbors != NO_SLOT) & ~np.isin(neighbors, same)]
        kept = np.append(same, neighbors[np.isin(everyone[neighbors], (UNKNOWN, known[row]))])
        positives[row] = np.pad(kept, (0, places), constant_values=NO_SLOT)[:places]
    return positives
