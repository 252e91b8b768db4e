"""Predict in shards. The input streams through twice: to count it, and to label it."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from star_dist.categories.catalog import Catalog
from star_dist.corpus.kept import KEPT, conformed
from star_dist.corpus.reader import Corpus
from star_dist.corpus.summary import Summary
from star_dist.corpus.writer import write_parquet
from star_dist.encoders.hosted import HostedEncoder
from star_dist.errors import InputError
from star_dist.model.description import model_id
from star_dist.model.layout import Layout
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
        written = {file.name for file in shards.root.children()}
        return cls(files, [{a for a in own if shards.part(a).name not in written} for own in files])

    def reads(self, corpus: Corpus, kept: pa.Schema) -> list[Read]:
        """Return a read for each input file that has missing parts."""
        return [
            functools.partial(_read_parts, corpus.only(number), kept, self.files[number], firsts)
            for number, firsts in enumerate(self.missing)
            if firsts
        ]


def _read_parts(
    corpus: Corpus, kept: pa.Schema, firsts: range, wanted: set[int]
) -> Iterator[pa.Table]:
    """Yield each part as a single row of bytes, which no engine can split."""
    names = ["text", "id", "label", *(["vector"] if corpus.vector else [])]
    batches = (
        pa.table({n: table[n] for n in names} | {KEPT + f.name: conformed(table, f) for f in kept})
        for table in corpus.named_batches()
    )
    held = pa.table({})
    for first in firsts:
        size = min(firsts.step, firsts.stop - first)
        while len(held) < size:
            if (table := next(batches, None)) is None:
                raise InputError(f"{corpus.files[0]} changed while it was being read.")
            held = pa.concat_tables([held, table]) if len(held) else table
        part, held = held.slice(0, size), held.slice(size)
        if first in wanted:
            yield pa.table({"first": [first], "rows": pa.array([_packed(part)], pa.large_binary())})


def _packed(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def write_empty(shards: Shards, manifest: Manifest, layout: Layout) -> None:
    """Write a part with no rows, so that readers of the folder find the columns."""
    _write(shards, manifest, 0, layout.schema.empty_table())


def _write(shards: Shards, manifest: Manifest, first: int, table: pa.Table) -> None:
    table = table.replace_schema_metadata({"model_id": manifest.model_id})
    write_parquet(shards.part(first), [table])


@dataclass
class PartPredictor:
    """Labels parts and writes them. It loads the model in whichever process first calls it."""

    folder: Location
    edited: Catalog
    shards: Shards
    manifest: Manifest
    layout: Layout
    gpu: bool
    hosted: HostedEncoder | None

    @functools.cached_property
    def _model(self) -> "Predictor":
        from star_dist.model.predictor import Predictor

        require_visible(self.folder / MODEL_FILE)
        model = Predictor.load(self.folder, self.edited, self.gpu, self.hosted)
        if not self.manifest.model_id.startswith(model_id(self.folder)):
            raise InputError(f"The model in {self.folder} was replaced while it was in use.")
        return model

    def __call__(self, parts: pa.Table) -> pa.Table:
        require_visible(self.shards.manifest)
        for n, first in enumerate(parts["first"].to_pylist()):
            rows = pa.ipc.open_stream(parts["rows"][n].as_buffer()).read_all()
            predictions = pa.concat_tables(
                self._model.predict_table(rows.slice(start, TEXTS_PER_CALL), self.layout.top)
                for start in range(0, len(rows), TEXTS_PER_CALL)
            )
            _write(
                self.shards, self.manifest, first, self.layout.arranged(rows, predictions, first)
            )
        return parts.select(["first"])
