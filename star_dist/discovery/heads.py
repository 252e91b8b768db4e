"""Which of k-means, a SOM and a learned projection gives a run its centroids."""

from functools import partial

import numpy as np

from star_dist.config import Settings
from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery.clustering import Centroids, find_centroids
from star_dist.discovery.repair import fill_empty, nearest_sums
from star_dist.discovery.sharing import Map, in_turn
from star_dist.discovery.som import fit_som, grid_places


def centroids_for(
    embeddings: np.ndarray,
    labels: np.ndarray,
    settings: Settings,
    learned: np.ndarray | None = None,
    som: bool = False,
    each: Map = in_turn,
) -> Centroids:
    """Return the `learned` centroids if there are K of them, or else those of a SOM or of k-means.

    No centroid is left without a row.
    """
    count, chosen = settings.category_count, settings.categories
    if learned is not None and len(learned) == count:
        vectors, places = fill_empty(embeddings, learned), None
    elif som:
        vectors = each(partial(fit_som, embeddings, count, chosen.restarts), [settings.seed])[0]
        places = grid_places(count)
    else:
        return find_centroids(embeddings, labels, chosen, settings.seed, each)
    used = np.flatnonzero(nearest_sums(embeddings, vectors)[1])
    parents = np.full(len(used), NO_LABEL)
    return Centroids(vectors[used], parents, None if places is None else places[used])
