"""The columns of a file of predictions: the user's own, and ours beside them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from star_dist.categories.catalog import MOST_TOP, Catalog
from star_dist.corpus.columns import column_key, free_name
from star_dist.corpus.kept import conformed
from star_dist.corpus.reader import Corpus
from star_dist.errors import InputError

THEIRS = " (input)"  # A kept column gets this after its name, if one of ours has that name.


def require_top(top: int) -> None:
    if not 1 <= top <= MOST_TOP:
        raise InputError(f"--top takes a number from 1 to {MOST_TOP}, not {top}.")


def beside(sources: dict[str, pa.ChunkedArray], predictions: pa.Table) -> pa.Table:
    """Return a table of assignments/: each row's position and id, and then its prediction."""
    names = [
        free_name(name, sources) if name == "confidence" else name
        for name in predictions.column_names
    ]
    return pa.table([*sources.values(), *predictions.columns], [*sources, *names])


@dataclass(frozen=True)
class Layout:
    """Kept columns come first. `row` leads, or else stands before `confidence`."""

    id: pa.Field | None
    kept: pa.Schema
    predicted: pa.Schema
    top: int = 1
    starts_with_row: bool = False

    @classmethod
    def of(cls, corpus: Corpus, catalog: Catalog, top: int, reads_spelling: bool = False) -> Self:
        id = pa.field(corpus.id.name, corpus.id_type) if corpus.id else None
        return cls(id, corpus.kept_schema(reads_spelling), catalog.schema(top), top)

    @property
    def schema(self) -> pa.Schema:
        ids = pa.array([], self.id.type if self.id else pa.null())
        return self.arranged(pa.table({"id": ids}), self.predicted.empty_table(), 0).schema

    def arranged(self, rows: pa.Table, predictions: pa.Table, first: int) -> pa.Table:
        """Put the `predictions` beside the reader's `rows`, which start at the position `first`."""
        names = self.predicted.names
        ours = {name: predictions[name] for name in names}
        ours["row"] = pa.array(first + np.arange(len(predictions)))
        names.insert(names.index("confidence"), "row")
        theirs = {}
        if self.id and column_key(self.id.name) not in map(column_key, self.kept.names):
            theirs[self.id.name + THEIRS * (self.id.name in names)] = rows["id"]
        for field in self.kept:
            name = field.name
            if column_key(name) in map(column_key, names):
                name = free_name(name + THEIRS, [*self.kept.names, *theirs])
            theirs[name] = conformed(rows, field)
        first_column = {"row": ours["row"]} if self.starts_with_row else {}
        return pa.table(first_column | theirs | {name: ours[name] for name in names})
