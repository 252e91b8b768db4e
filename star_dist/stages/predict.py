"""Predict in shards. The input streams through twice: to count it, and to label it."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from star_dist.categories.catalog import Catalog, unassigned
from star_dist.corpus.reader import Corpus
from star_dist.corpus.summary import Summary
from star_dist.corpus.writer import write_parquet
from star_dist.errors import InputError
from star_dist.model.description import model_id
from star_dist.run.folder import MODEL_FILE
from star_dist.run.sharded_predictions import Manifest, Shards
from star_dist.run.sharing import require_visible
from star_dist.stages.engine import Read
from star_dist.storage import Location

if TYPE_CHECKING:
    from star_dist.model.predictor import Predictor

TEXTS_PER_CALL = 4096


@dataclass(frozen=True)
class Parts:
    """The output files of a prediction. A part is a fixed run of rows from one input file."""

    files: list[range]  # This has the first row of each part of each input file.
    missing: list[set[int]]

    @classmethod
    def of(cls, corpus: Corpus, summary: Summary, shards: Shards, part_rows: int) -> "Parts":
        starts = [0, *itertools.accumulate(summary.rows[n] for n in range(len(corpus.files)))]
        files = [range(*ends, part_rows) for ends in itertools.pairwise(starts)]
        written = {file.name for file in shards.folder.children()}
        return cls(files, [{a for a in own if shards.part(a).name not in written} for own in files])

    def reads(self, corpus: Corpus) -> list[Read]:
        """Return a read for each input file that has missing parts."""
        return [
            functools.partial(_read_parts, corpus.only(number), self.files[number], firsts)
            for number, firsts in enumerate(self.missing)
            if firsts
        ]


def _read_parts(corpus: Corpus, firsts: range, wanted: set[int]) -> Iterator[pa.Table]:
    """Yield each part as a single row of lists, which no engine can split."""
    batches, held = corpus.named_batches(), pa.table({})
    for first in firsts:
        size = min(firsts.step, firsts.stop - first)
        while len(held) < size:
            if (table := next(batches, None)) is None:
                raise InputError(f"{corpus.files[0]} changed while it was being read.")
            held = pa.concat_tables([held, table]) if len(held) else table
        part, held = held.slice(0, size), held.slice(size)
        if first in wanted:
            names = ("vector" if corpus.vector else "text", "id", "label")
            columns = {name: pa.concat_arrays(part[name].chunks) for name in names}
            lists = {n: pa.LargeListArray.from_arrays([0, size], c) for n, c in columns.items()}
            yield pa.table({"first": [first], **lists})


def write_empty(shards: Shards, manifest: Manifest, id_type: pa.DataType) -> None:
    """Write a part with no rows, so that readers of the folder find the columns."""
    _write(shards, manifest, 0, pa.array([], id_type), unassigned(0))


def _write(shards: Shards, manifest: Manifest, first: int, ids: pa.Array, table: pa.Table) -> None:
    if manifest.id:
        table = table.add_column(0, manifest.id, ids)
    table = table.add_column(0, "row", pa.array(first + np.arange(len(table))))
    table = table.replace_schema_metadata({"model_id": manifest.model_id})
    write_parquet(shards.part(first), [table])


@dataclass
class PartPredictor:
    """Labels parts and writes them. It loads the model in whichever process first calls it."""

    folder: Location
    edited: Catalog
    shards: Shards
    manifest: Manifest
    gpu: bool

    @functools.cached_property
    def _model(self) -> "Predictor":
        from star_dist.model.predictor import Predictor

        require_visible(self.folder / MODEL_FILE)
        model = Predictor.load(self.folder, self.edited, self.gpu)
        if not self.manifest.model_id.startswith(model_id(self.folder)):
            raise InputError(f"The model in {self.folder} was replaced while it was in use.")
        return model

    def __call__(self, parts: pa.Table) -> pa.Table:
        require_visible(self.shards.manifest)
        for n, first in enumerate(parts["first"].to_pylist()):
            rows = pa.table({name: parts[name][n].values for name in (self._model.column, "label")})
            predictions = pa.concat_tables(
                self._model.predict_table(rows.slice(start, TEXTS_PER_CALL))
                for start in range(0, len(rows), TEXTS_PER_CALL)
            )
            _write(self.shards, self.manifest, first, parts["id"][n].values, predictions)
        return parts.select(["first"])
