"""A sample of a run's texts, and how alike any two of them are."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from star_dist.categories.catalog import Catalog
from star_dist.categories.taught import WordHead, word_columns
from star_dist.discovery.evidence import reduced, whitening
from star_dist.encoders.shape import NO_WORD
from star_dist.model.inputs import opening_words
from star_dist.model.rows import RunRows, untrained_part

DIMENSIONS = 128
NARROWNESS = 2.0
CATEGORY_WEIGHT = 0.5  # The two embeddings and the words weigh 1 each.
OTHER_LABEL = 0.25  # Texts under two coarse labels are this much as alike as under one.
NOISE = 0.1  # How far an answer may be from the truth, as a variance
UNUSED_HASH = -1
BLOCK_ROWS = 2048

Rows = np.ndarray | slice


@dataclass(frozen=True)
class Pool:
    features: np.ndarray
    labels: np.ndarray  # A row with no coarse label has its category's.
    hashes: np.ndarray  # Of each row's words: [rows, places]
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
        hashes = opening_words(texts)
        positions, chances = catalog.decide(features, words=hashes)
        codes = {label: code for code, label in enumerate(rows.record.data.coarse)}
        parents = np.array([codes.get(label or "", -1) for label in catalog.coarse])
        labels = np.where(labels < 0, parents[positions], labels)
        chances /= chances.sum(axis=1, keepdims=True)
        return cls(features, labels, hashes, positions, chances, catalog.centroids.shape[1])

    @property
    def untrained(self) -> np.ndarray:
        """Return those embeddings, or the trained ones if the run has no others."""
        return untrained_part(self.features, self.dimension)

    @functools.cached_property
    def space(self) -> np.ndarray:
        return reduced(self.untrained, DIMENSIONS)

    @functools.cached_property
    def vocabulary(self) -> np.ndarray:
        """Return the hashes of the words that two rows share, or else one that no word has."""
        hashes, counts = np.unique(self.hashes[self.hashes != NO_WORD], return_counts=True)
        return hashes[counts > 1] if (counts > 1).any() else np.array([UNUSED_HASH], np.float32)

    @functools.cached_property
    def words(self) -> sparse.csr_array:
        return word_columns(self.hashes, self.vocabulary)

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
        return self.kernel(some, answered) @ self.precision(answered)

    def kernel_sums(self, some: np.ndarray, others: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return `kernel(some, others) @ weights`, without ever holding all of the kernel."""
        blocks = np.array_split(some, 1 + len(some) // BLOCK_ROWS)
        return np.vstack([self.kernel(block, others) @ weights for block in blocks])

    def precision(self, answered: np.ndarray) -> np.ndarray:
        """Return the inverse of the covariance of the answers about some rows."""
        inner = self.kernel(answered, answered).astype(np.float64) + NOISE * np.eye(len(answered))
        return np.linalg.inv(inner).astype(np.float32)

    def word_head(self, answered: np.ndarray, weights: np.ndarray) -> WordHead:
        """Return the words' part of `kernel(rows, answered) @ weights`, for any new rows."""
        words = self._views[-1][answered]
        used = np.unique(words.indices)
        # A new text is scaled by its length alone, which needs no word's rarity.
        typical = np.sqrt(
            (self.words @ self._rarities).sum() / max(1, np.count_nonzero(self.hashes))
        )
        scales = np.sqrt(self._rarities[used]) / max(typical, 1e-3) / (3 + CATEGORY_WEIGHT)
        sums = (words[:, used].T @ weights) * scales[:, None]
        return WordHead(self.vocabulary[used], sums.astype(np.float32))

    @functools.cached_property
    def _rarities(self) -> np.ndarray:
        return np.log(len(self.hashes) / self.words.sum(axis=0).clip(min=1), dtype=np.float32)

    @functools.cached_property
    def _views(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, sparse.csr_array]:
        whitened = self.space @ whitening(self.space, self.positions)
        trained = reduced(self.features[:, : self.dimension], DIMENSIONS)
        words = sparse.csr_array(normalize(self.words * np.sqrt(self._rarities)))
        return normalize(whitened), normalize(trained), np.sqrt(self.chances), words
