"""Categorize: from the embeddings to the found categories, their assignments and examples."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from star_dist import collectives
from star_dist.categories.catalog import Catalog, outlier_threshold, with_sources
from star_dist.config import SAMPLE_ROWS_PER_CATEGORY, Settings
from star_dist.corpus.shard import NO_LABEL, Shard, Spool, label_names
from star_dist.discovery.classifier import fit_head
from star_dist.discovery.clustering import centroids_of, fill_labels
from star_dist.discovery.evidence import UNKNOWN, Evidence
from star_dist.discovery.forming import form_categories
from star_dist.discovery.heads import centroids_for
from star_dist.discovery.seeding import without_strays
from star_dist.model.describing import KEYWORD_TEXTS, Findings, describe, first_of_each
from star_dist.model.rows import untrained_part
from star_dist.naming.phrases import Embed, Meaning
from star_dist.naming.words import word_matrix
from star_dist.run.embedded import Embedded
from star_dist.run.folder import RunFolder
from star_dist.stages.sample import ReadSample, Rows, gather_read_sample, refined_rows
from star_dist.storage import Location
from star_dist.taxonomy.inheritance import Inheritance
from star_dist.taxonomy.replacing import clear_edits
from star_dist.training.embeddings import Embeddings, in_blocks, on_host
from star_dist.training.sample import gather_sample


class Found(NamedTuple):
    catalog: Catalog
    known: dict[int, int]  # The number of the user's name for a category, by its position
    sizes: dict[str, Any]  # What refining assumed of the sizes, if it took place


def find_catalog(
    features: Embeddings,
    shard: Shard,
    labels: Sequence[str],
    settings: Settings,
    learned: np.ndarray | None = None,
    dimension: int | None = None,
    rows: Rows | None = None,
) -> Found:
    """Cluster a sample on rank 0, and give every rank the result.

    The first `dimension` of the features, or by default all, are the trained embedding. `rows` has
    the texts and the copies of this rank's slots, which refining reads.
    """
    size, som, found = settings.clustered_rows, settings.uses_som, None
    if settings.categories.refine and learned is None and not som:
        size, count = refined_rows(settings, shard), settings.category_count
        if read := gather_read_sample(features, shard, rows or Rows(), size, count):
            found = _refined(read, labels, settings, dimension)
    elif sample := gather_sample(features, shard, size, per_label=SAMPLE_ROWS_PER_CATEGORY):
        trained = np.ascontiguousarray(sample.embeddings[:, :dimension])
        vectors, parents, places = centroids_for(trained, sample.labels, settings, learned, som)
        catalog = replace(Catalog.numbered(vectors, parents, labels), places=places)
        found = Found(_with_threshold(catalog, sample.embeddings), {}, {})
    return collectives.broadcast(found)


def _refined(
    sample: ReadSample, names: Sequence[str], settings: Settings, dimension: int | None
) -> Found:
    features = sample.features
    trained = features[:, :dimension]
    untrained = untrained_part(features, trained.shape[1])
    known = without_strays(untrained, sample.known, sample.distinct)
    labels = fill_labels(trained, sample.labels)
    is_flat = settings.categories.clustering == "flat"
    grouping = np.full_like(labels, NO_LABEL) if is_flat else labels
    for name in np.unique(known[known != UNKNOWN]):  # No cluster may span two labels.
        values, counts = np.unique(grouping[known == name], return_counts=True)
        grouping = np.where(known == name, values[counts.argmax()], grouping)
    evidence = Evidence(trained, untrained, grouping, word_matrix(sample.texts), known)
    formed = form_categories(evidence, settings.categories, settings.seed)
    (vectors, parents, _), clusters = centroids_of(trained, labels, formed.clusters)
    catalog = replace(Catalog.numbered(vectors, parents, names), head=fit_head(features, clusters))
    named = {int(clusters[row]): int(known[row]) for row in np.flatnonzero(known != UNKNOWN)}
    sizes = {"assumed": formed.sizes}
    return Found(_with_threshold(catalog, features[: sample.distinct]), named, sizes)


def _with_threshold(catalog: Catalog, features: np.ndarray) -> Catalog:
    return replace(catalog, threshold=outlier_threshold(catalog.choose(features).similarities))


def predict_shard(
    catalog: Catalog,
    features: Embeddings,
    shard: Shard,
    labels: Sequence[str],
    keep: Embedded | None = None,
) -> pa.Table:
    """Return a prediction for each of this rank's slots, within its own label.

    Their features go to `keep`.
    """
    tables = []
    for block, vectors in in_blocks(features, shard, np.arange(len(shard.slots))):
        tables.append(catalog.assign(vectors, label_names(shard.labels[block], labels)))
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
    inherited: Inheritance,
    rows: Rows,
    features: Embeddings,
    predictions: pa.Table,
    shard: Shard,
    embed: Embed | None,
) -> list[dict[str, Any]]:
    """Return the content of found/categories.json on rank 0. Every rank must call this.

    Rank 0 may have the backbone's `embed`, which then helps to choose the names.
    """
    catalog = replace(inherited.catalog, ids=inherited.ids)
    positions, similarities = (predictions[name].to_numpy() for name in ("category", "similarity"))
    count, texts = len(catalog.ids), math.ceil(KEYWORD_TEXTS / collectives.world_size())
    own = Findings.of(
        count, positions, similarities, rows.sources(), rows.copies(), shard.slots.start, texts
    )
    some = np.flatnonzero(first_of_each(positions, math.ceil(texts / 4)))
    vectors = untrained_part(on_host(features, shard, some), catalog.centroids.shape[1])
    sums = np.zeros((count, vectors.shape[1]), np.float32)
    np.add.at(sums, positions[some], vectors)
    if not (parts := collectives.gather_on_rank_0((own, sums))):
        return []
    findings, totals = zip(*parts, strict=True)
    meaning = Meaning(embed, np.sum(totals, axis=0)) if embed else None
    return describe(catalog, findings, inherited.names, inherited.taken, meaning)


def write_found(
    run: RunFolder,
    inherited: Inheritance,
    categories: list[dict[str, Any]],
    save_model: Callable[[Location, Catalog], None],
) -> Catalog:
    """Write the model and its categories. Nothing changes them afterwards."""
    names = [category["name"] for category in categories]
    catalog = replace(inherited.catalog, ids=inherited.ids, names=names, next_id=inherited.next_id)
    clear_edits(run)
    with run.replacing_model() as folder:
        save_model(folder, catalog)
    run.found.categories.write_json(categories)
    if inherited.changes:
        run.changes.write_json(inherited.changes)
    return catalog
