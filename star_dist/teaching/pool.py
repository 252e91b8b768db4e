"""A sample of a run's texts, and how alike any two of them are."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from star_dist.categories.catalog import Catalog
from star_dist.discovery.evidence import reduced, whitening
from star_dist.model.rows import RunRows, untrained_part
from star_dist.naming.words import word_matrix

DIMENSIONS = 128
NARROWNESS = 2.0
CATEGORY_WEIGHT = 0.5  # The two embeddings and the words weigh 1 each.
OTHER_LABEL = 0.25  # Texts under two coarse labels are this much as alike as under one.
NOISE = 0.1  # How far an answer may be from the truth, as a variance

Rows = np.ndarray | slice


@dataclass(frozen=True)
class Pool:
    features: np.ndarray
    labels: np.ndarray  # A row with no coarse label has its category's.
    texts: list[str]  # Cleaned
    positions: np.ndarray  # Of each row's category
    chances: np.ndarray  # Of each category: [rows, categories]
    dimension: int

    @classmethod
    def of(
        cls,
        rows: RunRows,
        catalog: Catalog,
        features: np.ndarray,
        labels: np.ndarray,
        texts: list[str],
    ) -> Self:
        positions, chances = catalog.decide(features)
        codes = {label: code for code, label in enumerate(rows.record.data.coarse)}
        parents = np.array([codes.get(label or "", -1) for label in catalog.coarse])
        labels = np.where(labels < 0, parents[positions], labels)
        chances /= chances.sum(axis=1, keepdims=True)
        return cls(features, labels, texts, positions, chances, catalog.centroids.shape[1])

    @property
    def untrained(self) -> np.ndarray:
        """Return those embeddings, or the trained ones if the run has no others."""
        return untrained_part(self.features, self.dimension)

    @functools.cached_property
    def space(self) -> np.ndarray:
        return reduced(self.untrained, DIMENSIONS)

    @functools.cached_property
    def words(self) -> sparse.csr_array:
        return word_matrix(self.texts)

    def kernel(self, some: Rows, others: Rows) -> np.ndarray:
        """Return the covariance of a Gaussian process over the texts, which is at most 1."""
        *embeddings, roots, words = self._views
        total = CATEGORY_WEIGHT * (roots[some] @ roots[others].T)
        for vectors in embeddings:
            total += np.exp(NARROWNESS * (vectors[some] @ vectors[others].T - 1))
        if words.nnz:
            total += (words[some] @ words[others].T).toarray()
        total[self.labels[some][:, None] != self.labels[others]] *= OTHER_LABEL
        return total / np.float32(2 + CATEGORY_WEIGHT + bool(words.nnz))

    def influences(self, some: Rows, answered: np.ndarray) -> np.ndarray:
        """Return how much each `answered` row counts for each of `some`: [some, answered]."""
        inner = self.kernel(answered, answered).astype(np.float64) + NOISE * np.eye(len(answered))
        return self.kernel(some, answered) @ np.linalg.inv(inner).astype(np.float32)

    @functools.cached_property
    def _views(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, sparse.csr_array]:
        whitened = self.space @ whitening(self.space, self.positions)
        trained = reduced(self.features[:, : self.dimension], DIMENSIONS)
        rarity = np.log(len(self.texts) / self.words.sum(axis=0).clip(min=1))
        words = sparse.csr_array(normalize(self.words * np.sqrt(rarity, dtype=np.float32)))
        return normalize(whitened), normalize(trained), np.sqrt(self.chances), words
