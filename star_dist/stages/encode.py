"""Encode: give the shuffled rows their slots, and write them once with the encoder's inputs."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist import devices
from star_dist.categories.catalog import unassigned, with_sources
from star_dist.config import Settings
from star_dist.corpus.copies import NO_KEY, grouped
from star_dist.corpus.writer import write_parquet
from star_dist.encoders.hosted import HostedEncoder
from star_dist.encoders.loading import TextEncoder, load_saved
from star_dist.model.inputs import encoder_inputs
from star_dist.progress import Progress
from star_dist.run.embedded import Embedded
from star_dist.run.prepared import Prepared, row_groups
from star_dist.run.sharing import require_visible
from star_dist.sections import EncoderSettings
from star_dist.stages.engine import Engine, Transform
from star_dist.stages.shuffle import Shuffled, parts_of
from star_dist.training.placement import Placement


def encode(
    engine: Engine,
    shuffled: Shuffled,
    prepared: Prepared,
    backbone: "TextEncoder | None",
    settings: Settings,
    placement: Placement,
    progress: Progress,
    release: Callable[[], None],
) -> None:
    """Write the rows in slot order, with the encoder's inputs. Vectors need no `backbone`.

    The encoder reads its rows from the shared folder, so a lost node costs only the parts that it
    was working on. `release` is called before that, once the `shuffled` blocks are not needed.
    """
    prepared.marker.write_json(backbone.shape() if backbone else [])
    if not shuffled.cleaner.is_idle:
        shuffled.cleaner.save(prepared.cleaning)
    ranges = {"boundaries": shuffled.boundaries, "starts": shuffled.starts}
    slotted = shuffled.blocks.map(functools.partial(_slotted, **ranges, prepared=prepared))
    encoder = settings.encoder
    embeds_here = encoder.train == "adapter" and not encoder.url
    placement = placement._replace(gpu=placement.gpu and embeds_here)
    writer = PartWriter(prepared, encoder, backbone, placement.gpu)
    if backbone is None:
        progress.stage("Storing the vectors")
        written = slotted.map(writer)
    else:
        progress.stage("Embedding the texts" if encoder.train == "adapter" else "Tokenising")
        with prepared.backbone.uploading() as folder:
            backbone.save(folder)
        if settings.masks_tokens:
            from star_dist.encoders.masked import save_with_head

            with prepared.masked_model.uploading() as folder:
                save_with_head(encoder.name, folder)
        waiting = slotted.map(functools.partial(_set_waiting, prepared=prepared)).tables()
        firsts = sorted(first for table in waiting for first in table["first"].to_pylist())
        del slotted
        release()
        reads = [functools.partial(_naming, first) for first in firsts]
        from_waiting = functools.partial(_write_waiting, prepared=prepared, writer=writer)
        written = engine.read(reads, placement.workers).map_on_workers(from_waiting, placement)
    parts, done = [], 0
    for table in written.tables():
        for part in table.to_pylist():
            parts.append((part["first"], part["rows"]))
            done += part["rows"]
            progress.advance(done, shuffled.slots)
    prepared.manifest.write_json(sorted(parts))
    prepared.received.delete()
    prepared.waiting.delete()
    if backbone and placement.gpu:  # A search's trials may need the GPU that this process used.
        backbone.to(devices.device(False))
        devices.free_gpu_memory()


def slot_runs(table: pa.Table) -> Iterator[pa.Table]:
    """Yield the runs of consecutive slots in a batch, which may be joined from distant blocks."""
    starts = np.flatnonzero(np.diff(table["slot"].to_numpy(), prepend=-2) != 1)
    for start, stop in itertools.pairwise([*starts, len(table)]):
        yield table.slice(start, stop - start)


def _slotted(
    table: pa.Table, boundaries: np.ndarray, starts: np.ndarray, prepared: Prepared
) -> pa.Table:
    """Return the rows of a block that train, with their slots, and set the others aside."""
    require_visible(prepared.marker)
    skipped = table.filter(pc.field("key") == NO_KEY)
    if len(skipped):
        file = prepared.skipped / f"rows-{pc.min(skipped['row']).as_py()}.parquet"
        write_parquet(file, [with_sources(unassigned(len(skipped)), skipped)])
    table, is_first = grouped(table.filter(pc.field("key") != NO_KEY))
    parts = np.unique(parts_of(table, boundaries))
    slots = np.concatenate([np.arange(0), *(np.arange(*starts[p : p + 2]) for p in parts)])
    if len(slots) != is_first.sum():
        raise RuntimeError("A sorted block was split, so its rows cannot be numbered.")
    table = table.drop(["key", "check"]).append_column("slot", [slots[np.cumsum(is_first) - 1]])
    if len(table) and "start" in table.column_names:
        Embedded(prepared.passages).write_passages(table)
    if not is_first.all():
        prepared.write_copies(table.select(["slot", "row", "id"]).filter(~is_first))
    return table.filter(is_first)


def _set_waiting(table: pa.Table, prepared: Prepared) -> pa.Table:
    firsts = []
    for run in slot_runs(table):
        firsts.append(run["slot"][0].as_py())
        write_parquet(prepared.waiting / f"{firsts[-1]}.parquet", [run])
    return pa.table({"first": pa.array(firsts, pa.int64())})


def _naming(first: int) -> list[pa.Table]:
    return [pa.table({"first": [first]})]


def _write_waiting(parts: pa.Table, prepared: Prepared, writer: Transform) -> pa.Table:
    require_visible(prepared.marker)
    files = (prepared.waiting / f"{first}.parquet" for first in parts["first"].to_pylist())
    return writer(pa.concat_tables(table for file in files for table in row_groups(file)))


class PartWriter:
    """Writes each run of slots with its tokens, or its embeddings if the backbone is frozen."""

    def __init__(
        self,
        prepared: Prepared,
        settings: EncoderSettings,
        backbone: "TextEncoder | None",
        gpu: bool,
    ) -> None:
        self._prepared = prepared
        self._settings = settings
        self._backbone = backbone
        self._gpu = gpu

    def __getstate__(self) -> dict[str, Any]:
        """Leave any weights behind: another process reads them from the prepared folder."""
        hosted = self._backbone.for_workers() if isinstance(self._backbone, HostedEncoder) else None
        return {**vars(self), "_backbone": hosted}

    def __call__(self, table: pa.Table) -> pa.Table:
        """Return the first slot and the length of each part that was written."""
        require_visible(self._prepared.marker)
        firsts, sizes = [], []
        for run in slot_runs(table):
            texts, is_frozen = run["cleaned"].to_pylist(), self._settings.train == "adapter"
            if "vector" in run.column_names:
                inputs, lengths = encoder_inputs(None, is_frozen, texts, run["vector"].to_pylist())
                run = run.drop("vector")
            else:
                kept = self._prepared.received / str(run["slot"][0])
                inputs, lengths = encoder_inputs(self._loaded(), is_frozen, texts, kept=kept)
            vectors = pa.FixedSizeListArray.from_arrays(pa.array(inputs.ravel()), inputs.shape[1])
            run = run.append_column("inputs", vectors).append_column("length", pa.array(lengths))
            firsts.append(run["slot"][0].as_py())
            sizes.append(len(run))
            write_parquet(self._prepared.part(firsts[-1]), [run])
        return pa.table([pa.array(c, pa.int64()) for c in (firsts, sizes)], ["first", "rows"])

    def _loaded(self) -> TextEncoder:
        if self._backbone is None:
            self._backbone = load_saved(self._prepared.backbone, self._settings)
        return self._backbone.to(devices.device(self._gpu))
