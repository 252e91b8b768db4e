"""Dividing one category, with no answers."""

from dataclasses import replace

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.categories.linear import Head
from star_dist.categories.taught import BARRED, Step
from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery.classifier import fit_head
from star_dist.discovery.clustering import centroids_of
from star_dist.discovery.evidence import UNKNOWN, Evidence
from star_dist.discovery.forming import form_categories
from star_dist.errors import InputError
from star_dist.model.describing import KEYWORD_TEXTS
from star_dist.model.rows import RunRows, untrained_part
from star_dist.naming.keywords import Sample, distinct_names
from star_dist.naming.phrases import find_phrases
from star_dist.naming.words import word_matrix
from star_dist.sections import CategorySettings
from star_dist.taxonomy.edits import Split
from star_dist.taxonomy.state import Taxonomy

SAMPLE_ROWS = 8000


def find_split(
    rows: RunRows, slots: np.ndarray, id: int, count: int, model: Catalog, taxonomy: Taxonomy
) -> Split:
    """Cluster the `slots` of the category `id` into `count` parts, and name the new ones."""
    slots, dimension = slots[:SAMPLE_ROWS], model.centroids.shape[1]
    too_few = f"Category {id} has too few different texts for {count} parts."
    if len(slots) < count:
        raise InputError(too_few)
    features, texts = rows.features(slots)[0], rows.cleaned(slots)
    trained, labels = features[:, :dimension], np.full(len(slots), NO_LABEL)
    evidence = Evidence(
        trained,
        untrained_part(features, dimension),
        labels,
        word_matrix(texts),
        np.full(len(slots), UNKNOWN),
    )
    formed = form_categories(evidence, CategorySettings(count=count), rows.record.settings.seed)
    centroids, parts = centroids_of(trained, labels, formed.clusters)
    if len(centroids.vectors) < count:
        raise InputError(too_few)
    head, name = fit_head(features, parts), taxonomy.name(id)
    samples = [
        [texts[n] for n in np.flatnonzero(parts == part)[:KEYWORD_TEXTS]] for part in range(count)
    ]
    phrases = find_phrases(Sample.of(samples), range(1, count))
    return Split(
        ids=[id, *range(taxonomy.next_id, taxonomy.next_id + len(phrases))],
        merged=[own for own in model.ids if own != id and taxonomy.target(own, model.ids) == id],
        names=distinct_names(phrases, [name] * len(phrases), taxonomy.names()),
        centroids=centroids.vectors[1:].tolist(),
        weights=head.weights.tolist(),
        biases=head.biases.tolist(),
    )


def with_split(catalog: Catalog, split: Split) -> Catalog:
    """Add the new parts, and the step that moves texts into them."""
    assert catalog.taught
    id, added = split.ids[0], len(split.names)
    members = [own for own in catalog.ids if own == id or own in split.merged]
    sources = np.array([catalog.ids.index(own) for own in members])
    targets = np.append(sources, len(catalog.ids) + np.arange(added))
    parts = np.append(np.zeros(len(sources), int), 1 + np.arange(added))
    head = Head(*(np.array(own, np.float32)[parts] for own in (split.weights, split.biases)))
    is_open = (parts > 0) | (targets == sources[:, None])
    offsets = np.where(is_open, 0, BARRED).astype(np.float32)
    none = Head(head.weights[:0], head.biases[:0])
    step = Step(sources, targets, head, offsets, False, none, targets[:0])
    is_gone = set(members) <= set(catalog.emptied)
    emptied = [*catalog.emptied, *(split.ids[1:] if is_gone else ())]
    return replace(
        catalog,
        centroids=np.concatenate([catalog.centroids, np.array(split.centroids, np.float32)]),
        ids=[*catalog.ids, *split.ids[1:]],
        names=[*catalog.names, *split.names],
        coarse=[*catalog.coarse, *[catalog.coarse[catalog.ids.index(id)]] * added],
        taught=replace(catalog.taught, steps=[*catalog.taught.steps, step], emptied=emptied),
    )
