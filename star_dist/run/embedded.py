"""The final embeddings that a run keeps, so that it can be cut into other categories."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.corpus.shard import Shard
from star_dist.corpus.writer import write_tables
from star_dist.errors import InputError
from star_dist.storage import Location

EXAMPLE_CHARACTERS = 500
SOURCES = pa.schema({"slot": pa.int64(), "row": pa.int64(), "text": pa.large_string()})


@dataclass(frozen=True)
class Embedded:
    """Arrow files, each named by what it holds and by its first slot."""

    folder: Location

    def write_vectors(self, first_slot: int, vectors: np.ndarray, labels: np.ndarray) -> None:
        lists = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
        table = pa.table({"vector": lists, "label": labels})
        write_tables(self._file("vectors", first_slot), table.schema, [table])

    def write_rows(
        self, first_slot: int, sources: Iterable[pa.RecordBatch], copies: Iterable[pa.RecordBatch]
    ) -> None:
        """Each input row's slot, and for those that trained the start of the text."""
        shortened = (
            pa.table([b["slot"], b["row"], _shortened(b["text"])], SOURCES.names).cast(SOURCES)
            for b in sources
        )
        write_tables(self._file("sources", first_slot), SOURCES, shortened)
        places = SOURCES.remove(2)
        tables = (pa.table(batch.select(places.names)).cast(places) for batch in copies)
        write_tables(self._file("copies", first_slot), places, tables)

    def sources(self) -> Iterator[pa.RecordBatch]:
        return self._batches("sources")

    def copies(self) -> Iterator[pa.RecordBatch]:
        return self._batches("copies")

    def shard(self, slots: int) -> Shard:
        """Every slot, with its embedding as its input. They lie in a nameless file."""
        vectors, labels, filled = None, np.empty(slots, np.int32), 0
        for batch in self._batches("vectors"):
            values = batch["vector"].flatten().to_numpy().reshape(len(batch), -1)
            if vectors is None:
                with tempfile.TemporaryFile() as file:
                    vectors = np.memmap(file, np.float32, "w+", shape=(slots, values.shape[1]))
            rows, filled = slice(filled, filled + len(batch)), filled + len(batch)
            if filled <= slots:
                vectors[rows], labels[rows] = values, batch["label"].to_numpy()
        if vectors is None or filled != slots:
            raise self._damaged()
        lengths = np.full(slots, vectors.shape[1], np.int32)
        return Shard(range(slots), slots, np.asarray(vectors), lengths, labels)

    def first(self, count: int) -> tuple[np.ndarray, list[str | None]]:
        """The vectors and texts of the first slots, which are a random sample."""
        vectors: list[np.ndarray] = []
        for batch in self._batches("vectors"):
            values = batch["vector"].flatten().to_numpy().reshape(len(batch), -1)
            vectors += list(values[: count - len(vectors)])
            if len(vectors) == count:
                break
        parts = [batch.filter(pc.less(batch["slot"], count)) for batch in self.sources()]
        texts = pa.Table.from_batches(parts, SOURCES).sort_by("slot")["text"].to_pylist()
        if not len(vectors) == len(texts) == count:
            raise self._damaged()
        return np.stack(vectors), texts

    def slots_of_rows(self, rows: int, texts: int) -> pa.Array:
        """Null for each of the `rows` that is not one of the `texts`."""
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


def _shortened(texts: pa.Array) -> pa.Array:
    return pc.utf8_slice_codeunits(texts, 0, EXAMPLE_CHARACTERS)
