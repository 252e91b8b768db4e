"""Opening what a command was given to read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from star_dist.categories.catalog import PREDICTION_SCHEMA
from star_dist.config import Columns, Settings
from star_dist.corpus.files import DEFAULT_ENCODING
from star_dist.corpus.reader import Column, Corpus, Embedding
from star_dist.errors import InputError
from star_dist.model.description import read_description
from star_dist.progress import Progress
from star_dist.storage import Location

if TYPE_CHECKING:
    pass

COARSE_FIX = "Name the coarse label's column with --coarse, or train without one with --no-coarse."
SHOWN_NOTES = 5
FINE_FIX = "Name the fine label's column with --fine."


def open_corpus(
    data: Sequence[str],
    text: Sequence[str],
    label: Column | None,
    id: str | None,
    progress: Progress,
    embedding: Embedding | None = None,
    encoding: str = DEFAULT_ENCODING,
) -> Corpus:
    if id in ("row", *PREDICTION_SCHEMA.names):
        raise InputError(f"The outputs have their own column {id!r}. Rename the id column.")
    corpus = Corpus.open(data, text, label, id, embedding, encoding)
    for note in corpus.notes[:SHOWN_NOTES]:
        progress.notice(note)
    if len(corpus.notes) > SHOWN_NOTES:
        progress.notice(f"More such notes: {len(corpus.notes) - SHOWN_NOTES:,}.")
    if corpus.ignored:
        progress.notice(
            f"Files not read: {len(corpus.ignored):,}, such as {corpus.ignored[0]}. Beside other "
            "data, a .json, .xlsx or .txt file is read only if you name it."
        )
    return corpus


def open_columns(
    data: Sequence[str], columns: Columns, progress: Progress, encoding: str
) -> Corpus:
    coarse = None if columns.coarse is None else Column(columns.coarse, COARSE_FIX)
    embedding = None if columns.embedding is None else Embedding(columns.embedding)
    return open_corpus(data, columns.text, coarse, columns.id, progress, embedding, encoding)


def open_for_training(
    data: Sequence[str], settings: Settings, progress: Progress, encoding: str
) -> Corpus:
    if settings.columns.embedding is not None and settings.encoder.train != "adapter":
        raise InputError(
            "--embedding trains an adapter on your vectors, so there is no encoder to fine-tune. "
            "Use --recipe fast, or leave out --embedding."
        )
    corpus = open_columns(data, settings.columns, progress, encoding)
    _require_texts(corpus, 1 if settings.estimates_count else settings.category_count)
    return corpus


def open_for_model(
    model: Location,
    data: Sequence[str],
    text: Sequence[str],
    embedding: str | None,
    label: Column | None,
    id: str | None,
    progress: Progress,
    encoding: str,
    with_texts: bool = False,
) -> Corpus:
    """With the columns that the model was trained on, unless others are named.

    A model of vectors reads the texts beside them only `with_texts`.
    """
    stored = read_description(model)
    if stored.embedding_column is None:
        if embedding is not None:
            raise InputError("This run was trained on texts, so it cannot take --embedding.")
        return open_corpus(data, text or stored.text_columns, label, id, progress, None, encoding)
    if text and not with_texts:
        raise InputError(
            "This run was trained on vectors, so it cannot take --text. Embed the texts as those "
            "were, and name their column with --embedding."
        )
    vectors = Embedding(embedding or stored.embedding_column, stored.dimension)
    columns = (text or stored.text_columns) if with_texts else []
    return open_corpus(data, columns, label, id, progress, vectors, encoding)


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
