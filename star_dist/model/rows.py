"""A finished run's rows: their texts and features, and their categories under any catalog."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.categories.catalog import PREDICTION_SCHEMA, Catalog
from star_dist.categories.taught import NOT_PINNED
from star_dist.corpus.shard import NO_LABEL, label_names
from star_dist.corpus.writer import write_parquet
from star_dist.errors import InputError
from star_dist.model.description import read_cleaner, read_description, read_found
from star_dist.model.inputs import slot_batches
from star_dist.model.layout import beside
from star_dist.model.mentions import Mentions
from star_dist.model.passages import RunPassages
from star_dist.run.embedded import Embedded
from star_dist.run.folder import RunFolder
from star_dist.run.records import RunRecord
from star_dist.run.texts import Texts

NO_SLOT = NO_CATEGORY = -1


class Assigned(NamedTuple):
    """Each row's category as its position in a catalog, or `NO_CATEGORY` if it has no text."""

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

    def can_read(self, row: int | None) -> bool:
        """Return whether the model can read a text. One of vectors knows only the run's rows."""
        return row is not None or not self.has_vectors

    def require_kept(self, verb: str) -> None:
        for folder in (self.run.embeddings, self.run.texts):
            if not folder.files():
                raise InputError(
                    f"{self.run.root} has no {folder.name}/, which {verb} needs. Restore that "
                    f"folder, or fit its input, {self.record.data.files[0]}, again with a new "
                    "--out and runtime.keep_embeddings on."
                )

    @functools.cached_property
    def passages(self) -> RunPassages | None:
        """Return the passages of a run with `--several`. They have the slots, not the rows."""
        if not (count := self.record.data.passages):
            return None
        self.require_kept("a run with --several")
        return RunPassages(self.run, *self.embedded.passages(count))

    @functools.cached_property
    def slots(self) -> np.ndarray:
        """Return each row's slot, or that of its main passage, or `NO_SLOT` if it has no text."""
        if self.passages:
            return self.main_slots(read_found(self.run.finished_model()))
        data = self.record.data
        return self.embedded.slots_of_rows(data.rows, data.texts).fill_null(NO_SLOT).to_numpy()

    @functools.cached_property
    def first_rows(self) -> np.ndarray:
        """Return the first row of each slot."""
        if self.passages:
            return self.passages.rows[self.passages.firsts]
        rows = np.flatnonzero(self.slots != NO_SLOT)
        return rows[np.unique(self.slots[rows], return_index=True)[1]]

    def main_slots(self, catalog: Catalog) -> np.ndarray:
        """Return the slot by which `catalog` would assign each row if it had no answer."""
        if not self.passages:
            return self.slots
        unanswered = replace(catalog, taught=catalog.taught and replace(catalog.taught, pins={}))
        main, slots = (
            self.passages.mentions(unanswered).main(),
            np.full(self.record.data.rows, NO_SLOT),
        )
        slots[main.rows] = self.passages.slots[main.passages]
        return slots

    def slots_in(self, rows: Sequence[int]) -> np.ndarray:
        """Return the slots of some rows, or of all their passages."""
        own = self.passages
        return own.slots[np.isin(own.rows, rows)] if own else self.slots[list(rows)]

    def quotes(self, slots: np.ndarray) -> pa.Table:
        """Return what `take` does of each slot's first row, with the slot's own text."""
        table = self.take(self.first_rows[slots])
        if own := self.passages:
            texts = list(map(own.quote, own.firsts[slots], table["text"].to_pylist()))
            table = table.set_column(1, "text", pa.array(texts, table["text"].type))
        return table

    def passages_of(self, row: int, text: str) -> list[str]:
        """Return the passages of a row's `text`. Without `--several` there are none."""
        own = self.passages
        return [own.quote(number, text) for number in own.within(row, row + 1)] if own else []

    def labels(self, rows: np.ndarray) -> list[str | None] | None:
        """Return the coarse labels of some rows, if the run's model keeps rows in them."""
        return self.take(rows)["coarse"].to_pylist() if self._holds_labels else None

    def tables(self) -> Iterator[pa.Table]:
        """Yield `row`, `text` and `coarse` of every row, in input order."""
        return Texts(self.run.texts).tables(["row", "text", "coarse"])

    def take(self, rows: np.ndarray) -> pa.Table:
        """Return those columns of some rows, in the order in which they are asked for."""
        return Texts(self.run.texts).take(rows)

    def features(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the coarse label's index of some slots, in their order."""
        return self.embedded.take(slots)

    def features_of(self, slots: np.ndarray, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the `features` of some slots, and embed each text that has `NO_SLOT`."""
        inside = slots != NO_SLOT
        kept, codes = self.features(slots[inside])
        features = np.empty((len(slots), kept.shape[1]), np.float32)
        labels = np.full(len(slots), NO_LABEL)
        features[inside], labels[inside] = kept, codes
        if not inside.all():
            from star_dist.model.predictor import Predictor

            folder = self.run.finished_model()
            outside = [texts[number] for number in np.flatnonzero(~inside).tolist()]
            new = Predictor.load(folder, read_found(folder)).main_features(outside)
            features[~inside] = new[:, : kept.shape[1]]
        return features, labels

    def cleaned_of(self, slots: np.ndarray, texts: Sequence[str]) -> list[str]:
        """Return what the encoder read of some slots, or would read of a text with `NO_SLOT`."""
        kept = iter(self.cleaned(slots[slots != NO_SLOT]))
        clean = read_cleaner(self.run.finished_model()).clean
        pairs = zip(slots, texts, strict=True)
        return [clean(text) if slot == NO_SLOT else next(kept) for slot, text in pairs]

    def cleaned(self, slots: np.ndarray) -> list[str]:
        """Return the start of what the encoder read of some slots, in their order."""
        wanted, texts = pa.array(slots, pa.int64()), dict[int, str | None]()
        for batch in self.embedded.sources():
            own = batch.filter(pc.is_in(batch["slot"], wanted))
            texts.update(zip(own["slot"].to_pylist(), own["cleaned"].to_pylist(), strict=True))
        return [texts[slot] or "" for slot in slots.tolist()]

    def within(self, codes: np.ndarray) -> list[str | None] | None:
        """Return the coarse labels with these indices, if the run's model keeps rows in them."""
        return label_names(codes, self.record.data.coarse) if self._holds_labels else None

    @functools.cached_property
    def _holds_labels(self) -> bool:
        return read_description(self.run.finished_model()).coarse_column is not None

    def of_slots(self, catalog: Catalog) -> Assigned:
        """Return the category of each slot, from its features and its label."""
        taught, parts = catalog.taught, []
        for features, codes, words in slot_batches(self.embedded, catalog):
            pinned = None
            if taught and taught.pins and self.has_vectors:
                vectors = features[:, catalog.centroids.shape[1] :]
                pinned = taught.pinned([vector.tobytes() for vector in vectors])
            parts.append(catalog.choose(features, self.within(codes), pinned, words=words)[:3])
        return Assigned(*map(np.concatenate, zip(*parts, strict=True)))

    def by_slot(self, assigned: Assigned, catalog: Catalog) -> Assigned:
        """Return each slot's category, given what `catalog` has `assigned` to the rows."""
        if self.passages:
            return self.of_slots(catalog)
        return Assigned(*(column[self.first_rows] for column in assigned))

    def main(self, mentions: Mentions) -> Assigned:
        """Return the main category of each row."""
        main, count = mentions.main(), self.record.data.rows
        assigned = Assigned(np.full(count, NO_CATEGORY), *np.full((2, count), np.nan, np.float32))
        for column, values in zip(assigned, main[2:], strict=True):
            column[main.rows] = values
        return assigned

    def assigned(self, catalog: Catalog) -> Assigned:
        """Return the category of each row, from its features, its label and its answer."""
        if self.passages:
            return self.main(self.passages.mentions(catalog))
        taught = catalog.taught
        of_rows = Assigned(*(column[self.slots] for column in self.of_slots(catalog)))
        if taught and taught.pins and not self.has_vectors:
            pinned = np.concatenate([taught.pinned(t["text"].to_pylist()) for t in self.tables()])
            rows = np.flatnonzero(pinned != NOT_PINNED)
            moved = rows[of_rows.positions[rows] != pinned[rows]]
            trained = self.features(self.slots[moved])[0][:, : catalog.centroids.shape[1]]
            of_rows.similarities[moved] = np.vecdot(trained, catalog.centroids[pinned[moved]])
            of_rows.positions[rows], of_rows.confidences[rows] = pinned[rows], 1
        of_rows.positions[self.slots == NO_SLOT] = NO_CATEGORY
        return of_rows


def untrained_part(features: np.ndarray, dimension: int) -> np.ndarray:
    """Return what follows the trained embeddings, or those themselves if nothing does."""
    return features[:, dimension:] if features.shape[1] > dimension else features


def read_assigned(folder: RunFolder, ids: Sequence[int], rows: int) -> Assigned:
    """Return what the folder's assignments/ says of its `rows`, with positions in `ids`."""
    parts = []
    for _, table in folder.read_assignments():
        places = pc.index_in(table["category"], pa.array(ids, pa.int64())).fill_null(NO_CATEGORY)
        # An id column may have taken the confidence's name.
        confidences = table[table.column_names.index("outlier") + 1]
        parts.append([own.to_numpy() for own in (places, table["similarity"], confidences)])
    assigned = Assigned(*map(np.concatenate, zip(*parts, strict=True)))
    if len(assigned.positions) < rows:
        raise InputError(
            f"{folder.assignments} has {len(assigned.positions):,} of the run's {rows:,} rows. "
            "Restore its files, or fit again with a new --out."
        )
    return assigned


def write_assigned(
    catalog: Catalog, assigned: Assigned, source: RunFolder, target: RunFolder
) -> None:
    """Write the assignments of `source` into `target`, with each row as it is `assigned`."""
    for name, table in source.read_assignments():
        own = [column[table["row"].to_numpy()] for column in assigned]
        columns = [pa.array(column, mask=own[0] == NO_CATEGORY, from_pandas=True) for column in own]
        sources = table.column_names[: table.column_names.index(PREDICTION_SCHEMA.names[0])]
        identities = {source: table[source] for source in sources}  # The row, and its id
        written = beside(identities, catalog.predictions(*columns))
        write_parquet(target.assignments / name, [catalog.with_themes(written, columns[0])])
