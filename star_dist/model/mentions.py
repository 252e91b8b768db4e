"""From the categories of a text's passages to the categories that the text mentions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from star_dist.categories.catalog import ALSO, Catalog
from star_dist.categories.taught import IGNORE, NOT_PINNED

LEAST_CONFIDENCE = 0.4  # Of a mention beside the main one
LEAST_INSIDE = 0.2  # With a lower chance of its text's coarse label, a passage leaves that label.
FAINT = 1e-3


class Readings(NamedTuple):
    """What a catalog makes of each passage. The first three are [passages, 3].

    Their columns are its category within its text's coarse label, its category among all, and the
    answer that its whole text has, which may be `NOT_PINNED`.
    """

    positions: np.ndarray
    similarities: np.ndarray
    confidences: np.ndarray
    inside: np.ndarray  # Its chance of belonging under that label


WITHIN, FREE, ANSWERED = range(3)


class Mentions(NamedTuple):
    """Each category that a text mentions, in order of rows. A row's main one comes first."""

    rows: np.ndarray
    passages: np.ndarray  # The number of the passage that shows it best
    positions: np.ndarray
    similarities: np.ndarray
    confidences: np.ndarray

    @property
    def is_main(self) -> np.ndarray:
        return np.diff(self.rows, prepend=-1) != 0

    def main(self) -> "Mentions":
        """Return one for each row."""
        is_main = self.is_main
        return Mentions(*(column[is_main] for column in self))

    def also(self, catalog: Catalog) -> pa.Array:
        """Return the ids of the other categories of each row that has any mention."""
        starts = np.append(np.flatnonzero(self.is_main), len(self.rows))
        ids = np.array(catalog.ids, np.int64)[self.positions[~self.is_main]]
        offsets = pa.array(starts - np.arange(len(starts)), pa.int32())
        return pa.ListArray.from_arrays(offsets, pa.array(ids), ALSO.type)

    def table(self, catalog: Catalog, starts: np.ndarray, ends: np.ndarray) -> pa.Table:
        """Return the lines of mentions/, given the place of each passage."""
        columns = {
            "row": pa.array(self.rows, pa.int64()),
            "category": pa.array(catalog.ids, pa.int64()).take(self.positions),
            "name": pa.array(catalog.names, pa.string()).take(self.positions),
            "confidence": pa.array(self.confidences, pa.float32()),
            "start": pa.array(starts[self.passages], pa.int64()),
            "end": pa.array(ends[self.passages], pa.int64()),
        }
        return pa.table(columns)


def pinned_passages(
    catalog: Catalog, texts: Sequence[str], owners: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Return the answer of each passage and that of its text, at `owners`: [2, passages]."""
    if not (catalog.taught and catalog.taught.pins):
        return np.full((2, len(owners)), NOT_PINNED)
    quotes = [texts[n][start:end] for n, start, end in zip(owners, starts, ends, strict=True)]
    return np.stack([catalog.taught.pinned(quotes), catalog.taught.pinned(texts)[owners]])


def read_passages(
    catalog: Catalog,
    features: np.ndarray,
    words: np.ndarray | None,
    within: list[str | None] | None,
    pins: np.ndarray,
) -> Readings:
    """Assign some passages, given their texts' coarse labels and their `pinned_passages`."""
    pinned, answers = pins
    held = free = catalog.choose(features, within, pinned, words=words)[:3]
    inside = np.ones(len(features), np.float32)
    if within and any(within):
        free = catalog.choose(features, None, pinned, words=words)[:3]
        inside = catalog.chances_within(features, within, words)
    trained = features[:, : catalog.centroids.shape[1]]
    answered = answers, np.vecdot(trained, catalog.centroids[answers]), np.ones_like(inside)
    positions, similarities, confidences = map(
        np.column_stack, zip(held, free, answered, strict=True)
    )
    return Readings(positions, similarities, confidences, inside)


def find_mentions(
    catalog: Catalog, rows: np.ndarray, lengths: np.ndarray, readings: Readings
) -> Mentions:
    """Return what some texts mention, given the row and the length of each passage, in order.

    The main category is the one within the text's coarse label that most of the text surely speaks
    for, or else the text's answer. Any other needs a passage that is sure of it.
    """
    positions, similarities, confidences, inside = readings
    ids, is_ignored = np.array(catalog.ids), np.array(catalog.names, object) == IGNORE
    held, every = positions[:, WITHIN], np.arange(len(rows))
    weights = confidences[:, WITHIN] * inside.clip(min=FAINT) * np.sqrt(lengths)
    weights *= np.where(is_ignored[held], FAINT**2, 1)
    groups = np.unique(rows * catalog.next_id + ids[held], return_inverse=True)[1]
    is_answered = positions[:, ANSWERED] != NOT_PINNED
    strengths = np.bincount(groups, weights)[groups]
    strengths = np.where(is_answered, similarities[:, ANSWERED], strengths)
    is_main = np.zeros(len(rows), bool)
    is_main[_firsts(rows, np.lexsort((-_rounded(weights), -_rounded(strengths), rows)))] = True

    ways = np.where(is_main | (inside >= LEAST_INSIDE), WITHIN, FREE)
    ways[is_main & is_answered] = ANSWERED
    positions, similarities, confidences = (column[every, ways] for column in readings[:3])
    kept = np.flatnonzero(is_main | ((confidences >= LEAST_CONFIDENCE) & ~is_ignored[positions]))
    keys = rows * catalog.next_id + ids[positions]
    best = _firsts(keys, kept[np.lexsort((-_rounded(confidences[kept]), ~is_main[kept]))])
    best = best[np.lexsort((best, ~is_main[best], rows[best]))]
    return Mentions(rows[best], best, positions[best], similarities[best], confidences[best])


def _firsts(keys: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the first passage in `order` that has each key."""
    return order[np.unique(keys[order], return_index=True)[1]]


def _rounded(scores: np.ndarray) -> np.ndarray:
    """Make near ties exact, so that the earlier passage wins whatever batch it was embedded in."""
    return scores.astype(np.float16)
