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
        return self._scores(shared, sample, catalog)

    def final_scores(
        self, features: Embeddings, catalog: Catalog, is_uneven: bool
    ) -> dict[str, float]:
        """Return the same scores of the categories that the run would end with."""
        sample, trained = self.sample(features), None
        if sample:
            trained = Sample(sample.embeddings[:, : self._encoder.dimension], sample.labels)
        return self._scores(collectives.broadcast(trained), sample, catalog, is_uneven)

    def _scores(
        self, trained: Sample, sample: Sample | None, catalog: Catalog, is_uneven: bool = False
    ) -> dict[str, float]:
        neighbors, scores = nearest_rows(*trained, collectives.shared_map), {}
        if sample:
            categories = catalog.decide(sample.embeddings)[0]
            neighbors = np.hstack([self.untrained_neighbors, neighbors])
            count = self._settings.category_count
            scores["score"] = neighbor_information(categories, neighbors, count, is_uneven)
            if self._settings.training.stop_on == "silhouette":
                scores["silhouette"] = silhouette(trained.embeddings, categories)
            if self._labelled:
                inputs, lengths, fine = self._labelled
                found = catalog.choose(self._encoder.features(inputs, lengths)).positions
                scores["acc"] = supervised_scores(fine.tolist(), found)["acc"]
        return collectives.broadcast(scores)

    def sample(self, embeddings: Embeddings) -> Sample | None:
        """Return the rows that are scored on rank 0, and None on the other ranks."""
        size = max(MIN_SCORE_ROWS, SCORE_ROWS_PER_CATEGORY * self._settings.category_count)
        return gather_sample(embeddings, self._shard, size)
