"""Giving each category that the user already knows a cluster of its own."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from star_dist.discovery.evidence import UNKNOWN, Evidence
from star_dist.discovery.merging import merges_of

WARD_POWER = 1.0
FEWEST_EXAMPLES = 3
COMPARED_ROWS, STRAY_SHARE = 500, 0.05


def without_strays(vectors: np.ndarray, known: np.ndarray, corpus_rows: int) -> np.ndarray:
    """Return `known` without the names of one or two examples that are like no text of the corpus.

    Such a name would take whichever cluster is nearest, however far. The first `corpus_rows` of the
    unit `vectors` are the corpus's distinct texts.
    """
    corpus, known = vectors[:corpus_rows], known.copy()
    counts = np.bincount(known[known != UNKNOWN])
    rare = np.flatnonzero((counts > 0) & (counts < FEWEST_EXAMPLES))
    if not len(rare) or corpus_rows < 2:
        return known
    nearest = np.partition(corpus[:COMPARED_ROWS] @ corpus.T, -2, axis=1)[:, -2]
    bar = np.quantile(nearest, STRAY_SHARE)
    for name in rare:
        if (vectors[known == name] @ corpus.T).max() < bar:
            known[known == name] = UNKNOWN
    return known


def with_known(clusters: np.ndarray, evidence: Evidence, count: int) -> np.ndarray:
    """Return clusters in which each known name has one, which holds all its answered rows.

    A name takes the cluster that has most of its rows. If another name has more there, it starts a
    new one, and two clusters that nobody has named are merged to keep the `count`.
    """
    clusters, known = np.unique(clusters, return_inverse=True)[1], evidence.known
    rows = np.flatnonzero(known != UNKNOWN)
    if not len(rows):
        return clusters
    votes = np.zeros((known.max() + 1, clusters.max() + 1))
    np.add.at(votes, (known[rows], clusters[rows]), 1)
    homes = clusters.max() + 1 + np.arange(len(votes))
    for name, cluster in zip(*linear_sum_assignment(votes, maximize=True), strict=True):
        if votes[name, cluster]:
            homes[name] = cluster
    clusters[rows] = homes[known[rows]]
    clusters = np.unique(clusters, return_inverse=True)[1]

    surplus, is_named = clusters.max() + 1 - count, np.zeros(clusters.max() + 1, bool)
    is_named[clusters[rows]] = True
    if surplus > 0:
        into = np.arange(len(is_named))
        for merge in merges_of(evidence, clusters, WARD_POWER):
            kept, joined = into[merge.kept], into[merge.joined]
            if surplus and not (is_named[kept] and is_named[joined]):
                into[into == joined] = kept
                is_named[kept] |= is_named[joined]
                surplus -= 1
        clusters = np.unique(into, return_inverse=True)[1][clusters]
    return clusters
