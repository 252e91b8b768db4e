"""The shuffled, encoded corpus that a resumed run reuses and a search's trials share."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import parquet as pq

from star_dist.corpus.shard import NO_LABEL
from star_dist.corpus.writer import write_parquet
from star_dist.encoders.shape import EncoderShape
from star_dist.run.folder import Part
from star_dist.storage import Location


@dataclass(frozen=True)
class Prepared:
    root: Location
    is_sample: bool = False

    marker = Part("started.json")
    """Written first, for the nodes to check that they see this folder. It holds `shape`."""
    backbone = Part("backbone")
    """The untrained model, which keeps workers from the hub and its other revisions."""
    cleaning = Part("cleaning.json")
    """This says what the texts were cleaned by. There is no such file if they were not."""
    masked_model = Part("masked-model")
    """The same with its head for masked language modelling, if pre-training needs it."""
    received = Part("received")
    """A hosted encoder's replies, by the first slot of their part, until every part is written."""
    waiting = Part("waiting")
    """The rows that have their slots, by the first slot of their part, until all are encoded."""
    passages = Part("passages")
    """With `--several`, where each passage stands. These files go into the run's embeddings/."""
    skipped = Part("skipped")
    """The assignments of the rows that have no text."""
    labelled = Part("labelled.npz")
    """The encoded rows of a search's labelled file."""
    known = Part("known.npz")
    """The answers that the run was given, encoded."""

    def shape(self) -> EncoderShape | None:
        """Return the shape of the encoder that made the rows, if any."""
        fields = json.loads(self.marker.read_bytes()) if self.marker.is_file() else []
        return EncoderShape(*fields) if fields else None

    @property
    def sample(self) -> Self:
        return replace(self, is_sample=True)

    @property
    def manifest(self) -> Location:
        """Written last: the first slot and the length of each part."""
        return self._rows / "parts.json"

    def part(self, first_slot: int) -> Location:
        return self._rows / "rows" / f"slots-{first_slot:012d}.parquet"

    def parts_holding(self, slots: range) -> list[Location]:
        parts = json.loads(self.manifest.read_bytes())
        return [self.part(a) for a, rows in parts if a < slots.stop and a + rows > slots.start]

    def write_copies(self, table: pa.Table) -> None:
        """Keep the `slot`, `row` and `id` of rows that repeat another, in slot order."""
        first, last = table["slot"][0].as_py(), table["slot"][-1].as_py()
        write_parquet(self.root / "copies" / f"{first}-{last}.parquet", [table])

    def copies(self, slots: range) -> Iterator[pa.RecordBatch]:
        """Yield the rows that repeat those of `slots`."""
        is_own = (pc.field("slot") >= slots.start) & (pc.field("slot") < slots.stop)
        for file in (self.root / "copies").files():
            ends = re.fullmatch(r"(\d+)-(\d+)\.parquet", file.name)
            if ends and int(ends[1]) < slots.stop and int(ends[2]) >= slots.start:
                with file.filesystem.open_input_file(file.path) as source:
                    for batch in pq.ParquetFile(source).iter_batches():
                        yield from pa.table(batch).filter(is_own).to_batches()

    def write_sample(self, quotas: Sequence[int]) -> None:
        """Copy the first rows of each label into slots of their own. The slots are shuffled.

        `quotas` counts the unlabelled rows, and then those of each label.
        """
        wanted, parts, taken = np.array(quotas), [], 0
        for first, _ in json.loads(self.manifest.read_bytes()):
            if not wanted.any():
                break
            with self.root.filesystem.open_input_file(self.part(first).path) as source:
                part = pq.ParquetFile(source)
                groups = part.read(["label"])["label"].to_numpy() - NO_LABEL
                chosen = np.zeros(len(groups), dtype=bool)
                for group in np.flatnonzero(wanted):
                    rows = np.flatnonzero(groups == group)[: wanted[group]]
                    chosen[rows] = True
                    wanted[group] -= len(rows)
                if not chosen.any():
                    continue
                table = part.read().filter(chosen)
            slots = pa.array(taken + np.arange(len(table)))
            table = table.append_column("corpus_slot", table["slot"])
            table = table.set_column(table.column_names.index("slot"), "slot", slots)
            write_parquet(self.sample.part(taken), [table])
            parts.append((taken, len(table)))
            taken += len(table)
        self.sample.manifest.write_json(parts)

    @property
    def _rows(self) -> Location:
        return self.root / "sample" if self.is_sample else self.root


def row_groups(file: Location, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Read a Parquet file that a stage wrote, a row group at a time."""
    with file.filesystem.open_input_file(file.path) as source:
        reader = pq.ParquetFile(source)
        yield from (reader.read_row_group(n, columns) for n in range(reader.num_row_groups))


def stratified_quotas(counts: Sequence[int], size: int) -> list[int]:
    """Return shares of `size` in proportion to `counts`, at least one for each that has any."""
    available = np.array(counts)
    quotas = np.minimum(available, 1)
    rest = available - quotas
    shares = rest * (size - quotas.sum()) / max(1, rest.sum())
    quotas += shares.astype(int)
    quotas[np.argsort(-(shares % 1), kind="stable")[: size - quotas.sum()]] += 1
    return quotas.tolist()
