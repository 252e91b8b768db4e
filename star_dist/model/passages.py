"""The passages of a finished run with `--several`, and what they mention under any catalog."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.categories.catalog import Catalog
from star_dist.categories.taught import NOT_PINNED
from star_dist.corpus.writer import write_parquet
from star_dist.model.inputs import slot_batches
from star_dist.model.mentions import (
    Mentions,
    Readings,
    find_mentions,
    pinned_passages,
    read_passages,
)
from star_dist.run.embedded import Embedded
from star_dist.run.folder import RunFolder
from star_dist.run.texts import Texts

PASSAGES_PER_BLOCK = 4096
ROWS_PER_FILE = 1_000_000


@dataclass(frozen=True)
class RunPassages:
    """Each array has an entry for each passage, in the order of the input."""

    run: RunFolder
    slots: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @functools.cached_property
    def firsts(self) -> np.ndarray:
        """Return the first passage of each slot."""
        return np.unique(self.slots, return_index=True)[1]

    def within(self, first_row: int, stop_row: int) -> range:
        """Return the passages of some consecutive rows."""
        return range(*np.searchsorted(self.rows, [first_row, stop_row]))

    def quote(self, passage: int, text: str) -> str:
        """Return a passage, given its row's `text`."""
        return text[self.starts[passage] : self.ends[passage]]

    def mentions(self, catalog: Catalog) -> Mentions:
        """Return what each row mentions. The features stream past, in the order of the slots."""
        order, (labels, names) = np.argsort(self.slots, kind="stable"), self._labels
        slots, pins, first, parts = self.slots[order], self._pins(catalog), 0, []
        for features, _, words in slot_batches(Embedded(self.run.embeddings), catalog):
            own = order[slice(*np.searchsorted(slots, [first, first + len(features)]))]
            for block in np.split(own, range(PASSAGES_PER_BLOCK, len(own), PASSAGES_PER_BLOCK)):
                within, places = names[labels[self.rows[block]]].tolist(), self.slots[block] - first
                read = features[places], None if words is None else words[places]
                parts.append(read_passages(catalog, *read, within, pins[:, block]))
            first += len(features)
        places = np.argsort(order)
        readings = Readings(*(np.concatenate(own)[places] for own in zip(*parts, strict=True)))
        return find_mentions(catalog, self.rows, self.ends - self.starts, readings)

    def write(self, mentions: Mentions, catalog: Catalog) -> None:
        """Write mentions/, in files whose names sort by row."""
        for first in np.unique(mentions.rows // ROWS_PER_FILE) * ROWS_PER_FILE:
            own = slice(*np.searchsorted(mentions.rows, [first, first + ROWS_PER_FILE]))
            some = Mentions(*(column[own] for column in mentions))
            table = some.table(catalog, self.starts, self.ends)
            write_parquet(self.run.mentions / f"rows-{first:012d}.parquet", [table])

    @functools.cached_property
    def _labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the place of each row's coarse label among the labels, and those."""
        tables = Texts(self.run.texts).tables(["coarse"])
        column = pa.concat_tables(tables)["coarse"].combine_chunks()
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        return encoded.indices.to_numpy(), np.array(encoded.dictionary.to_pylist(), object)

    def _pins(self, catalog: Catalog) -> np.ndarray:
        pins = np.full((2, len(self.rows)), NOT_PINNED, np.int32)
        is_taught = catalog.taught and catalog.taught.pins
        for table in Texts(self.run.texts).tables(["row", "text"]) if is_taught else ():
            first = table["row"][0].as_py()
            own = np.array(self.within(first, first + len(table)), np.int64)
            places = self.rows[own] - first, self.starts[own], self.ends[own]
            pins[:, own] = pinned_passages(catalog, table["text"].to_pylist(), *places)
        return pins
