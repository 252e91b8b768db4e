"""A finished run's rows: their texts and features, and their categories under any catalog."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.categories.catalog import PREDICTION_SCHEMA, Catalog
from star_dist.categories.lessons import NOT_PINNED
from star_dist.corpus.writer import write_parquet
from star_dist.errors import InputError
from star_dist.model.layout import beside
from star_dist.run.embedded import EXAMPLE_CHARACTERS, Embedded
from star_dist.run.folder import RunFolder
from star_dist.run.records import RunRecord
from star_dist.run.texts import ROWS_PER_GROUP, Texts

NO_SLOT = -1


class Assigned(NamedTuple):
    """The category of each slot or each row, as its position in a catalog."""

    positions: np.ndarray
    similarities: np.ndarray
    confidences: np.ndarray


@dataclass(frozen=True)
class RunRows:
    """Only a number or two for each row is held. Texts and features stream from the run."""

    run: RunFolder
    record: RunRecord

    @property
    def embedded(self) -> Embedded:
        return Embedded(self.run.embeddings)

    @property
    def has_vectors(self) -> bool:
        """Return whether the run was trained on the user's own vectors."""
        return self.record.settings.columns.embedding is not None

    @functools.cached_property
    def key_characters(self) -> int | None:
        """Return how much of each text the run has. Up to format 4 it kept only the start."""
        return None if Texts(self.run.texts).files() else EXAMPLE_CHARACTERS

    def require_kept(self, verb: str) -> None:
        if not self.run.embeddings.files():
            raise InputError(
                f"{self.run.root} has no embeddings/, which {verb} needs. Restore that folder, or "
                f"fit its input, {self.record.data.files[0]}, again with a new --out and "
                "runtime.keep_embeddings on."
            )

    @functools.cached_property
    def slots(self) -> np.ndarray:
        """Return each row's slot, or `NO_SLOT` if it has no text."""
        data = self.record.data
        return self.embedded.slots_of_rows(data.rows, data.texts).fill_null(NO_SLOT).to_numpy()

    @functools.cached_property
    def first_rows(self) -> np.ndarray:
        """Return the first row of each slot."""
        rows = np.flatnonzero(self.slots != NO_SLOT)
        return rows[np.unique(self.slots[rows], return_index=True)[1]]

    def tables(self) -> Iterator[pa.Table]:
        """Yield `row`, `text` and `coarse` of every row, in input order."""
        if self.key_characters is None:
            yield from Texts(self.run.texts).tables(["row", "text", "coarse"])
            return
        for first in range(0, len(self.slots), ROWS_PER_GROUP):
            yield self.take(np.arange(first, min(first + ROWS_PER_GROUP, len(self.slots))))

    def take(self, rows: np.ndarray) -> pa.Table:
        """Return those columns of some rows, in the order in which they are asked for."""
        if self.key_characters is None:
            return Texts(self.run.texts).take(rows)
        slots = self.slots[rows]
        table = self._openings.take(pa.array(slots, mask=slots == NO_SLOT))
        return table.add_column(0, "row", pa.array(rows, pa.int64()))

    @functools.cached_property
    def _openings(self) -> pa.Table:
        texts = pa.Table.from_batches(self.embedded.sources()).sort_by("slot")["text"]
        codes = np.concatenate([labels for _, labels in self.embedded.features()])
        labels = pa.array(list(self.record.data.coarse), pa.string())
        return pa.table({"text": texts, "coarse": labels.take(pa.array(codes, mask=codes < 0))})

    def features(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the coarse label's index of some slots, in their order."""
        wanted, places = np.unique(slots, return_inverse=True)
        first, parts = 0, []
        for features, labels in self.embedded.features():
            own = wanted[(wanted >= first) & (wanted < first + len(labels))] - first
            parts.append((features[own], labels[own]))
            if (first := first + len(labels)) > wanted.max(initial=-1):
                break
        features, labels = map(np.concatenate, zip(*parts, strict=True))
        return features[places], labels[places]

    def cleaned(self, slots: np.ndarray) -> list[str]:
        """Return the start of what the encoder read of some slots, in their order."""
        wanted, texts = pa.array(slots, pa.int64()), dict[int, str | None]()
        for batch in self.embedded.sources():
            own = batch.filter(pc.is_in(batch["slot"], wanted))
            texts.update(zip(own["slot"].to_pylist(), own["cleaned"].to_pylist(), strict=True))
        return [texts[slot] or "" for slot in slots.tolist()]

    def assigned(self, catalog: Catalog) -> tuple[Assigned, Assigned]:
        """Return the category of each slot, and of each row. Only a row can have an answer."""
        lessons, parts = catalog.lessons, []
        for features, _ in self.embedded.features():
            pinned = None
            if lessons and lessons.pins and self.has_vectors:
                vectors = features[:, catalog.centroids.shape[1] :]
                pinned = lessons.pinned([vector.tobytes() for vector in vectors])
            parts.append(catalog.choose(features, pinned=pinned)[:3])
        of_slots = Assigned(*map(np.concatenate, zip(*parts, strict=True)))
        of_rows = Assigned(*(column[self.slots] for column in of_slots))
        if lessons and lessons.pins and not self.has_vectors:
            pinned = np.concatenate([lessons.pinned(t["text"].to_pylist()) for t in self.tables()])
            rows = np.flatnonzero(pinned != NOT_PINNED)
            moved = rows[of_rows.positions[rows] != pinned[rows]]
            trained = self.features(self.slots[moved])[0][:, : catalog.centroids.shape[1]]
            of_rows.similarities[moved] = np.vecdot(trained, catalog.centroids[pinned[moved]])
            of_rows.positions[rows], of_rows.confidences[rows] = pinned[rows], 1
        return of_slots, of_rows

    def write_assignments(self, catalog: Catalog, assigned: Assigned, target: RunFolder) -> None:
        """Write the run's assignments into `target`, with each row as it is `assigned`."""
        for name, table in self.run.read_assignments():
            rows = table["row"].to_numpy()
            absent = self.slots[rows] == NO_SLOT
            predictions = catalog.predictions(*(pa.array(c[rows], mask=absent) for c in assigned))
            sources = table.column_names[: table.column_names.index(PREDICTION_SCHEMA.names[0])]
            columns = {source: table[source] for source in sources}  # The row, and its id
            write_parquet(target.assignments / name, [beside(columns, predictions)])


def stored_places(run: RunFolder, ids: Sequence[int]) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the place in `ids` of each row's category or −1, and any stored confidences."""
    places, confidences = [], []
    for _, table in run.read_assignments():
        found = pc.index_in(table["category"], pa.array(ids, pa.int64()))
        places.append(found.fill_null(-1).to_numpy())
        if (column := confidence_column(table)) is not None:
            confidences.append(table.column(column).fill_null(1).to_numpy())
    return np.concatenate(places), np.concatenate(confidences) if confidences else None


def confidence_column(assignments: pa.Table) -> int | None:
    """Return the place of that column, which an id column may have taken the name of."""
    last = assignments.num_columns - 1
    is_later = last > assignments.column_names.index("similarity")
    return last if is_later and assignments.column_names[last].startswith("confidence") else None
