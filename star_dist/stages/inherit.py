"""The workers' part in a run that is made from an old one. Every rank must call each function."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from star_dist import collectives
from star_dist.categories.catalog import Catalog
from star_dist.config import Settings
from star_dist.corpus.shard import Shard
from star_dist.encoders.adapter import Adapter
from star_dist.encoders.base import Encoder
from star_dist.model.predictor import load_adapter
from star_dist.run.embedded import Embedded
from star_dist.run.folder import RunFolder
from star_dist.taxonomy.carrying import Predecessor
from star_dist.taxonomy.inheritance import Inheritance, Overlap
from star_dist.training.embeddings import Embeddings, OnDemand, SideBySide
from star_dist.training.sample import gather_sample, is_sampled


def start_from(
    run: RunFolder, settings: Settings, encoder: Encoder, shard: Shard
) -> np.ndarray | None:
    """Give an adapter the old weights, and return on rank 0 the old features of a sample.

    A backbone was loaded with its old weights.
    """
    features: Embeddings = OnDemand(encoder, shard)
    if old := load_adapter(run.finished_model(), next(encoder.parameters()).device):
        cast(Adapter, encoder).take_over(old)
        features = SideBySide(OnDemand(old, shard), shard)
    sample = gather_sample(features, shard, settings.categories.sample_rows)
    return sample.embeddings if sample else None


def inherit(
    old: Predecessor | None,
    old_features: np.ndarray | None,
    found: Catalog,
    known: Mapping[int, str],
    features: Embeddings,
    shard: Shard,
    labels: Sequence[str],
    settings: Settings,
) -> Inheritance:
    """Return the `found` categories, with what they inherit from the `old` run if there is one.

    Without `old_features`, the old run has these very slots, and has kept their features.
    """
    if old is None:
        return Inheritance(found, found.ids, found.next_id, dict(known), [], {})
    size, inheritance = settings.categories.sample_rows, None
    own = np.flatnonzero(is_sampled(shard, size, 0)) + shard.slots.start
    slots, sample = collectives.gather_on_rank_0(own), gather_sample(features, shard, size)
    if slots and sample:
        if old_features is None:
            old_features = Embedded(old.run.embeddings).take(np.concatenate(slots))[0]
        overlap = Overlap(old, old_features, *sample, found.centroids.shape[1])
        inheritance = overlap.inherited(found, known, labels)
    return collectives.broadcast(inheritance)
