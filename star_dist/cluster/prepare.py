"""The corpus in Ray Data: read and tally it, then shuffle, encode and write it once."""

import functools
import itertools
import pickle
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import ray.data
from pyarrow import compute as pc

from star_dist.categories.catalog import unassigned, with_sources
from star_dist.cluster.datasets import read_corpus
from star_dist.cluster.nodes import require_visible
from star_dist.cluster.placement import Placement
from star_dist.config import EncoderSettings, Settings
from star_dist.corpus.prepared import Prepared
from star_dist.corpus.reader import Corpus
from star_dist.corpus.shard import NO_LABEL
from star_dist.corpus.shuffle import shuffled_slots
from star_dist.corpus.summary import Summary
from star_dist.corpus.writer import write_parquet
from star_dist.progress import Progress

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone

NO_SLOT = -1
PARTS = 256
MIN_PART_ROWS, MAX_PART_ROWS = 1024, 32_768


class Scan(NamedTuple):
    dataset: ray.data.Dataset
    summary: Summary


def scan(corpus: Corpus) -> Scan:
    """Read every file into the object store. The driver receives only the tallies."""
    dataset = read_corpus(corpus).materialize()
    return Scan(dataset, summarise(dataset))


def summarise(dataset: ray.data.Dataset) -> Summary:
    summary = Summary()
    for row in dataset.map_batches(_tally, batch_format="pyarrow").iter_rows():
        summary.add(pickle.loads(row["summary"]))
    return summary


def _tally(table: pa.Table) -> pa.Table:
    return pa.table({"summary": [pickle.dumps(Summary.of(table))]})


def prepare(
    scanned: Scan,
    prepared: Prepared,
    backbone: "Backbone",
    settings: Settings,
    placement: Placement,
    progress: Progress,
) -> None:
    """Write the scanned rows in slot order, with the encoder's inputs."""
    progress.stage("Embedding the texts" if settings.encoder.train == "adapter" else "Tokenising")
    prepared.folder.delete()
    with prepared.backbone.uploading() as folder:
        backbone.save(folder)
    dataset, summary = scanned
    files = range(max(summary.rows) + 1)
    texts = summary.texts.total()
    numbered = dataset.map_batches(
        _number,
        batch_format="pyarrow",
        fn_kwargs={
            "row_starts": np.cumsum([0, *(summary.rows[file] for file in files)]),
            "text_starts": np.cumsum([0, *(summary.texts[file] for file in files)]),
            "labels": sorted(summary.labels),
            "seed": settings.seed,
        },
    )
    # Fixed boundaries give the encoder the same batches every time, and so the same rounding.
    # The rows are materialised because the encoder's actors may take every CPU.
    part_rows = min(max(texts // PARTS, MIN_PART_ROWS), MAX_PART_ROWS)
    shuffled = numbered.sort("slot", boundaries=list(range(0, texts, part_rows))).materialize()
    written = write_parts(shuffled, part_rows, prepared, settings.encoder, placement)
    parts, done = [], 0
    for batch in written.iter_batches(batch_size=None, batch_format="pyarrow"):
        for part in batch.to_pylist():
            parts.append((part["first"], part["rows"]))
            done += part["rows"]
            progress.advance(done, texts)
    prepared.manifest.write_json(sorted(parts))


def write_parts(
    shuffled: ray.data.Dataset,
    part_rows: int,
    prepared: Prepared,
    settings: EncoderSettings,
    placement: Placement,
) -> ray.data.Dataset:
    """A lazy dataset that encodes and writes the rows, and gives each part's place."""
    gpu = placement.gpu and settings.train == "adapter"
    return shuffled.map_batches(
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
    table = table.filter(pc.field("slot") != NO_SLOT)
    starts = np.flatnonzero(np.diff(table["slot"].to_numpy(), prepend=NO_SLOT - 1) != 1)
    for start, stop in itertools.pairwise([*starts, len(table)]):
        yield table.slice(start, stop - start)


def _number(
    table: pa.Table, row_starts: np.ndarray, text_starts: np.ndarray, labels: list[str], seed: int
) -> pa.Table:
    """Give each row its position in the input, its queue slot and its label's index."""
    file, has_text = table["file"].to_numpy(), table["text"].is_valid().to_numpy()
    positions = text_starts[file] + table["file_text"].to_numpy()
    slots = np.full(len(table), NO_SLOT)
    slots[has_text] = shuffled_slots(positions[has_text], int(text_starts[-1]), seed)
    indices = pc.index_in(table["label"], pa.array(labels, table["label"].type))
    return pa.table(
        {
            "slot": slots,
            "row": row_starts[file] + table["file_row"].to_numpy(),
            "id": table["id"],
            "text": table["text"],
            "label": indices.fill_null(NO_LABEL),
        }
    )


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
        with self._prepared.backbone.downloaded() as folder:
            backbone = Backbone.load(folder, self._settings)
        return backbone.cuda() if self._frozen and self._placement.gpu else backbone

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        require_visible(self._prepared.backbone / "config.json")
        skipped = table.filter(pc.field("slot") == NO_SLOT)
        if len(skipped):
            file = self._prepared.skipped / f"rows-{pc.min(skipped['row']).as_py()}.parquet"
            write_parquet(file, [with_sources(unassigned(len(skipped)), skipped)])
        yield from map(self._write_part, slot_runs(table))

    def _write_part(self, table: pa.Table) -> pa.Table:
        inputs, lengths = self._backbone.inputs(table["text"].to_pylist(), self._frozen)
        vectors = pa.FixedSizeListArray.from_arrays(pa.array(inputs.ravel()), inputs.shape[1])
        table = table.append_column("inputs", vectors).append_column("length", pa.array(lengths))
        first = table["slot"][0].as_py()
        write_parquet(self._prepared.part(first), [table])
        return pa.table({"first": [first], "rows": [len(table)]})
