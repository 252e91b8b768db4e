"""Batch prediction with Ray Data. The input streams through twice: to count and to label it."""

import functools
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import ray.data

from star_dist.categories.catalog import Catalog, unassigned
from star_dist.cluster.blocks import from_reads, read_corpus
from star_dist.cluster.nodes import require_shared, require_visible
from star_dist.cluster.placement import Placement, current_cluster, place_many
from star_dist.config import RuntimeSettings
from star_dist.corpus.reader import Corpus
from star_dist.corpus.writer import write_parquet
from star_dist.errors import InputError
from star_dist.model.description import model_id
from star_dist.progress import Progress
from star_dist.run.folder import MODEL_FILE
from star_dist.run.sharded_predictions import Manifest, Shards
from star_dist.stages.scan import summarise
from star_dist.storage import Location

if TYPE_CHECKING:
    from star_dist.model.predictor import Predictor

READS_FOR_EACH_WORKER = 2
TEXTS_PER_CALL = 4096
BLOCK_BYTES = 2**15  # Less than a part, or Ray would join many and give them all to one actor.


def predict_on_ray(
    corpus: Corpus,
    model: Location,
    edited: Catalog,
    edited_id: str,
    shards: Shards,
    claim: Location,
    workers: int | None,
    progress: Progress,
) -> Manifest:
    """Write the parts that `shards` lacks. A part is a fixed run of rows from one input file."""
    require_shared([claim, model / MODEL_FILE, corpus.files[0].location])
    cluster = current_cluster()
    progress.stage("Reading the corpus")
    summary = summarise(read_corpus(corpus))
    rows = summary.rows.total()
    manifest = shards.start(
        Manifest(
            model_id=edited_id,
            fingerprint=summary.fingerprint,
            id=corpus.id.name if corpus.id else None,
            rows=rows,
            skipped=rows - summary.texts.total(),
        )
    )
    starts = [0, *itertools.accumulate(summary.rows[n] for n in range(len(corpus.files)))]
    files = [range(*ends, manifest.part_rows) for ends in itertools.pairwise(starts)]
    written = {file.name for file in shards.folder.children()}
    missing = [
        [first for first in file if shards.part(first).name not in written] for file in files
    ]
    count, total = sum(map(len, missing)), sum(map(len, files))
    if count < total:
        progress.notice(f"Files already written: {total - count:,} of {total:,}.")
    if count:
        shards.marker.delete()
        most = min(count, workers or count)
        placement, at_once = place_many(RuntimeSettings(), cluster, most, steering_bytes=1)
        progress.stage("Predicting")
        reads = [
            functools.partial(_parts, corpus.only(number), files[number], set(firsts))
            for number, firsts in enumerate(missing)
            if firsts
        ]
        # The actors may take every CPU, so the reads reserve none, and no step may come between.
        pool = ray.data.TaskPoolStrategy(size=READS_FOR_EACH_WORKER * at_once)
        with patch.object(ray.data.DataContext.get_current(), "target_max_block_size", BLOCK_BYTES):
            parts = from_reads(reads, num_cpus=0, compute=pool)
        done = parts.map_batches(
            _Predictor,
            batch_size=1,
            batch_format="pyarrow",
            fn_constructor_args=(model, edited, shards, manifest, placement),
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=at_once),
            num_cpus=placement.cpus,
            num_gpus=int(placement.gpu),
        )
        for number, _ in enumerate(done.iter_rows(), start=1):
            progress.advance(number, count)
    elif not rows:
        _write(shards, manifest, 0, pa.array([], corpus.id_type), unassigned(0))
    shards.finish(manifest)
    return manifest


def _parts(corpus: Corpus, firsts: range, wanted: set[int]) -> Iterator[pa.Table]:
    """Each part as a single row of lists, which Ray cannot split."""
    batches, held = corpus.named_batches(), pa.table({})
    for first in firsts:
        size = min(firsts.step, firsts.stop - first)
        while len(held) < size:
            if (table := next(batches, None)) is None:
                raise InputError(f"{corpus.files[0].location} changed while it was being read.")
            held = pa.concat_tables([held, table]) if len(held) else table
        part, held = held.slice(0, size), held.slice(size)
        if first in wanted:
            names = ("vector" if corpus.vector else "text", "id", "label")
            columns = {name: pa.concat_arrays(part[name].chunks) for name in names}
            lists = {n: pa.LargeListArray.from_arrays([0, size], c) for n, c in columns.items()}
            yield pa.table({"first": [first], **lists})


def _write(shards: Shards, manifest: Manifest, first: int, ids: pa.Array, table: pa.Table) -> None:
    if manifest.id:
        table = table.add_column(0, manifest.id, ids)
    table = table.add_column(0, "row", pa.array(first + np.arange(len(table))))
    table = table.replace_schema_metadata({"model_id": manifest.model_id})
    write_parquet(shards.part(first), [table])


class _Predictor:
    def __init__(
        self,
        folder: Location,
        edited: Catalog,
        shards: Shards,
        manifest: Manifest,
        placement: Placement,
    ) -> None:
        self._folder = folder
        self._edited = edited
        self._shards = shards
        self._manifest = manifest
        self._threads = placement.threads

    @functools.cached_property
    def _model(self) -> "Predictor":
        """Loaded late, because Ray hides an error in a constructor."""
        import torch

        from star_dist.model.predictor import Predictor

        torch.set_num_threads(self._threads)
        require_visible(self._folder / MODEL_FILE)
        model = Predictor.load(self._folder, self._edited)
        if not self._manifest.model_id.startswith(model_id(self._folder)):
            raise InputError(f"The model in {self._folder} was replaced while it was in use.")
        return model

    def __call__(self, part: pa.Table) -> pa.Table:
        require_visible(self._shards.manifest)
        first = part["first"][0].as_py()
        rows = pa.table({name: part[name][0].values for name in (self._model.column, "label")})
        predictions = pa.concat_tables(
            self._model.predict_table(rows.slice(start, TEXTS_PER_CALL))
            for start in range(0, len(rows), TEXTS_PER_CALL)
        )
        _write(self._shards, self._manifest, first, part["id"][0].values, predictions)
        return pa.table({"first": [first]})
