"""The rows whose texts look as if they belong under another coarse label than their own."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from star_dist.categories.catalog import Catalog
from star_dist.categories.linear import SHARPNESS, softmax
from star_dist.corpus.shard import NO_LABEL
from star_dist.model.rows import NO_SLOT, RunRows

LEAST_CHANCE = 0.8
MOST_ROWS = 10_000


def misrouted_rows(rows: RunRows, found: Catalog) -> tuple[pa.Table, int]:
    """Return the likeliest of those rows, from the surest, and how many there are in all.

    A label's chance is that of all its `found` categories, for a text whose label is not known.
    """
    labels = np.array(list(rows.record.data.coarse), object)
    is_under = (np.array(found.coarse, object)[:, None] == labels).astype(np.float32)
    # The head has learned from these very rows, and so leans towards the labels that they have.
    by_centroids, parts = replace(found, head=None), []
    for features, own in rows.embedded.features():
        of_labels = softmax(SHARPNESS * by_centroids.scores(features)) @ is_under
        best = of_labels.argmax(axis=1)
        # A label that has no category could never win.
        is_other = (own != NO_LABEL) & (best != own) & is_under.any(axis=0)[own]
        parts.append((best, of_labels.max(axis=1).clip(max=1) * is_other))
    likeliest, chances = (np.concatenate(own)[rows.slots] for own in zip(*parts, strict=True))
    every = np.flatnonzero((chances >= LEAST_CHANCE) & (rows.slots != NO_SLOT))
    listed = every[np.argsort(-chances[every], kind="stable")[:MOST_ROWS]]
    table = rows.take(listed)
    table = table.append_column("likely_coarse", pa.array(labels[likeliest[listed]], pa.string()))
    return table.append_column("confidence", pa.array(chances[listed])), len(every)
