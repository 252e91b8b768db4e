"""The categories of a run, and the one function that assigns texts to them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from star_dist.corpus.shard import NO_LABEL

PREDICTION_SCHEMA = pa.schema(
    {"category": pa.int64(), "name": pa.string(), "coarse": pa.string(), "similarity": pa.float32()}
)
ROWS_PER_PRODUCT = 4096
# The same text under two coarse labels can make two equal centroids. Rounding must not choose.
TIE = 2e-6


@dataclass(frozen=True)
class Catalog:
    """A category's id is its position in each field."""

    centroids: np.ndarray  # Unit vectors in fp32: [categories, D]
    names: list[str]
    coarse: list[str | None]
    places: np.ndarray | None = None  # On a SOM's grid: [categories, 2]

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

    def assign(self, embeddings: np.ndarray) -> pa.Table:
        """Centroid inference (STAR, section 4.4): the centroid of highest cosine, in fp32."""
        ids, similarities = nearest_centroids(embeddings, self.centroids)
        names, coarse = (pa.array(v, pa.string()).take(ids) for v in (self.names, self.coarse))
        return pa.table([ids, names, coarse, similarities], schema=PREDICTION_SCHEMA)


def nearest_centroids(
    embeddings: np.ndarray, centroids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's centroid, and its cosine."""
    ids = np.empty(len(embeddings), np.int64)
    similarities = np.empty(len(embeddings), np.float32)
    for first in range(0, len(embeddings), ROWS_PER_PRODUCT):
        block = slice(first, first + ROWS_PER_PRODUCT)
        cosines = embeddings[block] @ centroids.T
        similarities[block] = cosines.max(axis=1).clip(-1, 1)
        ids[block] = (cosines >= similarities[block, None] - TIE).argmax(axis=1)
    return ids, similarities


def unassigned(rows: int) -> pa.Table:
    """The predictions of rows that have no text."""
    return pa.table([pa.nulls(rows, f.type) for f in PREDICTION_SCHEMA], schema=PREDICTION_SCHEMA)


def with_sources(predictions: pa.Table, sources: pa.Table | pa.RecordBatch) -> pa.Table:
    """Put each row's position in the input and its id before its prediction."""
    return predictions.add_column(0, "id", sources["id"]).add_column(0, "row", sources["row"])
