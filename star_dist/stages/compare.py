"""The workers' part in comparing a search's trials. Every rank must call each function."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from star_dist import collectives
from star_dist.categories.catalog import Catalog
from star_dist.corpus.shard import Shard, label_names
from star_dist.discovery.stability import stabilities
from star_dist.run.partitions import SLOTS, Partitions
from star_dist.training.embeddings import Embeddings, on_host


def leave_partition(
    catalog: Catalog,
    features: Embeddings,
    shard: Shard,
    labels: Sequence[str],
    partitions: Partitions,
    name: str,
) -> None:
    """Save a trial's categories of the compared texts, which are the first that it trained on."""
    slots = np.arange(len(partitions.read(SLOTS)))
    if parts := _categories_of(slots, catalog, features, shard, labels):
        partitions.write(name, np.concatenate(parts))


def with_stability(
    catalog: Catalog,
    features: Embeddings,
    shard: Shard,
    labels: Sequence[str],
    partitions: Partitions,
    rivals: Sequence[str],
) -> Catalog:
    """Return the winner's `catalog`, with how far the trials called `rivals` agree with it."""
    stability = None
    if parts := _categories_of(partitions.read(SLOTS), catalog, features, shard, labels):
        others = list(map(partitions.read, rivals))
        stability = stabilities(np.concatenate(parts), len(catalog.ids), others)
    return replace(catalog, stability=collectives.broadcast(stability))


def _categories_of(
    slots: np.ndarray, catalog: Catalog, features: Embeddings, shard: Shard, labels: Sequence[str]
) -> list[np.ndarray]:
    """Return on rank 0 each rank's categories of the rising `slots`, each within its label."""
    rows = np.flatnonzero(np.isin(np.arange(shard.slots.start, shard.slots.stop), slots))
    within = label_names(shard.labels[rows], labels)
    positions = catalog.choose(on_host(features, shard, rows), within).positions
    return collectives.gather_on_rank_0(positions)
