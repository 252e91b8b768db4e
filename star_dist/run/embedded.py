"""The final embeddings that a run keeps, so that it can be cut into other categories."""

import itertools
import mmap
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.corpus.shard import Shard
from star_dist.corpus.writer import write_tables
from star_dist.errors import InputError
from star_dist.run.migrations.embeddings import upgraded_sources
from star_dist.storage import Location, needing_room

EXAMPLE_CHARACTERS = 500
PLACES = pa.schema({"slot": pa.int64(), "row": pa.int64()})
SOURCES = pa.schema([*PLACES, ("text", pa.large_string()), ("cleaned", pa.large_string())])
PASSAGES = pa.schema([*PLACES, ("start", pa.int32()), ("end", pa.int32())])


@dataclass(frozen=True)
class Embedded:
    """Arrow files, each named by what it holds and by its first slot."""

    folder: Location

    def write_vectors(
        self, first_slot: int, features: np.ndarray, labels: np.ndarray, dimension: int
    ) -> None:
        """Save some slots' features, of which the first `dimension` are the trained embedding."""
        table = pa.table({"vector": _as_lists(features[:, :dimension]), "label": labels})
        if features.shape[1] > dimension:
            table = table.append_column("untrained", _as_lists(features[:, dimension:]))
        write_tables(self._file("vectors", first_slot), table.schema, [table])

    def write_rows(
        self, first_slot: int, sources: Iterable[pa.RecordBatch], copies: Iterable[pa.RecordBatch]
    ) -> None:
        """Save each input row's slot, and the start of each text that trained."""
        write_tables(self._file("sources", first_slot), SOURCES, map(_shortened, sources))
        tables = (pa.table(batch.select(PLACES.names)).cast(PLACES) for batch in copies)
        write_tables(self._file("copies", first_slot), PLACES, tables)

    def write_passages(self, table: pa.Table) -> None:
        """Save the places of all the passages that have some consecutive slots."""
        file = self._file("passages", table["slot"][0].as_py())
        write_tables(file, PASSAGES, [table.select(PASSAGES.names).cast(PASSAGES)])

    def passages(self, count: int) -> list[np.ndarray]:
        """Return the slot, row, start and end of the run's `count` passages, in input order."""
        table = pa.Table.from_batches(self._batches("passages"), PASSAGES)
        if len(table) != count:
            raise self._damaged()
        table = table.sort_by([(name, "ascending") for name in ("row", "start", "slot")])
        return [column.to_numpy() for column in table.columns]

    def sources(self) -> Iterator[pa.RecordBatch]:
        """Yield each slot's row, and the start of its text as it was and as it is cleaned."""
        return map(upgraded_sources, self._batches("sources"))

    def features(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the features and the labels of all slots in order, some thousands at a time."""
        for batch in self._batches("vectors"):
            names = [name for name in ("vector", "untrained") if name in batch.column_names]
            parts = [batch[name].flatten().to_numpy().reshape(len(batch), -1) for name in names]
            # A view of the labels would keep the whole batch in memory.
            yield np.hstack(parts, dtype=np.float32), batch["label"].to_numpy().copy()

    def take(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the labels of some slots, in their order."""
        wanted, places = np.unique(slots, return_inverse=True)
        first, parts = 0, []
        for features, labels in self.features():
            own = wanted[(wanted >= first) & (wanted < first + len(labels))] - first
            parts.append((features[own], labels[own]))
            if (first := first + len(labels)) > wanted.max(initial=-1):
                break
        features, labels = map(np.concatenate, zip(*parts, strict=True))
        return features[places], labels[places]

    def copies(self) -> Iterator[pa.RecordBatch]:
        return self._batches("copies")

    def shard(self, slots: int) -> Shard:
        """Return every slot, with its features as its input, mapped from a temporary file."""
        labels, dimension = [], 0
        with needing_room(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
            # Filling a map on a full disk would kill the process, where a write raises an error.
            for features, codes in self.features():
                file.write(features.data)
                labels.append(codes)
                dimension = features.shape[1]
            if not labels or sum(map(len, labels)) != slots:
                raise self._damaged()
            file.flush()
            mapping = mmap.mmap(file.fileno(), 0)
        vectors = np.frombuffer(mapping, np.float32).reshape(slots, dimension)
        lengths, codes = np.full(slots, dimension, np.int32), np.concatenate(labels, dtype=np.int32)
        return Shard(range(slots), slots, vectors, lengths, codes, mapping=mapping)

    def first(self, count: int) -> np.ndarray:
        """Return the features of up to `count` first slots, which are a random sample."""
        batches = []
        for features, _ in self.features():
            batches.append(features)
            if sum(map(len, batches)) >= count:
                break
        return np.concatenate(batches)[:count]

    def slots_of_rows(self, rows: int, texts: int) -> pa.Array:
        """Return the slot of each of the `rows`, or null if it is not one of the `texts`."""
        slots = np.full(rows, -1)
        for batch in itertools.chain(self.sources(), self.copies()):
            slots[batch["row"].to_numpy()] = batch["slot"].to_numpy()
        if (slots >= 0).sum() != texts:
            raise self._damaged()
        return pa.array(slots, mask=slots < 0)

    def _batches(self, kind: str) -> Iterator[pa.RecordBatch]:
        for file in self.folder.files():
            if file.name.startswith(f"{kind}-"):
                try:
                    with file.filesystem.open_input_file(file.path) as source:
                        reader = pa.ipc.open_file(source)
                        yield from map(reader.get_batch, range(reader.num_record_batches))
                except pa.ArrowInvalid:
                    raise self._damaged() from None

    def _file(self, kind: str, first_slot: int) -> Location:
        return self.folder / f"{kind}-{first_slot:012d}.arrow"

    def _damaged(self) -> InputError:
        return InputError(f"{self.folder} is damaged, or lacks files. Restore it, or fit again.")


def _as_lists(vectors: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])


def _shortened(rows: pa.RecordBatch) -> pa.Table:
    texts = [pc.utf8_slice_codeunits(rows[n], 0, EXAMPLE_CHARACTERS) for n in ("text", "cleaned")]
    return pa.table([rows["slot"], rows["row"], *texts], SOURCES.names).cast(SOURCES)
