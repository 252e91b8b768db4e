"""The rows that one rank owns, spooled once to its local disk."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

NO_LABEL = -1


def label_names(codes: np.ndarray, labels: Iterable[str]) -> list[str | None]:
    """Return the label at each of the `codes`, or None for `NO_LABEL`."""
    return np.array([*labels, None], object)[codes].tolist()


def slot_range(rows: int, rank: int, world_size: int) -> range:
    """A rank's slots. The first `rows % world_size` ranks have one more than the others."""
    size, extra = divmod(rows, world_size)
    start = rank * size + min(rank, extra)
    return range(start, start + size + (rank < extra))


@dataclass(frozen=True)
class Shard:
    """What training reads of a rank's rows, in slot order."""

    slots: range
    corpus_rows: int
    inputs: np.ndarray  # Token ids or frozen embeddings: [rows, width]
    lengths: np.ndarray  # How much of each row of `inputs` is not padding
    labels: np.ndarray  # Indices into the sorted coarse labels, or NO_LABEL
    known: np.ndarray | None = None  # The number of each row's answer or −1, if the run has answers
    mapping: mmap.mmap | None = None  # The file that `inputs` lies in

    def release_pages(self) -> None:
        """Leave what has been read of `inputs` to the system's cache, which keeps it if it can.

        Or the whole corpus would count as this process's memory, for which a scheduler may end it.
        """
        if self.mapping and hasattr(mmap, "MADV_DONTNEED"):
            self.mapping.madvise(mmap.MADV_DONTNEED)


class Spool:
    """Keeps a rank's prepared rows in nameless files, which go with the process however it ends."""

    def __init__(self, tables: Iterable[pa.Table], slots: range, corpus_rows: int) -> None:
        """Take the rows of `tables` that lie in `slots`. They may come in any order."""
        self._sources = tempfile.TemporaryFile()  # noqa: SIM115
        arrivals = np.zeros(len(slots), np.int32)
        lengths, labels = np.empty_like(arrivals), np.empty_like(arrivals)
        inputs = writer = None
        for table in tables:
            table = table.filter(
                (pc.field("slot") >= slots.start) & (pc.field("slot") < slots.stop)
            )
            if not len(table):
                continue
            rows = table["slot"].to_numpy() - slots.start
            values = pc.list_flatten(table["inputs"]).to_numpy().reshape(len(table), -1)
            sources = table.select(["slot", "row", "id", "text", "cleaned"])
            if inputs is None or writer is None:
                with tempfile.TemporaryFile() as file:
                    inputs = np.memmap(
                        file, values.dtype, "w+", shape=(len(slots), values.shape[1])
                    )
                writer = pa.ipc.new_stream(self._sources, sources.schema)
            writer.write_table(sources)
            inputs[rows] = values
            lengths[rows], labels[rows] = table["length"].to_numpy(), table["label"].to_numpy()
            np.add.at(arrivals, rows, 1)
        if inputs is None or writer is None or (arrivals != 1).any():
            raise RuntimeError(f"The prepared corpus does not hold each of the slots {slots} once.")
        writer.close()
        mapping = cast(mmap.mmap, inputs.base)
        self.shard = Shard(slots, corpus_rows, np.asarray(inputs), lengths, labels, None, mapping)

    def sources(self) -> Iterator[pa.RecordBatch]:
        """Each row's `slot`, `row` in the input, `id`, `text`, and the `cleaned` text."""
        self._sources.seek(0)
        yield from pa.ipc.open_stream(self._sources)
