"""A finished run, as Python programs use it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from star_dist.api.data import Data, PathLike, as_files, as_texts, converted, is_column, is_vectors
from star_dist.api.messages import PythonProgress, rewording_errors
from star_dist.categories.catalog import Catalog, require_threshold
from star_dist.corpus.reader import as_read
from star_dist.corpus.source import DEFAULT_ENCODING, Source
from star_dist.corpus.vectors import row_values
from star_dist.errors import InputError
from star_dist.model.description import read_description
from star_dist.model.layout import require_top
from star_dist.operations.inputs import open_for_model
from star_dist.operations.outputs import require_free
from star_dist.operations.predicting import labelled_batches, note_unknown
from star_dist.run.folder import MODEL_FILE, RunFolder
from star_dist.run.migrations.edits import upgraded
from star_dist.storage import Location, temporary_folder, without_secrets
from star_dist.taxonomy.record import EditRecord
from star_dist.taxonomy.results import listed, stored_parts

TEXTS_PER_CALL = 4096


def load(run: PathLike) -> "Model":
    """Open a run folder, with its names.csv as it is now. It needs no Ray and no network.

    Args:
        run: The path or URI of a folder that `fit` or `tune` wrote, or of a copy of its model/.

    Raises:
        InputError: The folder holds no finished run, or its model or names.csv cannot be used.

    Example:
        >>> model = star_dist.load("run")
        >>> model.predict(["I was charged twice"])["name"]
    """
    return Model(run)


class Model:
    """A trained model, as `fit`, `tune` and `load` return it. It is held whole in memory.

    Attributes:
        path: The run folder.
        categories: The entries of categories.json, with the edits in names.csv applied.
    """

    @rewording_errors()
    def __init__(self, run: PathLike) -> None:
        from star_dist.model import predictor

        folder = RunFolder(Location.parse(run))
        with upgraded(folder) as readable:
            edits, model = EditRecord(readable, PythonProgress().notice), folder.finished_model()
            parts = stored_parts(readable, edits.model)
        self._stored = read_description(model)
        self._model = predictor.Predictor.load(model, edits.catalog)
        self.path: str = without_secrets(str(folder.root))
        self.categories: list[dict[str, Any]] = listed(edits.model, edits.taxonomy, parts)

    def __repr__(self) -> str:
        return f"<star_dist.Model with {len(self.categories):,} categories, in {self.path}>"

    @rewording_errors()
    def predict(
        self,
        data: Data,
        *,
        text: str | Sequence[str] | None = None,
        coarse: str | Sequence[Any] | None = None,
        embedding: str | None = None,
        encoding: str = DEFAULT_ENCODING,
        quotes: bool = True,
        top: int = 1,
        threshold: float | None = None,
    ) -> pa.Table:
        """Give each row of `data` one of the categories.

        Args:
            data: A path or URI, a list of `Path` objects, a table, or a column of texts or vectors.
            text: The text column, or several to join. The default is the run's.
            coarse: Keeps each row's category within its label. It is a column's name, or beside a
                single column a label or None for each row. The default is the run's coarse column
                if `data` has it, and "" reads none.
            embedding: The vectors' column, if the run was trained on vectors.
            encoding: The encoding of text files.
            quotes: Whether a quotation mark in a CSV or TSV file opens a quoted cell.
            top: How many categories to give each row. The second is in category_2, name_2 and
                confidence_2, and so on.
            threshold: A confidence, as `audit` finds one. It adds the last column accepted. For
                rows with no coarse label, take the audit's threshold_without_labels.

        Returns:
            A row for each of `data`, in its order: category, name, coarse, similarity, outlier and
            confidence. Then come the theme if the run has themes, and `also` with the ids of the
            other categories if it was fitted with `several`. All are null for a row with no text.

        Raises:
            InputError: The data cannot be read, or lacks a column.

        Example:
            >>> model.predict(tickets, text="body", coarse="team").to_pandas()
        """
        require_top(top)
        require_threshold(threshold)
        model = replace(
            self._model, catalog=replace(self._model.catalog, least_confidence=threshold)
        )
        rows = self._rows(data, coarse, _source(text, embedding, encoding, quotes))
        tables = [model.predict(texts, labels, top) for texts, labels in rows]
        return pa.concat_tables(tables or [model.catalog.schema(top).empty_table()])

    @rewording_errors()
    def mentions(
        self,
        data: Data,
        *,
        text: str | Sequence[str] | None = None,
        coarse: str | Sequence[Any] | None = None,
        encoding: str = DEFAULT_ENCODING,
        quotes: bool = True,
    ) -> pa.Table:
        """Find each category that each row of `data` mentions, and where.

        Args:
            data, text, coarse, encoding, quotes: As for `predict`.

        Returns:
            The columns of mentions/: row, category, name, confidence, start and end. A row's main
            category comes first.

        Raises:
            InputError: The data cannot be read, or the run was not fitted with `several`.

        Example:
            >>> model.mentions(["I was charged twice. Also, the app crashes."]).to_pylist()
        """
        if not self._stored.several:
            raise InputError("This run gives a text one category. Fit one with several=True.")
        first, tables = 0, [self._model.mentions([], None, 0)]
        for texts, labels in self._rows(data, coarse, _source(text, None, encoding, quotes)):
            tables.append(self._model.mentions(texts, labels, first))
            first += len(texts)
        return pa.concat_tables(tables)

    @rewording_errors()
    def embed(
        self,
        data: Data,
        *,
        text: str | Sequence[str] | None = None,
        embedding: str | None = None,
        encoding: str = DEFAULT_ENCODING,
        quotes: bool = True,
    ) -> np.ndarray:
        """Return the trained encoder's vector for each row of `data`.

        Args:
            data, text, embedding, encoding, quotes: As for `predict`.

        Returns:
            Unit vectors in fp32, of shape [rows, dimension]. A row with no text gets zeros.

        Raises:
            InputError: The data cannot be read, or lacks a column.

        Example:
            >>> first, second = model.embed(["I was charged twice", "a double payment"])
            >>> cosine = first @ second
        """
        parts = [np.zeros((0, self._model.catalog.centroids.shape[1]), np.float32)]
        for values, _ in self._rows(data, "", _source(text, embedding, encoding, quotes)):
            present = [row for row, value in enumerate(values) if value is not None]
            parts.append(np.zeros((len(values), parts[0].shape[1]), np.float32))
            parts[-1][present] = self._model.embed([values[row] for row in present])
        return np.concatenate(parts)

    @rewording_errors()
    def export(self, folder: PathLike) -> None:
        """Save the trained encoder for sentence-transformers. Repeat it after an interruption.

        Args:
            folder: The path or URI of a new or empty folder.

        Raises:
            InputError: The folder is in use or is a part of a run, or the model has no transformer.
            StarDistError: The disk is full.

        Example:
            >>> model.export("encoder")
            >>> SentenceTransformer("encoder").encode(["I was charged twice"])
        """
        from star_dist.model.export import export_encoder

        target = Location.parse(folder)
        require_free(target)
        for note in export_encoder(self._model, target):
            PythonProgress().notice(note)

    def _rows(
        self, data: Data, coarse: Any, source: Source
    ) -> Iterator[tuple[list[Any], list[str | None] | None]]:
        """Yield texts or vectors in batches, each with its labels. `source` has no paths yet."""
        stored, data = self._stored, converted(data)
        if is_column(data) and isinstance(coarse, str) and not coarse:
            coarse = None
        if is_column(data) and stored.embedding_column is None:
            yield from _listed_texts(data, coarse, self._model.catalog)
            return
        if is_column(data):
            source = replace(source, embedding="vector")
            labels = {} if coarse is None else {"coarse": coarse}
            data, coarse = {"vector": data, **labels}, "coarse" if labels else None
        elif not isinstance(coarse, str | None):
            raise InputError("With a table or a file, coarse is the name of a column.")
        if isinstance(data, str) and not _exists(data):
            raise InputError(f"There is no file or folder {data[:200]!r}. A text goes in a list.")
        texts, vectors = source.text or stored.text_columns, source.embedding
        labelled = stored.coarse_column if coarse is None else coarse or None
        read, progress = [*texts, labelled, vectors or stored.embedding_column], PythonProgress()
        with temporary_folder() as local, as_files(data, read, Location.parse(local)) as paths:
            # The run folder may be gone by now, as it is for an estimator that was unpickled.
            model = Location.parse(local)
            (model / MODEL_FILE).write_json(stored.model_dump())
            corpus = open_for_model(model, replace(source, paths=paths, coarse=coarse), progress)
            for table in labelled_batches(corpus, self._model.catalog, progress):
                yield row_values(table), table["label"].to_pylist()


def _source(
    text: str | Sequence[str] | None, embedding: str | None, encoding: str, quotes: bool
) -> Source:
    columns = [text] if isinstance(text, str) else list(text or [])
    return Source([], columns, embedding=embedding, encoding=encoding, quotes=quotes)


def _exists(path: str) -> bool:
    with suppress(OSError, ValueError):  # Too long for a path
        return (place := Location.parse(path)).is_file() or place.is_dir()
    return False


def _listed_texts(
    values: pa.ChunkedArray, coarse: Any, catalog: Catalog
) -> Iterator[tuple[list[Any], list[str | None] | None]]:
    """Yield batches of texts without a file, which would take longer than one prediction."""
    if is_vectors(values):
        raise InputError(
            "This run was trained on texts, so it takes one text for each row, not a list or a "
            "vector. Of a table, give one column."
        )
    labels: Any = None if coarse is None else converted(coarse)
    if coarse is not None and not (is_column(labels) and len(labels) == len(values)):
        raise InputError("With a list of texts, coarse is a list with a label or None for each.")
    texts, names = as_read(as_texts(values)), None if labels is None else as_texts(labels)
    if names:
        note_unknown(catalog.unknown(list(set(names))), PythonProgress())
    for first in range(0, len(texts), TEXTS_PER_CALL):
        some = slice(first, first + TEXTS_PER_CALL)
        yield texts[some], names and names[some]
