"""The categories of a run, and the one function that assigns texts to them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.categories.linear import Head
from star_dist.corpus.columns import column_key
from star_dist.corpus.shard import NO_LABEL

PREDICTION_SCHEMA = pa.schema(
    {
        "category": pa.int64(),
        "name": pa.string(),
        "coarse": pa.string(),
        "similarity": pa.float32(),
        "outlier": pa.bool_(),
    }
)
ROWS_PER_PRODUCT = 4096
# The same text under two coarse labels can make two equal centroids. Rounding must not choose.
TIE = 2e-6
OUTLIER_SHARE = 0.05  # Of the training rows


@dataclass(frozen=True)
class Catalog:
    """Each field has an entry for each centroid. Those of merged categories share their entries."""

    centroids: np.ndarray  # Unit vectors in fp32: [centroids, D]
    names: list[str]
    coarse: list[str | None]
    places: np.ndarray | None = None  # On a SOM's grid: [centroids, 2]
    ids: list[int] = field(default_factory=list)  # Left out, they count from 0.
    threshold: float | None = None  # A text that is less similar is an outlier.
    next_id: int = 0  # No category of this run, or of those it came from, has it or a higher one.
    head: Head | None = None  # Without one, a text's category is its nearest centroid.

    def __post_init__(self) -> None:
        object.__setattr__(self, "ids", self.ids or list(range(len(self.names))))
        object.__setattr__(self, "next_id", max(self.next_id, max(self.ids) + 1))

    @classmethod
    def numbered(cls, centroids: np.ndarray, parents: np.ndarray, labels: Sequence[str]) -> Self:
        """Name each category by its coarse label and its number under that label."""
        coarse = [None if parent == NO_LABEL else labels[parent] for parent in parents]
        seen: Counter[str | None] = Counter()
        names = []
        for label in coarse:
            seen[label] += 1
            names.append(f"{label or 'category'} {seen[label]}")
        return cls(centroids.astype(np.float32), names, coarse)

    def assign(self, features: np.ndarray, within: Sequence[str | None] | None = None) -> pa.Table:
        """Give each row the category of highest score, in fp32.

        Args:
            features: the trained embeddings, and after them the untrained ones if the model has an
                adapter: [rows, D] or [rows, 2D].
            within: coarse labels. A row whose label has categories gets one of those.
        """
        return self.predictions(*map(pa.array, self.choose(features, within)))

    def choose(
        self, features: np.ndarray, within: Sequence[str | None] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the position of each row's category, and its cosine to that one's centroid."""
        positions = np.empty(len(features), np.int64)
        similarities = np.empty(len(features), np.float32)
        for first in range(0, len(features), ROWS_PER_PRODUCT):
            block = slice(first, first + ROWS_PER_PRODUCT)
            scores = self.scores(features[block])
            if within is not None:
                scores[~self._allowed(within[block])] = -np.inf
            positions[block] = (scores >= scores.max(axis=1, keepdims=True) - TIE).argmax(axis=1)
            trained = features[block, : self.centroids.shape[1]]
            similarities[block] = np.vecdot(trained, self.centroids[positions[block]]).clip(-1, 1)
        return positions, similarities

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Return the head's scores, or else the cosines to the centroids (STAR, section 4.4)."""
        if self.head:
            return self.head.scores(features[:, : self.head.weights.shape[1]])
        return features[:, : self.centroids.shape[1]] @ self.centroids.T

    def _allowed(self, within: Sequence[str | None]) -> np.ndarray:
        """Return which categories each row may get: [rows, centroids]."""
        labels, rows = np.unique(_keys(within), return_inverse=True)
        own = (labels[:, None] == _keys(self.coarse)) & (labels != "")[:, None]
        return (own | ~own.any(axis=1, keepdims=True))[rows]

    def predictions(self, positions: pa.Array, similarities: pa.Array) -> pa.Table:
        """Return the predictions of rows whose centroids are at `positions`, which may be null."""
        entries = zip((self.ids, self.names, self.coarse), PREDICTION_SCHEMA.types, strict=False)
        columns = [pa.array(values, kind).take(positions) for values, kind in entries]
        outliers = pc.less(similarities, pa.scalar(self.threshold, pa.float32()))
        return pa.table([*columns, similarities, outliers], schema=PREDICTION_SCHEMA)

    def unknown(self, labels: Sequence[str | None]) -> set[str]:
        """Return the labels that no category has as its coarse label."""
        own = set(_keys(self.coarse))
        return {label for label in labels if label and _keys([label])[0] not in own}


def _keys(labels: Sequence[str | None]) -> np.ndarray:
    return np.array([column_key(label or "") for label in labels], dtype=object)


def nearest_centroids(
    embeddings: np.ndarray, centroids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's centroid, and its cosine."""
    ids = np.empty(len(embeddings), np.int64)
    similarities = np.empty(len(embeddings), np.float32)
    for first in range(0, len(embeddings), ROWS_PER_PRODUCT):
        block = slice(first, first + ROWS_PER_PRODUCT)
        cosines = embeddings[block] @ centroids.T
        similarities[block] = cosines.max(axis=1).clip(-1, 1)
        ids[block] = (cosines >= similarities[block, None] - TIE).argmax(axis=1)
    return ids, similarities


def outlier_threshold(similarities: np.ndarray) -> float:
    """Return a threshold just below a row's own similarity, so that rounding does not decide."""
    return float(np.quantile(similarities, OUTLIER_SHARE, method="lower")) - 5 * TIE


def unassigned(rows: int) -> pa.Table:
    """Return the predictions of rows that have no text."""
    return pa.table([pa.nulls(rows, f.type) for f in PREDICTION_SCHEMA], schema=PREDICTION_SCHEMA)


def with_sources(predictions: pa.Table, sources: pa.Table | pa.RecordBatch) -> pa.Table:
    """Put each row's position in the input and its id before its prediction."""
    return predictions.add_column(0, "id", sources["id"]).add_column(0, "row", sources["row"])
