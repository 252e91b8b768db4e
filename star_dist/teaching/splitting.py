"""Dividing one category, with no answers."""

from dataclasses import replace

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.categories.lessons import BARRED, Step
from star_dist.categories.linear import Head
from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery.classifier import fit_head
from star_dist.discovery.clustering import centroids_of
from star_dist.discovery.evidence import UNKNOWN, Evidence
from star_dist.discovery.forming import form_categories
from star_dist.errors import InputError
from star_dist.model.describing import KEYWORD_TEXTS
from star_dist.model.names_file import Edits
from star_dist.model.rows import RunRows
from star_dist.naming.keywords import find_keywords, keyword_names
from star_dist.naming.words import word_matrix
from star_dist.sections import CategorySettings
from star_dist.teaching.memory import Memory, Split

SAMPLE_ROWS = 8000
MOST_PARTS = 100


def find_split(
    rows: RunRows, slots: np.ndarray, id: int, count: int, edits: Edits, memory: Memory
) -> Split:
    """Cluster the `slots` of the category `id` into `count` parts, and name the new ones."""
    slots, shown = slots[:SAMPLE_ROWS], edits.applied()
    too_few = f"Category {id} has too few different texts for {count} parts."
    if len(slots) < count:
        raise InputError(too_few)
    features, texts, dimension = (
        rows.features(slots)[0],
        rows.cleaned(slots),
        shown.centroids.shape[1],
    )
    trained, labels = features[:, :dimension], np.full(len(slots), NO_LABEL)
    evidence = Evidence(
        trained, features[:, -dimension:], labels, word_matrix(texts), np.full(len(slots), UNKNOWN)
    )
    formed = form_categories(evidence, CategorySettings(count=count), rows.record.settings.seed)
    centroids, parts = centroids_of(trained, labels, formed.clusters)
    if len(centroids.vectors) < count:
        raise InputError(too_few)
    head, name = fit_head(features, parts), shown.names[shown.ids.index(id)]
    samples = [
        [texts[n] for n in np.flatnonzero(parts == part)[:KEYWORD_TEXTS]] for part in range(count)
    ]
    keywords = find_keywords(samples, [None] * count)[1:]
    return Split(
        ids=[id, *(memory.new_id() for _ in keywords)],
        names=keyword_names(keywords, [name] * len(keywords), [*shown.names, *edits.catalog.names]),
        centroids=centroids.vectors[1:].tolist(),
        weights=head.weights.tolist(),
        biases=head.biases.tolist(),
    )


def with_split(catalog: Catalog, split: Split, edits: Edits) -> Catalog:
    """Add the new parts, and the step that moves texts into them.

    The categories that names.csv has merged into the split one are divided along with it.
    """
    assert catalog.lessons
    id, added = split.ids[0], len(split.names)
    members = [own for own in catalog.ids if own == id or edits.target(own) == id]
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
        lessons=replace(catalog.lessons, steps=[*catalog.lessons.steps, step], emptied=emptied),
    )
