"""A self-organising map of unit vectors, trained in batch form (Kohonen 2013)."""

import math

import numpy as np
from sklearn.preprocessing import normalize

from star_dist.discovery.repair import fill_empty, nearest_sums

PASSES = 40
LAST_WIDTH = 0.2  # In grid steps. The nearest unit then has a weight of 4e-6.


def grid_places(count: int) -> np.ndarray:
    """Return the row and column of each unit.

    The grid is about square, and its last row may be short.
    """
    return np.stack(np.divmod(np.arange(count), math.ceil(math.sqrt(count))), axis=1)


def batch_update(
    embeddings: np.ndarray, units: np.ndarray, places: np.ndarray, width: float
) -> np.ndarray:
    """Move each unit to the mean of the rows, weighted by the grid distance to their winner.

    That is where the online rule would settle, so there is no learning rate.
    """
    squared = np.square(places[:, None] - places).sum(axis=2)
    weighted = np.exp(-squared / (2 * width**2)) @ nearest_sums(embeddings, units)[0]
    is_reached = np.linalg.norm(weighted, axis=1, keepdims=True) > 1e-12
    return np.where(is_reached, normalize(weighted), units).astype(embeddings.dtype)


def fit_som(embeddings: np.ndarray, count: int, restarts: int, seed: int) -> np.ndarray:
    """Return the units, in the order of `grid_places`, of the restart closest to the rows."""
    random, places = np.random.default_rng(seed), grid_places(count)
    widths = np.geomspace((places.max() + 1) / 2, LAST_WIDTH, PASSES)

    def fitted() -> np.ndarray:
        units = embeddings[random.choice(len(embeddings), count, replace=count > len(embeddings))]
        for width in widths:
            units = batch_update(embeddings, units, places, width)
        return fill_empty(embeddings, units)

    maps = (fitted() for _ in range(restarts))
    return max(maps, key=lambda units: (nearest_sums(embeddings, units)[0] * units).sum())
