"""Shuffle: sort the rows by a seeded key, which also brings the copies of a text together."""

import functools
import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.cleaning.cleaner import Cleaner
from star_dist.config import Settings
from star_dist.corpus.copies import KEY_RANGE, NO_KEY, grouped, with_hashes
from star_dist.corpus.shard import NO_LABEL
from star_dist.corpus.shuffle import shuffled_slots
from star_dist.stages.cut import Cutter
from star_dist.stages.engine import Blocks
from star_dist.stages.scan import Scan, sample_texts

PARTS = 256
MIN_PART_ROWS, MAX_PART_ROWS = 4096, 32_768


class Shuffled(NamedTuple):
    """The corpus in blocks, each of which holds one range of keys."""

    blocks: Blocks
    boundaries: np.ndarray  # This has each range's first key.
    starts: np.ndarray  # This has each range's first slot, and then the number of slots.
    counts: list[int]  # This counts the unlabelled slots, and then each label's.
    cleaner: Cleaner  # It made the column `cleaned`.
    copies: int  # So many rows, or passages, repeat another.

    @property
    def slots(self) -> int:
        return int(self.starts[-1])


def shuffle(scanned: Scan, settings: Settings, cleaner: Cleaner) -> Shuffled:
    blocks, summary, names = scanned
    files, texts = range(max(summary.rows) + 1), summary.texts.total()
    labels = {label: index for index, label in enumerate(sorted(set(names.values())))}
    cutter = None
    if cleaner.several:
        sample, own = sample_texts(scanned, settings.texts)
        cutter = Cutter.learn(cleaner, sample, [labels.get(name or "", NO_LABEL) for name in own])
        texts = math.ceil(texts * cutter.passages_per_text)
    with_keys = functools.partial(
        _keyed,
        row_starts=np.cumsum([0, *(summary.rows[file] for file in files)]),
        text_starts=np.cumsum([0, *(summary.texts[file] for file in files)]),
        labels={value: labels[label] for value, label in names.items()},
        settings=settings,
        cleaner=cleaner,
        cutter=cutter,
    )
    # Fixed boundaries give the encoder the same batches every time, and so the same rounding.
    part_rows = min(max(texts // PARTS, MIN_PART_ROWS), MAX_PART_ROWS)
    parts = math.ceil(texts / part_rows)
    boundaries = np.arange(parts) * ((KEY_RANGE if settings.scale.distinct else texts) // parts)
    blocks = blocks.map(with_keys).sorted("key", boundaries.tolist()).stored()

    sizes, counts = np.zeros(parts, np.int64), np.zeros(len(labels) + 1, np.int64)
    copies = 0
    for tally in blocks.map(functools.partial(_count_slots, boundaries=boundaries)).tables():
        slots = tally["slots"].to_numpy().astype(np.int64)
        np.add.at(sizes, tally["part"].to_numpy(), slots)
        np.add.at(counts, tally["label"].to_numpy() - NO_LABEL, slots)
        copies += sum(tally["copies"].to_pylist())
    starts = np.cumsum([0, *sizes])
    return Shuffled(blocks, boundaries, starts, counts.tolist(), cleaner, copies)


def parts_of(table: pa.Table, boundaries: np.ndarray) -> np.ndarray:
    """Return the range of keys that each row is in."""
    return np.searchsorted(boundaries, table["key"].to_numpy(), side="right") - 1


def _keyed(
    table: pa.Table,
    row_starts: np.ndarray,
    text_starts: np.ndarray,
    labels: dict[str, int],
    settings: Settings,
    cleaner: Cleaner,
    cutter: Cutter | None,
) -> pa.Table:
    """Give each row its position in the input, its label's index, its cleaned text and its key."""
    file = table["file"].to_numpy()
    places = pc.index_in(table["label"], pa.array(list(labels), table["label"].type))
    indices = pa.array(labels.values(), pa.int32()).take(places)
    rows = table.select([name for name in ("text", "id", "vector") if name in table.column_names])
    rows = rows.append_column("row", [row_starts[file] + table["file_row"].to_numpy()])
    rows = rows.append_column("label", indices.fill_null(NO_LABEL))
    if cutter:
        return with_hashes(cutter(rows), settings.seed)
    rows = rows.append_column("cleaned", cleaner.clean_column(table["text"]))
    if settings.scale.distinct:
        return with_hashes(rows, settings.seed)
    has_text, keys = table["text"].is_valid().to_numpy(), np.full(len(table), NO_KEY)
    positions = text_starts[file] + table["file_text"].to_numpy()
    keys[has_text] = shuffled_slots(positions[has_text], int(text_starts[-1]), settings.seed)
    return rows.append_column("key", [keys]).append_column("check", [keys])


def _count_slots(table: pa.Table, boundaries: np.ndarray) -> pa.Table:
    table, is_first = grouped(table.select(["key", "check", "row", "label"]))
    marks = {"part": parts_of(table, boundaries), "slots": is_first, "copies": ~is_first}
    marked = pa.table({"label": table["label"], **marks}).filter(pc.not_equal(table["key"], NO_KEY))
    counted = marked.group_by(["part", "label"]).aggregate([("slots", "sum"), ("copies", "sum")])
    return counted.rename_columns({"slots_sum": "slots", "copies_sum": "copies"})
