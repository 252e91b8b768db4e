"""A finished run, as Python programs use it."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from star_dist.api.data import Data, PathLike, as_files, is_vectors, values_of
from star_dist.categories.catalog import Catalog, unassigned
from star_dist.corpus.reader import as_read
from star_dist.corpus.source import DEFAULT_ENCODING, Source
from star_dist.errors import InputError
from star_dist.model.description import read_description
from star_dist.model.results import read_edits, unedited_categories
from star_dist.operations.inputs import open_for_model
from star_dist.operations.predicting import labelled_batches, note_unknown
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.storage import Location, without_secrets

TEXTS_PER_CALL = 4096


def load(run: PathLike) -> "Model":
    """Open a run folder, with its names.csv as it is now. It needs no Ray and no network."""
    return Model(run)


class Model:
    """What `fit`, `tune` and `load` return."""

    def __init__(self, run: PathLike) -> None:
        from star_dist.model import predictor

        folder = RunFolder(Location.parse(run))
        edits, self._folder = read_edits(folder), folder.finished_model()
        self._stored = read_description(self._folder)
        self._model = predictor.Predictor.load(self._folder, edits.applied())
        self.path: str = without_secrets(str(folder.root))
        """The run folder."""
        self.categories: list[dict[str, Any]] = edits.described(unedited_categories(folder))
        """The entries of categories.json."""

    def __repr__(self) -> str:
        return f"<star_dist.Model with {len(self.categories):,} categories, in {self.path}>"

    def predict(
        self,
        data: Data,
        *,
        text: str | Sequence[str] | None = None,
        coarse: str | Sequence[Any] | None = None,
        embedding: str | None = None,
        encoding: str = DEFAULT_ENCODING,
    ) -> pa.Table:
        """A row for each of `data`: category, name, coarse, similarity and outlier.

        `coarse` keeps each row's category within its label. It is a column's name, or beside a list
        of texts a list of labels.
        """
        rows = self._rows(data, text, coarse, embedding, encoding)
        return pa.concat_tables([self._model.predict(*part) for part in rows] or [unassigned(0)])

    def embed(
        self,
        data: Data,
        *,
        text: str | Sequence[str] | None = None,
        embedding: str | None = None,
        encoding: str = DEFAULT_ENCODING,
    ) -> np.ndarray:
        """Unit vectors in fp32: [rows, dimension]. A row with no text gets zeros."""
        parts = [np.zeros((0, self._model.catalog.centroids.shape[1]), np.float32)]
        for values, _ in self._rows(data, text, None, embedding, encoding):
            present = [row for row, value in enumerate(values) if value is not None]
            parts.append(np.zeros((len(values), parts[0].shape[1]), np.float32))
            parts[-1][present] = self._model.embed([values[row] for row in present])
        return np.concatenate(parts)

    def export(self, folder: PathLike) -> None:
        """Save the trained encoder where `SentenceTransformer(folder)` loads it."""
        from star_dist.model.export import export_encoder

        export_encoder(self._model, Location.parse(os.fspath(folder)))

    def _rows(
        self,
        data: Data,
        text: str | Sequence[str] | None,
        coarse: Any,
        embedding: str | None,
        encoding: str,
    ) -> Iterator[tuple[list[Any], list[str | None] | None]]:
        """Texts or vectors in batches, each with its labels."""
        stored, values = self._stored, values_of(data)
        if values is not None and stored.embedding_column is None:
            yield from _listed_texts(values, coarse, self._model.catalog)
            return
        if values is not None:
            embedding, labels = "vector", {} if coarse is None else {"coarse": coarse}
            data, coarse = {embedding: values, **labels}, "coarse" if labels else None
        elif not isinstance(coarse, str | None):
            raise InputError("With a table or a file, coarse is the name of a column.")
        if isinstance(data, str) and not _exists(data):
            raise InputError(f"There is no file or folder {data[:200]!r}. A text goes in a list.")
        columns = [text] if isinstance(text, str) else list(text or [])
        read = [*(columns or stored.text_columns), coarse, embedding or stored.embedding_column]
        progress = Progress()
        with (
            tempfile.TemporaryDirectory() as folder,
            as_files(data, read, Location.parse(folder)) as paths,
        ):
            source = Source(paths, columns, coarse, None, embedding, encoding)
            corpus = open_for_model(self._folder, source, progress)
            for table in labelled_batches(corpus, self._model.catalog, progress):
                yield table[self._model.column].to_pylist(), table["label"].to_pylist()


def _exists(path: str) -> bool:
    with suppress(OSError, ValueError):  # Too long for a path
        return (place := Location.parse(path)).is_file() or place.is_dir()
    return False


def _listed_texts(
    values: list[Any], coarse: Any, catalog: Catalog
) -> Iterator[tuple[list[Any], list[str | None] | None]]:
    """These need no file, which would take longer than one text's prediction."""
    if is_vectors(values):
        raise InputError(
            "This run was trained on texts, so it takes one text for each row, not a list or a "
            "vector. Of a table, give one column."
        )
    labels = None if coarse is None else values_of(coarse)
    if coarse is not None and (labels is None or len(labels) != len(values)):
        raise InputError("With a list of texts, coarse is a list with a label or None for each.")
    texts, names = as_read(_as_strings(values)), labels and _as_strings(labels)
    if names:
        note_unknown(catalog.unknown(list(set(names))), Progress())
    for first in range(0, len(texts), TEXTS_PER_CALL):
        some = slice(first, first + TEXTS_PER_CALL)
        yield texts[some], names and names[some]


def _as_strings(values: Sequence[Any]) -> list[str | None]:
    """As the reader does, it takes 2.0 for 2: pandas makes floats of integers with gaps."""
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    return [None if value is None else str(value) for value in whole]
