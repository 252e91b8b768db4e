"""The categories of a run, and the one function that assigns texts to them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.categories.linear import SHARPNESS, Calibration, Head, softmax
from star_dist.categories.taught import BARRED, NOT_PINNED, TaughtSteps
from star_dist.categories.thresholds import Thresholds, as_thresholds
from star_dist.corpus.columns import column_key, free_name
from star_dist.corpus.shard import NO_LABEL
from star_dist.errors import InputError

PREDICTION_SCHEMA = pa.schema(
    {
        "category": pa.int64(),
        "name": pa.string(),
        "coarse": pa.string(),
        "similarity": pa.float32(),
        "outlier": pa.bool_(),
        "confidence": pa.float32(),
    }
)
ALSO = pa.field("also", pa.list_(pa.int64()))
MOST_TOP = 20
TAUGHT_REACH = 0.75  # Of the outlier threshold. A taught category may be wider than a found one.
ROWS_PER_PRODUCT = 4096
# The same text under two coarse labels can make two equal centroids. Rounding must not choose.
TIE = 2e-6
OUTLIER_SHARE = 0.05  # Of the training rows


class Choice(NamedTuple):
    positions: np.ndarray
    similarities: np.ndarray  # The cosines to those categories' centroids
    confidences: np.ndarray
    others: np.ndarray  # The next likeliest categories: [rows, top − 1]
    other_chances: np.ndarray


@dataclass(frozen=True)
class Catalog:
    """Each field has an entry for each centroid. Those of merged categories share their entries."""

    centroids: np.ndarray  # Unit vectors in fp32: [centroids, D]
    names: list[str]
    coarse: list[str | None]
    places: np.ndarray | None = None  # On a SOM's grid: [centroids, 2]
    ids: list[int] = field(default_factory=list)  # Left out, they count from 0.
    threshold: float | None = None  # A text that is less similar is an outlier.
    next_id: int = 0  # No category of this run, or of those it came from, has it or a higher one.
    own_labels: list[str | None] | None = None  # A merged part stays open to its own label's rows.
    head: Head | None = None  # Without one, a text's category is its nearest centroid.
    taught: TaughtSteps | None = None
    themes: list[str | None] | None = None  # Only the user's taxonomy has them.
    least_confidence: float | Thresholds | None = None  # Predictions say which rows reach it.
    several: bool = False  # Whether a text may mention others beside its main one
    stability: np.ndarray | None = None  # How far a search's trials agree on each found category

    def __post_init__(self) -> None:
        object.__setattr__(self, "ids", self.ids or list(range(len(self.names))))
        object.__setattr__(self, "next_id", max(self.next_id, max(self.ids) + 1))

    @classmethod
    def numbered(cls, centroids: np.ndarray, parents: np.ndarray, labels: Sequence[str]) -> Self:
        """Name each category by its coarse label and its number under that label."""
        coarse = [None if parent == NO_LABEL else labels[parent] for parent in parents]
        seen: Counter[str | None] = Counter()
        names = []
        for label in coarse:
            seen[label] += 1
            names.append(f"{label or 'category'} {seen[label]}")
        return cls(centroids.astype(np.float32), names, coarse)

    @property
    def found(self) -> int:
        """Return how many of the categories the run found. The others were taught."""
        return self.taught.found if self.taught else len(self.ids)

    @property
    def emptied(self) -> list[int]:
        """Return the ids of the categories that the answers have left no text."""
        return self.taught.emptied if self.taught else []

    @property
    def stabilities(self) -> dict[int, float]:
        """Return the stability of each found category that is neither merged nor split, by id."""
        parts, own = Counter(self.ids), [] if self.stability is None else self.stability.tolist()
        for step in self.taught.steps if self.taught else ():
            parts.update([] if step.is_answered else [self.ids[n] for n in step.sources])
        return {id: value for id, value in zip(self.ids, own, strict=False) if parts[id] == 1}

    @property
    def reads_words(self) -> bool:
        return bool(self.taught and any(step.word_head for step in self.taught.steps))

    def assign(
        self,
        features: np.ndarray,
        within: Sequence[str | None] | None = None,
        pinned: np.ndarray | None = None,
        top: int = 1,
        words: np.ndarray | None = None,
    ) -> pa.Table:
        """Give each row its category, in fp32.

        Args:
            features: the trained embeddings, and after them the untrained ones if the model has an
                adapter: [rows, D] or [rows, 2D].
            within: coarse labels. A row whose label has categories gets one of those.
            pinned: the position of each row's answer, where it has one.
            top: how many categories to give each row, in order of their chances.
            words: the hashes of each row's words, which a catalog that `reads_words` should get.
        """
        choice = self.choose(features, within, pinned, top, words)
        table = self.predictions(*map(pa.array, choice[:3]))
        for place, chances in zip(choice.others.T, choice.other_chances.T, strict=True):
            positions = pa.array(place, mask=chances <= 0)
            columns = self.predictions(positions, pa.nulls(len(place), pa.float32())).columns[:2]
            for column in (*columns, pa.array(chances, mask=chances <= 0)):
                table = table.append_column(prediction_schema(top)[table.num_columns], column)
        return self.with_themes(table, pa.array(choice.positions))

    def schema(self, top: int = 1) -> pa.Schema:
        """Return the columns of a prediction."""
        table = self.with_themes(unassigned(0, top), pa.array([], pa.int64()))
        if self.several:
            table = table.append_column(ALSO, pa.array([], ALSO.type))
        return self.with_accepted(table).schema

    def with_accepted(
        self, table: pa.Table, within: Sequence[str | None] | None = None
    ) -> pa.Table:
        """Add whether each row reaches `least_confidence` as the last column, if there is one.

        `within` has the coarse labels that the rows were assigned with.
        """
        if self.least_confidence is None:
            return table
        is_held = self.holds([None] * len(table) if within is None else within)
        least = np.where(is_held, *as_thresholds(self.least_confidence))
        confidences = table["confidence"].cast(pa.float64())
        return table.append_column("accepted", pc.greater_equal(confidences, least))

    def holds(self, within: Sequence[str | None]) -> np.ndarray:
        """Return which of these coarse labels have categories, and so keep a row within them."""
        parents = set(self._parents) - {""}
        return np.array([key in parents for key in _keys(within)], bool)

    def with_themes(self, table: pa.Table, positions: pa.Array) -> pa.Table:
        """Add the theme of each row as the last column, if the categories have themes."""
        if not self.themes:
            return table
        name = free_name("theme", table.column_names)  # An id column may have the name.
        return table.append_column(name, pa.array(self.themes, pa.string()).take(positions))

    def choose(
        self,
        features: np.ndarray,
        within: Sequence[str | None] | None = None,
        pinned: np.ndarray | None = None,
        top: int = 1,
        words: np.ndarray | None = None,
    ) -> Choice:
        """Return what `assign` does, with each category as its position."""
        blocks = []
        for first in range(0, max(1, len(features)), ROWS_PER_PRODUCT):
            block = slice(first, first + ROWS_PER_PRODUCT)
            allowed = None if within is None else self._allowed(within[block])
            own_words = None if words is None else words[block]
            positions, chances = self.decide(features[block], allowed, own_words)
            if pinned is not None and len(rows := np.flatnonzero(pinned[block] != NOT_PINNED)):
                positions[rows], chances[rows] = pinned[block][rows], 0
                chances[rows, positions[rows]] = 1
            trained = features[block, : self.centroids.shape[1]]
            similarities = np.vecdot(trained, self.centroids[positions]).clip(-1, 1)
            blocks.append((positions, similarities, *self._ranked(positions, chances, top)))
        return Choice(*map(np.concatenate, zip(*blocks, strict=True)))

    def decide(
        self,
        features: np.ndarray,
        allowed: np.ndarray | None = None,
        words: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the position of each row's category, and the chances of all: [rows, centroids]."""
        chances = np.zeros((len(features), len(self.ids)), np.float32)
        found = slice(self.found)
        positions, chances[:, found] = _pick(self.scores(features), allowed, found)
        is_taught, is_calibrated = np.zeros((2, len(features)), bool)
        for step in self.taught.steps if self.taught else ():
            is_own = positions[:, None] == step.sources
            sources = (chances[:, step.sources] + is_own).argmax(axis=1)
            scores = step.scores(features, sources, words)
            chosen, shares = _pick(scores, allowed, step.targets, step.calibration)
            positions = np.where(is_own.any(axis=1), step.targets[chosen], positions)
            is_taught |= is_own.any(axis=1) & step.is_answered
            is_calibrated |= is_own.any(axis=1) & bool(step.calibration)
            moving = chances[:, step.sources].sum(axis=1, keepdims=True)
            chances[:, step.sources] = 0
            chances[:, step.targets] += moving * shares
        if self.threshold is not None and self.threshold > 0:
            # A softmax is sure even of a text that is like no category. And until someone has
            # answered, the outskirts of a category are less often about its topic than its core.
            trained = features[:, : self.centroids.shape[1]]
            cosines = np.vecdot(trained, self.centroids[positions])
            typical = np.where(is_taught, self.threshold * TAUGHT_REACH, (1 + self.threshold) / 2)
            # A calibrated step allows for those itself, and only an outlier to all is marked down.
            cosines[is_calibrated] = (trained[is_calibrated] @ self.centroids.T).max(axis=1)
            typical[is_calibrated] = self.threshold
            chances *= (cosines / typical).clip(0.01, 1).astype(np.float32)[:, None]
        # Answers say more than the trials did. And whether a text mentions a category is no
        # less sure for its borders being in doubt.
        if (stabilities := self.stabilities) and not self.several:
            indexes = np.array([stabilities.get(id, 1) for id in self.ids], np.float32)
            # Jaccard's index counts a text that changes sides twice, and Dice's counts it once.
            factors = 2 * indexes / (1 + indexes)
            chances *= np.where(is_taught, np.float32(1), factors[positions])[:, None]
        return positions, chances

    def chances_within(
        self, features: np.ndarray, within: Sequence[str | None], words: np.ndarray | None
    ) -> np.ndarray:
        """Return each row's chance of belonging under its label, or 1 if that has no category."""
        chances, allowed = self.decide(features, None, words)[1], self._allowed(within)
        shares = np.vecdot(chances, allowed) / chances.sum(axis=1)
        return np.where(allowed.any(axis=1), shares, np.float32(1))

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Score the found categories by the head, or else by cosine (STAR, section 4.4)."""
        if self.head:
            return self.head.scores(features)
        return features[:, : self.centroids.shape[1]] @ self.centroids[: self.found].T

    def _ranked(
        self, positions: np.ndarray, chances: np.ndarray, top: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's confidence, and its next likeliest categories with their chances."""
        _, firsts, groups = np.unique(self.ids, return_index=True, return_inverse=True)
        if len(firsts) < len(groups):  # The parts of a merged category pool their chances.
            for part in np.flatnonzero(firsts[groups] != np.arange(len(groups))):
                chances[:, firsts[groups[part]]] += chances[:, part]
                chances[:, part] = 0
        own = np.arange(len(positions)), firsts[groups[positions]]
        confidences, chances[own] = chances[own].clip(0, 1), 0
        chances = np.pad(chances, [(0, 0), (0, max(0, top - len(groups)))])
        others = np.argsort(-chances if top > 1 else chances[:, :0], kind="stable")[:, : top - 1]
        return confidences, others, np.take_along_axis(chances, others, axis=1)

    @property
    def _parents(self) -> np.ndarray:
        """Return the key of each centroid's own coarse label, which is empty if it has none."""
        return _keys(self.own_labels or self.coarse)

    def _allowed(self, within: Sequence[str | None]) -> np.ndarray:
        """Return which categories have each row's label: [rows, centroids]."""
        labels, rows = np.unique(_keys(within), return_inverse=True)
        parents = self._parents
        own = (labels[:, None] == parents) & (labels != "")[:, None]
        # The texts to ignore have a category with no label, which is open to all.
        return (own | (own.any(axis=1, keepdims=True) & (parents == "")))[rows]

    def predictions(
        self, positions: pa.Array, similarities: pa.Array, confidences: pa.Array | None = None
    ) -> pa.Table:
        """Return the predictions of rows whose centroids are at `positions`, which may be null."""
        entries = zip((self.ids, self.names, self.coarse), PREDICTION_SCHEMA.types, strict=False)
        columns = [pa.array(values, kind).take(positions) for values, kind in entries]
        outliers = pc.less(similarities, pa.scalar(self.threshold, pa.float32()))
        if confidences is None:
            confidences = pa.nulls(len(positions), pa.float32())
        return pa.table([*columns, similarities, outliers, confidences], schema=PREDICTION_SCHEMA)

    def unknown(self, labels: Sequence[str | None]) -> set[str]:
        """Return the labels that no category has as its coarse label."""
        own = set(self._parents)
        return {label for label in labels if label and _keys([label])[0] not in own}


def _pick(
    scores: np.ndarray,
    allowed: np.ndarray | None,
    candidates: np.ndarray | slice,
    calibration: Calibration | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best candidate, and the chances of all. If none is allowed, all are."""
    if allowed is not None:
        own = allowed[:, candidates] & (scores > BARRED / 2)
        scores = np.where(own | ~own.any(axis=1, keepdims=True), scores, np.float32(BARRED))
    best = (scores >= scores.max(axis=1, keepdims=True) - TIE).argmax(axis=1)
    return best, calibration.chances(scores) if calibration else softmax(SHARPNESS * scores)


def require_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold takes a confidence from 0 to 1, not {threshold:g}.")


def prediction_schema(top: int = 1) -> pa.Schema:
    """Return the columns of a prediction, with those of the next likeliest categories."""
    fields = [PREDICTION_SCHEMA.field(name) for name in ("category", "name", "confidence")]
    others = [own.with_name(f"{own.name}_{n}") for n in range(2, top + 1) for own in fields]
    return pa.schema([*PREDICTION_SCHEMA, *others])


def _keys(labels: Sequence[str | None]) -> np.ndarray:
    return np.array([column_key(label or "") for label in labels], dtype=object)


def nearest_centroids(
    embeddings: np.ndarray, centroids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's centroid, and its cosine."""
    ids = np.empty(len(embeddings), np.int64)
    similarities = np.empty(len(embeddings), np.float32)
    for first in range(0, len(embeddings), ROWS_PER_PRODUCT):
        block = slice(first, first + ROWS_PER_PRODUCT)
        cosines = embeddings[block] @ centroids.T
        similarities[block] = cosines.max(axis=1).clip(-1, 1)
        ids[block] = (cosines >= similarities[block, None] - TIE).argmax(axis=1)
    return ids, similarities


def outlier_threshold(similarities: np.ndarray) -> float:
    """Return a threshold just below a row's own similarity, so that rounding does not decide."""
    return float(np.quantile(similarities, OUTLIER_SHARE, method="lower")) - 5 * TIE


def unassigned(rows: int, top: int = 1) -> pa.Table:
    """Return the predictions of rows that have no text."""
    schema = prediction_schema(top)
    return pa.table([pa.nulls(rows, field.type) for field in schema], schema=schema)


def with_sources(predictions: pa.Table, sources: pa.Table | pa.RecordBatch) -> pa.Table:
    """Put each row's position in the input and its id before its prediction."""
    return predictions.add_column(0, "id", sources["id"]).add_column(0, "row", sources["row"])
