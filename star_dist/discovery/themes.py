"""Grouping categories into themes, by spectral clustering (Ng, Jordan and Weiss 2002)."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster import hierarchy
from sklearn.preprocessing import normalize

from star_dist.discovery.ward import Tree

LEAST_AFFINITY = 1e-6  # A category that is like no other still has a place in the graph.


def find_themes(
    centroids: np.ndarray, coarse: Sequence[str | None], count: int, leaders: np.ndarray
) -> np.ndarray:
    """Return each category's theme, counted from 0. Each coarse label has themes of its own.

    Args:
        centroids: [categories, D]
        coarse: each category's label. Each label gets a theme, even if that makes over `count`.
        count: how many themes there are, if there are as many categories.
        leaders: for each category, one of the same label whose theme it shares, or else itself.
    """
    vectors = normalize(centroids)
    vectors = normalize(vectors - vectors.mean(axis=0))
    families = [np.flatnonzero([own == label for own in coarse]) for label in dict.fromkeys(coarse)]
    spectra = [_spectrum(vectors[members]) for members in families]
    # The larger a label's next eigenvalue is, the more cleanly it falls into one more part.
    values = np.concatenate([own[1:] for own, _ in spectra])
    owners = np.repeat(np.arange(len(families)), [len(members) - 1 for members in families])
    parted = owners[np.argsort(-values, kind="stable")[: max(0, count - len(families))]]
    sizes = 1 + np.bincount(parted, minlength=len(families))
    themes = np.repeat(0, len(vectors))
    for members, (_, axes), size, end in zip(families, spectra, sizes, sizes.cumsum(), strict=True):
        themes[members] = end - size
        if size > 1:
            points = normalize(axes[np.searchsorted(members, leaders[members]), :size])
            themes[members] += Tree(members, hierarchy.linkage(points, "ward")).cut(size)
    return themes


def _spectrum(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the falling eigenvalues of the normalised affinities, and their eigenvectors."""
    affinities = (vectors @ vectors.T).clip(min=0).astype(np.float64) ** 2
    np.fill_diagonal(affinities, 0)
    affinities += LEAST_AFFINITY
    roots = np.sqrt(affinities.sum(axis=1))
    values, axes = np.linalg.eigh(affinities / np.outer(roots, roots))
    return values[::-1], axes[:, ::-1]
