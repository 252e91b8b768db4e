"""How good the categories are after an epoch: without labels, and on a labelled file if given."""

import io
from typing import NamedTuple, Self

import numpy as np

from star_dist import collectives
from star_dist.categories.catalog import Catalog
from star_dist.config import Settings
from star_dist.corpus.shard import NO_LABEL, Shard
from star_dist.discovery.heads import centroids_for
from star_dist.discovery.scores import (
    nearest_rows,
    neighbor_information,
    silhouette,
    supervised_scores,
)
from star_dist.encoders.base import Encoder
from star_dist.storage import Location
from star_dist.training.embeddings import Embeddings
from star_dist.training.sample import Sample, gather_sample

MIN_SCORE_ROWS = 4096
SCORE_ROWS_PER_CATEGORY = 50


class Labelled(NamedTuple):
    """Rows with fine labels. They score a search's trials, and never reach the loss."""

    inputs: np.ndarray
    lengths: np.ndarray
    fine: np.ndarray

    def save(self, file: Location) -> None:
        content = io.BytesIO()
        np.savez(content, **self._asdict())
        file.write_bytes(content.getvalue())

    @classmethod
    def load(cls, file: Location) -> Self:
        return cls(**np.load(io.BytesIO(file.read_bytes())))


class Scorer:
    """Scores a fixed sample of the rows. Every rank must make each call.

    The sample is passed on rank 0, and the ranks share the work by coarse label.
    """

    def __init__(
        self, settings: Settings, encoder: Encoder, shard: Shard, labelled: Labelled | None
    ) -> None:
        self._settings = settings
        self._encoder = encoder
        self._shard = shard
        self._labelled = labelled
        self.untrained_neighbors = np.empty(0)

    def start(self, untrained: Sample | None) -> None:
        """Note each row's neighbours under the untrained encoder."""
        shared = collectives.broadcast(untrained)
        self.untrained_neighbors = nearest_rows(*shared, collectives.shared_map)

    def scores(
        self, sample: Sample | None, centroids: np.ndarray | None = None
    ) -> dict[str, float]:
        """Return `score`, and `acc` if rows are labelled. Missing `centroids` are found quickly."""
        shared, each = collectives.broadcast(sample), collectives.shared_map
        if centroids is None:
            settings = self._settings
            if settings.method == "star":  # dec stops on the score, so it keeps all its restarts.
                settings = settings.updated({"categories.restarts": 1})
            found = centroids_for(*shared, settings, som=settings.uses_som, each=each)
            centroids = found.vectors
        catalog = Catalog.numbered(centroids, np.full(len(centroids), NO_LABEL), [])
        neighbors, scores = nearest_rows(*shared, each), {}
        if sample:
            categories = catalog.decide(sample.embeddings)[0]
            neighbors = np.hstack([self.untrained_neighbors, neighbors])
            count = self._settings.category_count
            scores["score"] = neighbor_information(categories, neighbors, count)
            if self._settings.training.stop_on == "silhouette":
                scores["silhouette"] = silhouette(sample.embeddings, categories)
            if (accuracy := self.accuracy(catalog)) is not None:
                scores["acc"] = accuracy
        return collectives.broadcast(scores)

    def accuracy(self, catalog: Catalog) -> float | None:
        """Return the ACC of the labelled rows, if this rank has any. It calls no other rank."""
        if not self._labelled:
            return None
        inputs, lengths, fine = self._labelled
        found = catalog.choose(self._encoder.features(inputs, lengths)).positions
        return supervised_scores(fine.tolist(), found)["acc"]

    def sample(self, embeddings: Embeddings) -> Sample | None:
        """Return the rows that are scored on rank 0, and None on the other ranks."""
        size = max(MIN_SCORE_ROWS, SCORE_ROWS_PER_CATEGORY * self._settings.category_count)
        return gather_sample(embeddings, self._shard, size)
