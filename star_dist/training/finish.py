"""From a trained encoder to a run's results: centroids, assignments, examples and the model."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from star_dist import collectives
from star_dist.categories.catalog import Catalog, outlier_threshold, with_sources
from star_dist.categories.heads import centroids_for
from star_dist.config import SAMPLE_ROWS_PER_CATEGORY, Settings
from star_dist.corpus.shard import Shard, Spool
from star_dist.naming.keywords import find_keywords, keyword_names
from star_dist.run.embedded import EXAMPLE_CHARACTERS, Embedded
from star_dist.training.embeddings import Embeddings
from star_dist.training.methods import method_of
from star_dist.training.sample import gather_sample

ROWS_PER_BLOCK = 16_384
EXAMPLES = 5
EXAMPLE_CANDIDATES = 50  # The most typical rows may be copies of one text.
KEYWORD_TEXTS = 200  # Of each category, over all ranks


def find_catalog(
    features: Embeddings,
    shard: Shard,
    labels: Sequence[str],
    settings: Settings,
    learned: np.ndarray | None = None,
    dimension: int | None = None,
) -> Catalog:
    """Cluster a sample on rank 0, and give every rank the result.

    The first `dimension` of the features, or by default all, are the trained embedding.
    """
    size = settings.clustered_rows
    catalog = None
    if sample := gather_sample(features, shard, size, per_label=SAMPLE_ROWS_PER_CATEGORY):
        trained = np.ascontiguousarray(sample.embeddings[:, :dimension])
        vectors, parents, places = centroids_for(
            trained, sample.labels, settings, learned, som=method_of(settings).uses_som
        )
        catalog = Catalog.numbered(vectors, parents, labels)
        threshold = outlier_threshold(catalog.choose(sample.embeddings)[1])
        catalog = replace(catalog, places=places, threshold=threshold)
    return collectives.broadcast(catalog)


def predict_shard(
    catalog: Catalog, features: Embeddings, shard: Shard, keep: Embedded | None = None
) -> pa.Table:
    """Return a prediction for each of this rank's slots. Their features go to `keep`."""
    rows, tables = np.arange(len(shard.slots)), []
    for block in np.split(rows, rows[ROWS_PER_BLOCK::ROWS_PER_BLOCK]):
        vectors = features[block].cpu().numpy()
        tables.append(catalog.assign(vectors))
        if keep:
            dimension = catalog.centroids.shape[1]
            keep.write_vectors(shard.slots[block[0]], vectors, shard.labels[block], dimension)
    return pa.concat_tables(tables).combine_chunks()


def assignment_tables(
    spool: Spool, copies: Iterable[pa.RecordBatch], predictions: pa.Table
) -> Iterator[pa.Table]:
    """Yield this rank's assignments, from its `predictions` in slot order."""
    for sources in itertools.chain(spool.sources(), copies):
        rows = sources["slot"].to_numpy() - spool.shard.slots.start
        yield with_sources(predictions.take(rows), sources)


def describe_categories(
    catalog: Catalog,
    trained: Iterable[pa.RecordBatch],
    copies: Iterable[pa.RecordBatch],
    predictions: pa.Table,
    first_slot: int,
) -> list[dict[str, Any]]:
    """Return the content of categories.json on rank 0, named by keywords.

    Every rank must call this.
    """
    ids, similarities = predictions["category"].to_numpy(), predictions["similarity"].to_numpy()
    sizes = np.bincount(ids, minlength=len(catalog.names))
    is_candidate = _places_in_category(ids, -similarities) < EXAMPLE_CANDIDATES
    share = math.ceil(KEYWORD_TEXTS / collectives.world_size())
    is_sampled = _places_in_category(ids, np.arange(len(ids))) < share  # Slots are shuffled.
    for sources in copies:
        np.add.at(sizes, ids[sources["slot"].to_numpy() - first_slot], 1)
    candidates = []
    for sources in trained:
        rows = sources["slot"].to_numpy() - first_slot
        is_wanted = is_candidate[rows] | is_sampled[rows]
        wanted = sources.filter(pa.array(is_wanted)).select(["text", "cleaned"]).to_pydict()
        for row, text, cleaned in zip(rows[is_wanted], *wanted.values(), strict=True):
            if text:  # A row with a vector need not have one.
                words = cleaned[:EXAMPLE_CHARACTERS] if is_sampled[row] else ""
                candidates.append((-similarities[row], text[:EXAMPLE_CHARACTERS], ids[row], words))

    gathered = collectives.gather_on_rank_0((sizes, candidates))
    if not gathered:
        return []
    sizes = np.sum([part for part, _ in gathered], axis=0)
    examples: list[dict[str, None]] = [{} for _ in catalog.names]
    samples: list[list[str]] = [[] for _ in catalog.names]
    for _, text, category, words in sorted(found for _, part in gathered for found in part):
        examples[category][text] = None
        if words:
            samples[category].append(words)
    keywords = find_keywords(samples, catalog.coarse, [text for own in examples for text in own])
    return [
        {
            "id": number,
            "name": name,
            "description": None,
            "coarse": catalog.coarse[number],
            "size": int(sizes[number]),
            "keywords": keywords[number],
            "examples": list(examples[number])[:EXAMPLES],
            **({} if catalog.places is None else {"grid": catalog.places[number].tolist()}),
        }
        for number, name in enumerate(keyword_names(keywords, catalog.names))
    ]


def as_described(catalog: Catalog, categories: Sequence[dict[str, Any]]) -> Catalog:
    ids, names = ([category[key] for category in categories] for key in ("id", "name"))
    return replace(catalog, ids=ids, names=names)


def _places_in_category(ids: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return each row's place from 0, when the rows of its category are sorted by their `keys`."""
    order, places = np.lexsort((keys, ids)), np.empty(len(ids), np.int64)
    places[order] = np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])
    return places
