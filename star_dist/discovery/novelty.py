"""Which texts of a new corpus are of a kind that an old corpus lacked.

The distance from a centroid misses a new kind that lies beside an old one. The ratio of the two
corpora's densities does not: around such a text there are many new texts before the first old ones.
"""

import numpy as np

OLD_NEIGHBORS = 4
FALSE_ALARMS = 0.02  # This share of the old texts would count as novel.
SAME_TEXT = 0.9999
MOST_COMPARED, ROWS_PER_PRODUCT = 20_000, 1024


def is_novel(
    vectors: np.ndarray, categories: np.ndarray, old: np.ndarray, old_categories: np.ndarray
) -> np.ndarray:
    """Return around which texts the new corpus is much more crowded than is usual.

    What is usual is taken from the old texts of the same category, so a category that has only
    grown is not crowded.

    Args:
        vectors, old: unit vectors of both corpora in one space, in random order. `old` has at
            most `MOST_COMPARED`.
        categories, old_categories: the category that the old model gives each.
    """
    new = vectors[:MOST_COMPARED]
    ratios, usual = _density_ratios(vectors, new, old), _density_ratios(old, new, old)
    typical = np.full(max(categories.max(), old_categories.max()) + 1, np.median(usual))
    for category in np.unique(old_categories):
        typical[category] = max(typical[category], np.median(usual[old_categories == category]))
    return ratios / typical[categories] > np.quantile(
        usual / typical[old_categories], 1 - FALSE_ALARMS
    )


def _density_ratios(queries: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Count the new texts that are as near to each query as its few nearest other old ones."""
    counts, rank = [], min(OLD_NEIGHBORS, len(old))
    for first in range(0, len(queries), ROWS_PER_PRODUCT):
        block = queries[first : first + ROWS_PER_PRODUCT]
        to_old, to_new = (
            np.where(own < SAME_TEXT, own, -1) for own in (block @ old.T, block @ new.T)
        )
        reach = np.partition(to_old, -rank, axis=1)[:, -rank, None]
        counts.append(1 + (to_new >= reach - 1e-6).sum(axis=1))
    return np.concatenate(counts)
