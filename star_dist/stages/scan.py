"""Scan: read the corpus once, and tally it. The command receives only counts and a sample."""

import functools
import pickle
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.cleaning import cleaner as cleaning
from star_dist.cleaning.cleaner import Cleaner
from star_dist.cleaning.non_answers import set_apart
from star_dist.corpus.reader import Corpus, Notice
from star_dist.corpus.summary import Summary
from star_dist.encoders.limits import SAMPLE_CHARACTERS, SAMPLE_TEXTS, Opening
from star_dist.sections import TextSettings
from star_dist.stages.engine import Blocks, Engine


class Scan(NamedTuple):
    blocks: Blocks
    summary: Summary
    labels: dict[str, str]  # This has the label that each value in the files stands for.


def read_corpus(engine: Engine, corpus: Corpus, non_answers: bool = False) -> Blocks:
    """Return the reader's columns, and each row's place in the input.

    That place is `file`, `file_row`, and `file_text`, which counts only the rows that have a text.
    In a batch's first row, `notes` says what the reader passed over. With `non_answers`,
    those are set apart, and count as no text.
    """
    files = range(len(corpus.files))
    return engine.read(
        [functools.partial(_numbered, corpus.only(n), n, non_answers) for n in files]
    )


def _numbered(corpus: Corpus, file: int, non_answers: bool) -> Iterator[pa.Table]:
    rows = texts = 0
    notes: list[str] = []
    for table in corpus.batches(notes.append):
        first = pa.array(["\n".join(notes) or None], pa.string())
        rest = pa.nulls(len(table) - 1, pa.string())
        table = table.append_column("notes", [pa.concat_arrays([first, rest])])
        notes.clear()
        table = set_apart(table) if non_answers else table
        with_text = np.cumsum(table["text"].is_valid().to_numpy())
        table = table.append_column("file", pa.array(np.full(len(table), file)))
        table = table.append_column("file_row", pa.array(rows + np.arange(len(table))))
        yield table.append_column("file_text", pa.array(texts + with_text - 1))
        rows, texts = rows + len(table), texts + int(with_text[-1])


def summarise(blocks: Blocks) -> Summary:
    summary = Summary()
    for table in blocks.map(_tally).tables():
        for tally in table["summary"].to_pylist():
            summary.add(pickle.loads(tally))
    return summary


def give_notes(summary: Summary, corpus: Corpus, notice: Notice) -> None:
    """Tell the user what was passed over further into the files than their opening showed."""
    notice = corpus.only_new(notice)
    for note in sorted(summary.notes):
        notice(note)


def _tally(table: pa.Table) -> pa.Table:
    return pa.table({"summary": [pickle.dumps(Summary.of(table))]})


def learn_cleaner(scanned: Scan, settings: TextSettings) -> Cleaner:
    """Learn what to leave out of the texts, from evenly spaced ones."""
    if not (settings.clean or settings.templates):
        return Cleaner(non_answers=settings.non_answers, several=settings.several)
    texts, labels = sample_texts(scanned, settings)
    return Cleaner.learn(texts, settings, labels)


def sample_texts(scanned: Scan, settings: TextSettings) -> tuple[list[str], list[str | None]]:
    """Return evenly spaced texts to learn from, and their labels."""
    blocks = _evenly_spaced(scanned, cleaning.SAMPLE_TEXTS)
    sample = blocks.map(functools.partial(_to_learn_from, settings=settings)).tables()
    rows = [row for table in sample for row in table.to_pylist()]
    return [row["text"] for row in rows], [scanned.labels.get(row["label"]) for row in rows]


def sample_openings(scanned: Scan, cleaner: Cleaner) -> list[Opening]:
    """Return the start of evenly spaced texts or their passages, as the encoder will read them."""
    blocks = _evenly_spaced(scanned, SAMPLE_TEXTS)
    sample = blocks.map(functools.partial(_openings, cleaner=cleaner))
    return [Opening(**row) for table in sample.tables() for row in table.to_pylist()]


def _evenly_spaced(scanned: Scan, count: int) -> Blocks:
    texts = scanned.summary.texts
    starts = np.cumsum([0, *(texts[file] for file in range(max(texts) + 1))])
    return scanned.blocks.map(functools.partial(_spaced_texts, starts=starts, count=count))


def _spaced_texts(table: pa.Table, starts: np.ndarray, count: int) -> pa.Table:
    table = table.filter(table["text"].is_valid())
    positions = starts[table["file"].to_numpy()] + table["file_text"].to_numpy()
    return table.select(["text", "label"]).filter(positions * count % starts[-1] < count)


def _to_learn_from(table: pa.Table, settings: TextSettings) -> pa.Table:
    texts = [cleaning.sampled(text, settings) for text in table["text"].to_pylist()]
    return pa.table({"text": pa.array(texts, pa.large_string()), "label": table["label"]})


def _openings(table: pa.Table, cleaner: Cleaner) -> pa.Table:
    passages = (own for text in table["text"].to_pylist() for own in cleaner.passages(text))
    texts = pa.array([passage.cleaned for passage in passages], pa.large_string())
    openings = pc.utf8_slice_codeunits(texts, 0, SAMPLE_CHARACTERS)
    return pa.table({"text": openings, "characters": pc.utf8_length(texts)})
