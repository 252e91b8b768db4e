"""The shuffled corpus, given its slots, encoded and written once."""

import functools
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import ray.data
from pyarrow import compute as pc

from star_dist.categories.catalog import unassigned, with_sources
from star_dist.cluster.nodes import require_visible
from star_dist.cluster.placement import Placement
from star_dist.config import EncoderSettings, Settings
from star_dist.corpus.copies import NO_KEY, grouped
from star_dist.corpus.vectors import vector_inputs
from star_dist.corpus.writer import write_parquet
from star_dist.progress import Progress
from star_dist.run.prepared import Prepared
from star_dist.stages.scan import Shuffled, parts_of
from star_dist.training.allocator import keep_freed_memory

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone


def prepare(
    shuffled: Shuffled,
    prepared: Prepared,
    backbone: "Backbone | None",
    settings: Settings,
    placement: Placement,
    progress: Progress,
) -> None:
    """Write the rows in slot order, with the encoder's inputs. Vectors need no `backbone`."""
    prepared.folder.delete()
    prepared.marker.write_json(backbone.shape() if backbone else [])
    slotted = shuffled.dataset.map_batches(
        _slotted, batch_format="pyarrow", fn_args=(shuffled.boundaries, shuffled.starts, prepared)
    )
    if backbone is None:
        progress.stage("Storing the vectors")
        written = slotted.map_batches(_write_vectors, batch_format="pyarrow", fn_args=(prepared,))
    else:
        encoder = settings.encoder
        progress.stage("Embedding the texts" if encoder.train == "adapter" else "Tokenising")
        with prepared.backbone.uploading() as folder:
            backbone.save(folder)
        if settings.masks_tokens:
            from star_dist.encoders.masked import save_with_head

            with prepared.masked_model.uploading() as folder:
                save_with_head(encoder.name, folder)
        slotted = slotted.materialize()  # The encoder's actors may take every CPU.
        written = write_parts(slotted, shuffled.part_rows, prepared, encoder, placement)
    parts, done = [], 0
    for batch in written.iter_batches(batch_size=None, batch_format="pyarrow"):
        for part in batch.to_pylist():
            parts.append((part["first"], part["rows"]))
            done += part["rows"]
            progress.advance(done, shuffled.slots)
    prepared.manifest.write_json(sorted(parts))


def write_parts(
    slotted: ray.data.Dataset,
    part_rows: int,
    prepared: Prepared,
    settings: EncoderSettings,
    placement: Placement,
) -> ray.data.Dataset:
    """A lazy dataset that encodes and writes the rows, and gives each part's place."""
    gpu = placement.gpu and settings.train == "adapter"
    return slotted.map_batches(
        _PartWriter,
        batch_size=part_rows if gpu else None,  # On GPUs, Ray refuses to take whole blocks.
        batch_format="pyarrow",
        fn_constructor_args=(prepared, settings, placement),
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=placement.workers),
        num_cpus=placement.cpus,
        num_gpus=int(gpu),
    )


def slot_runs(table: pa.Table) -> Iterator[pa.Table]:
    """The runs of consecutive slots in a batch, which Ray may have joined from distant blocks."""
    starts = np.flatnonzero(np.diff(table["slot"].to_numpy(), prepend=-2) != 1)
    for start, stop in itertools.pairwise([*starts, len(table)]):
        yield table.slice(start, stop - start)


def _slotted(
    table: pa.Table, boundaries: np.ndarray, starts: np.ndarray, prepared: Prepared
) -> pa.Table:
    """The rows of a block that train, with their slots. The others are set aside."""
    require_visible(prepared.marker)
    skipped = table.filter(pc.field("key") == NO_KEY)
    if len(skipped):
        file = prepared.skipped / f"rows-{pc.min(skipped['row']).as_py()}.parquet"
        write_parquet(file, [with_sources(unassigned(len(skipped)), skipped)])
    table, is_first = grouped(table.filter(pc.field("key") != NO_KEY))
    parts = np.unique(parts_of(table, boundaries))
    slots = np.concatenate([np.arange(0), *(np.arange(*starts[p : p + 2]) for p in parts)])
    if len(slots) != is_first.sum():
        raise RuntimeError("Ray split a sorted block, so its rows cannot be numbered.")
    table = table.drop(["key", "check"]).append_column("slot", [slots[np.cumsum(is_first) - 1]])
    if not is_first.all():
        prepared.write_copies(table.select(["slot", "row", "id"]).filter(~is_first))
    return table.filter(is_first)


def _write_vectors(table: pa.Table, prepared: Prepared) -> Iterator[pa.Table]:
    for run in slot_runs(table):
        yield _write_part(prepared, run.drop("vector"), *vector_inputs(run["vector"].to_pylist()))


def _write_part(
    prepared: Prepared, table: pa.Table, inputs: np.ndarray, lengths: np.ndarray
) -> pa.Table:
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(inputs.ravel()), inputs.shape[1])
    table = table.append_column("inputs", vectors).append_column("length", pa.array(lengths))
    first = table["slot"][0].as_py()
    write_parquet(prepared.part(first), [table])
    return pa.table({"first": [first], "rows": [len(table)]})


class _PartWriter:
    """Tokenises a run of slots, embeds it too if the backbone is frozen, and writes it."""

    def __init__(self, prepared: Prepared, settings: EncoderSettings, placement: Placement) -> None:
        self._prepared = prepared
        self._settings = settings
        self._placement = placement
        self._frozen = settings.train == "adapter"

    @functools.cached_property
    def _backbone(self) -> "Backbone":
        """Loaded late, because Ray hides an error in a constructor."""
        import torch

        from star_dist.encoders.backbone import Backbone

        torch.set_num_threads(self._placement.threads)
        keep_freed_memory()
        with self._prepared.backbone.downloaded() as folder:
            backbone = Backbone.load(folder, self._settings)
        return backbone.cuda() if self._frozen and self._placement.gpu else backbone

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        require_visible(self._prepared.marker)
        for run in slot_runs(table):
            inputs, lengths = self._backbone.inputs(run["text"].to_pylist(), self._frozen)
            yield _write_part(self._prepared, run, inputs, lengths)
