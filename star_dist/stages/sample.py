"""The sample from which categories are formed: features with their texts and answers."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist import collectives
from star_dist.config import SAMPLE_ROWS_PER_CATEGORY, Settings
from star_dist.corpus.shard import NO_LABEL, Shard
from star_dist.discovery.evidence import UNKNOWN
from star_dist.stages.known import Examples
from star_dist.training.embeddings import Embeddings, on_host
from star_dist.training.sample import is_sampled

READ_CHARACTERS = 4000  # Of each text's words, this many count.
FEWEST_COPIES = 10  # A text that comes this often weighs more than one row.
ANSWERS_PER_NAME = 200  # On each rank


class Rows(NamedTuple):
    """How to read the texts of a rank's slots and the rows that repeat them, more than once."""

    sources: Callable[[], Iterable[pa.RecordBatch]] = tuple
    copies: Callable[[], Iterable[pa.RecordBatch]] = tuple
    examples: Examples | None = None  # On rank 0


class ReadSample(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    texts: list[str]
    known: np.ndarray
    distinct: int  # This many rows come first. The others repeat them, or are examples.


def refined_rows(settings: Settings, shard: Shard) -> int:
    """Return how many rows the categories are refined on. Every rank must call this.

    Each coarse label is clustered apart, so the work goes by the squares of the labels' shares. The
    sample may grow until it costs as much as the usual one would with no labels.
    """
    counts = Counter[int]()
    for own in collectives.all_gather_objects(np.bincount(shard.labels[shard.labels != NO_LABEL])):
        counts.update(dict(enumerate(own.tolist())))
    if not counts or settings.categories.clustering == "flat":
        return settings.clustered_rows
    room = counts.total() ** 2 / sum(count**2 for count in counts.values())
    affordable = int(room * settings.categories.sample_rows)
    return max(settings.clustered_rows, min(settings.most_refined_rows, affordable))


def gather_read_sample(
    features: Embeddings, shard: Shard, read: Rows, size: int, categories: int
) -> ReadSample | None:
    """Return a sample on rank 0, with its texts and answers, and with the answered rows added.

    A text with many copies is repeated, up to the size of a mean category. So a template can take
    a category to itself, and never more than one.
    """
    share, copies = min(1, size / shard.corpus_rows), np.ones(len(shard.slots))
    for batch in read.copies():
        np.add.at(copies, batch["slot"].to_numpy() - shard.slots.start, 1)
    weights = np.where(share * copies >= FEWEST_COPIES, share * copies, 1)
    known = np.full(len(shard.slots), UNKNOWN) if shard.known is None else shard.known
    chosen = is_sampled(shard, size, SAMPLE_ROWS_PER_CATEGORY) | (weights > 1)
    for name in np.unique(known[known != UNKNOWN]):
        chosen[np.flatnonzero(known == name)[:ANSWERS_PER_NAME]] = True
    rows, texts = np.flatnonzero(chosen), np.full(len(chosen), "", object)
    for batch in read.sources():
        places = batch["slot"].to_numpy() - shard.slots.start
        own = pc.utf8_slice_codeunits(batch["cleaned"].filter(chosen[places]), 0, READ_CHARACTERS)
        texts[places[chosen[places]]] = own.fill_null("").to_numpy(zero_copy_only=False)
    columns = shard.labels, texts, known, weights
    parts = collectives.gather_on_rank_0(
        (on_host(features, shard, rows), *(c[rows] for c in columns))
    )
    if not parts:
        return None

    vectors, labels, texts, known, weights = map(np.concatenate, zip(*parts, strict=True))
    del parts  # The features are the largest thing that a worker holds.
    extra = np.minimum(weights, max(1, len(labels) / categories)) - 1
    extra *= min(1, len(labels) / 2 / max(1, extra.sum()))
    repeats = np.repeat(np.arange(len(labels)), extra.astype(int))
    rows = np.append(np.arange(len(labels)), np.random.default_rng(0).permutation(repeats))
    examples = read.examples or Examples(vectors[:0], [], known[:0])
    return ReadSample(
        np.concatenate([vectors, vectors[rows[len(vectors) :]], examples.features]),
        np.append(labels[rows], np.full(len(examples.texts), NO_LABEL, labels.dtype)),
        [*texts[rows], *examples.texts],
        np.append(known[rows], examples.known),
        len(labels),
    )
