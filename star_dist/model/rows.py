"""A finished run's rows: their texts and features, and their categories under any catalog."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
from star_dist.model.inputs import opening_words
from star_dist.model.layout import beside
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
        return Texts(self.run.texts).tables(["row", "text", "coarse"])

    def take(self, rows: np.ndarray) -> pa.Table:
        """Return those columns of some rows, in the order in which they are asked for."""
        return Texts(self.run.texts).take(rows)

    def features(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the coarse label's index of some slots, in their order."""
        return self.embedded.take(slots)

    def features_of(
        self, rows: Sequence[int | None], texts: Sequence[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `features` of some rows, and embed each text that has no row."""
        inside = np.array([row is not None for row in rows], bool)
        kept, codes = self.features(self.slots[[row for row in rows if row is not None]])
        features = np.empty((len(rows), kept.shape[1]), np.float32)
        labels = np.full(len(rows), NO_LABEL)
        features[inside], labels[inside] = kept, codes
        if not inside.all():
            from star_dist.model.predictor import Predictor

            folder = self.run.finished_model()
            outside = [text for row, text in zip(rows, texts, strict=True) if row is None]
            new = Predictor.load(folder, read_found(folder)).features(outside)
            features[~inside] = new[:, : kept.shape[1]]
        return features, labels

    def cleaned_of(self, rows: Sequence[int | None], texts: Sequence[str]) -> list[str]:
        """Return what the encoder read of some rows, or would read of a text that has no row."""
        kept = iter(self.cleaned(self.slots[[row for row in rows if row is not None]]))
        clean = read_cleaner(self.run.finished_model()).clean
        pairs = zip(rows, texts, strict=True)
        return [clean(text) if row is None else next(kept) for row, text in pairs]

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

    def assigned(self, catalog: Catalog) -> Assigned:
        """Return the category of each row, from its features, its label and its answer."""
        taught, parts = catalog.taught, []
        cleaned = (text for own in self.embedded.sources() for text in own["cleaned"].to_pylist())
        for features, codes in self.embedded.features():
            pinned, words = None, None
            if catalog.reads_words:
                words = opening_words(itertools.islice(cleaned, len(features)))
            if taught and taught.pins and self.has_vectors:
                vectors = features[:, catalog.centroids.shape[1] :]
                pinned = taught.pinned([vector.tobytes() for vector in vectors])
            parts.append(catalog.choose(features, self.within(codes), pinned, words=words)[:3])
        of_slots = Assigned(*map(np.concatenate, zip(*parts, strict=True)))
        of_rows = Assigned(*(column[self.slots] for column in of_slots))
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
