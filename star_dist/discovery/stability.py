"""How far other partitions of the same rows agree on each category (Hennig 2007)."""

import numpy as np
from sklearn.metrics.cluster import contingency_matrix

FEWEST_PARTITIONS = 3


def stabilities(categories: np.ndarray, count: int, others: list[np.ndarray]) -> np.ndarray | None:
    """Return each category's stability from 0 to 1, or None if the `others` are too few.

    A row's agreement with another partition is the Jaccard index of its two categories. A
    category's stability is the mean of that over its rows and the partitions. One with no row here
    takes the mean of all rows.
    """
    if len(others) < FEWEST_PARTITIONS:
        return None
    own, agreement = np.unique(categories, return_inverse=True)[1], np.zeros(len(categories))
    for other in others:
        theirs = np.unique(other, return_inverse=True)[1]
        shared = contingency_matrix(own, theirs)[own, theirs]
        agreement += shared / (np.bincount(own)[own] + np.bincount(theirs)[theirs] - shared)
    agreement /= len(others)
    sizes = np.bincount(categories, minlength=count)
    means = np.bincount(categories, agreement, count) / sizes.clip(min=1)
    return np.where(sizes, means, agreement.mean()).astype(np.float32)
