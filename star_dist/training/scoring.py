"""How good the categories are after an epoch: without labels, and on a labelled file if given."""

import io
from typing import NamedTuple, Self

import numpy as np

from star_dist import collectives
from star_dist.categories.heads import centroids_for
from star_dist.categories.scores import (
    nearest_rows,
    neighbor_information,
    silhouette,
    supervised_scores,
)
from star_dist.config import Settings
from star_dist.corpus.shard import Shard
from star_dist.encoders.base import Encoder
from star_dist.storage import Location
from star_dist.training.embeddings import Embeddings
from star_dist.training.methods import method_of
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
        shared, each, scores = collectives.broadcast(sample), collectives.shared_map, {}
        if centroids is None:
            method = method_of(self._settings)
            found = centroids_for(*shared, method.score_settings, som=method.uses_som, each=each)
            centroids = found.vectors
        neighbors = nearest_rows(*shared, each)
        if sample:
            categories = (sample.embeddings @ centroids.T).argmax(axis=1)
            neighbors = np.hstack([self.untrained_neighbors, neighbors])
            count = self._settings.category_count
            scores["score"] = neighbor_information(categories, neighbors, count)
            if self._settings.training.stop_on == "silhouette":
                scores["silhouette"] = silhouette(sample.embeddings, categories)
            if self._labelled:
                inputs, lengths, fine = self._labelled
                cosines = self._encoder.embed(inputs, lengths).cpu().numpy() @ centroids.T
                scores["acc"] = supervised_scores(fine.tolist(), cosines.argmax(axis=1))["acc"]
        return collectives.broadcast(scores)

    def sample(self, embeddings: Embeddings) -> Sample | None:
        """Return the rows that are scored on rank 0, and None on the other ranks."""
        size = max(MIN_SCORE_ROWS, SCORE_ROWS_PER_CATEGORY * self._settings.category_count)
        return gather_sample(embeddings, self._shard, size)
