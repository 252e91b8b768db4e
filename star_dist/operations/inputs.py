"""Opening what a command was given to read."""

from dataclasses import replace
from itertools import islice

import pyarrow as pa
from pyarrow import compute as pc

from star_dist.categories.catalog import MOST_TOP, prediction_schema
from star_dist.config import Settings
from star_dist.corpus.reader import SHOWN_NOTES, Column, Corpus
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.model.description import read_description
from star_dist.progress import Progress
from star_dist.storage import Location

KNOWN_COARSE_FIX = "Name the coarse label's column with --coarse, or leave that out."
FINE_FIX = "Name the fine label's column with --fine."


def open_corpus(
    source: Source, progress: Progress, label: Column | None = None, dimension: int | None = None
) -> Corpus:
    """Open `source`, and tell the user what is passed over.

    The rows' label is the source's coarse column, unless `label` names another. Vectors must have
    `dimension` numbers, if that is given.
    """
    if source.id in ("row", *prediction_schema(MOST_TOP).names):
        raise InputError(f"The outputs have their own column {source.id!r}. Rename the id column.")
    corpus = Corpus.open(source, label, dimension)
    for note in corpus.notes[:SHOWN_NOTES]:
        progress.notice(note)
    if len(corpus.notes) > SHOWN_NOTES:
        progress.notice(f"More such notes: {len(corpus.notes) - SHOWN_NOTES:,}.")
    if corpus.ignored:
        progress.notice(
            f"Files not read: {len(corpus.ignored):,}, such as {corpus.ignored[0]}. "
            "Beside other data, a workbook or a .json, .zip or .txt file is read only if you "
            "name it."
        )
    return corpus


def open_for_training(source: Source, settings: Settings, progress: Progress) -> Corpus:
    """Open the columns that `settings` name, and refuse a corpus with too few texts."""
    if settings.columns.embedding is not None and settings.encoder.train != "adapter":
        raise InputError(
            "--embedding trains an adapter on your vectors, so there is no encoder to fine-tune. "
            "Use --recipe fast, or leave out --embedding."
        )
    corpus = open_corpus(source.with_columns(settings.columns), progress)
    _require_texts(corpus, 1 if settings.estimates_count else settings.category_count)
    return corpus


def open_for_model(
    model: Location,
    source: Source,
    progress: Progress,
    fine: str | None = None,
    with_texts: bool = False,
    is_audited: bool = False,
) -> Corpus:
    """Open the columns that the model was trained on, unless `source` names others.

    The rows' label is the column `fine`, if that is given, or else the coarse label where a file
    has it. A coarse column named "" stands for none. A model of vectors reads the texts
    beside them only if it knows words, or `with_texts`. Rows that lack those texts are refused
    if they are to be accepted by an audit, which `is_audited` says.
    """
    stored, label = read_description(model), None
    if fine is not None:
        label = Column(fine, FINE_FIX)
    elif source.coarse:
        label = Column(source.coarse, KNOWN_COARSE_FIX)
    elif source.coarse is None and stored.coarse_column:
        label = Column(stored.coarse_column, KNOWN_COARSE_FIX, is_required=False)
    if stored.embedding_column is None and source.embedding is not None:
        raise InputError("This run was trained on texts, so it cannot take --embedding.")
    reads_texts = stored.embedding_column is None or stored.knows_words or with_texts
    if source.text and not reads_texts:
        raise InputError(
            "This run was trained on vectors, so it cannot take --text. Embed the texts as those "
            "were, and name their column with --embedding."
        )
    text = (source.text or stored.text_columns) if reads_texts else ()
    embedding = source.embedding or stored.embedding_column
    source = replace(source, text=text, embedding=embedding, text_is_optional=not source.text)
    corpus = open_corpus(replace(source, coarse=None), progress, label, stored.dimension)
    if embedding and stored.knows_words and not any(map(_has_text, islice(corpus.batches(), 1))):
        if is_audited:
            raise InputError(
                "The audit judged this run by its vectors and their texts, so it cannot vouch for "
                "rows that have no texts. Name their column with --text, or give --threshold."
            )
        progress.notice(
            "This run also learned the words beside its vectors. These rows have no texts, so "
            "their vectors alone decide, which is less accurate."
        )
    return corpus


def _has_text(table: pa.Table) -> bool:
    return bool(pc.max(pc.binary_length(table["text"])).as_py())


def _require_texts(corpus: Corpus, categories: int) -> None:
    """Read just far enough to see a text for each category."""
    rows = texts = 0
    for table in corpus.batches():
        rows, texts = rows + len(table), texts + len(table) - table["text"].null_count
        if texts >= categories:
            return
    if rows == 0:
        raise InputError("The corpus is empty: it has no rows. Check the files.")
    if texts == 0:
        raise InputError(
            f"The corpus is empty: none of its {rows:,} rows has a text. Check --text."
        )
    raise InputError(
        f"Cannot find {categories:,} categories in {texts:,} rows with a text. Lower --categories."
    )
