"""Finding a page of a run's texts. Only a few numbers for each row are held."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pydantic import BaseModel, Field

from star_dist.errors import InputError
from star_dist.model.rows import RunRows
from star_dist.report.overview import Overview
from star_dist.review.search import Search
from star_dist.run.texts import Texts

PAGE_ROWS = 50
MOST_SELECTED = 1000  # Up to this many texts can be selected at once, on whatever page they are.
EXCERPT_CHARACTERS, CHARACTERS_BEFORE_MATCH = 600, 60


class Listing(BaseModel):
    """The category or the theme whose texts the page lists, or neither for all the texts."""

    category: int | None = None
    theme: str | None = None

    @property
    def is_part(self) -> bool:
        return self.category is not None or self.theme is not None

    def entries(self, overview: Overview) -> np.ndarray:
        """Return the first entry of `overview.counted` that each row has here, in their order."""
        is_listed = [
            self.category in (None, own["id"]) and self.theme in (None, own.get("theme"))
            for own in overview.categories
        ]
        entries = np.flatnonzero(np.array(is_listed)[overview.counted.places])
        return entries[np.diff(overview.counted.rows[entries], prepend=-1) != 0]

    def entries_of(self, rows: list[int], overview: Overview) -> np.ndarray:
        """Return the `entries` of some rows, or refuse a row that is no longer listed."""
        entries = self.entries(overview)
        if not np.isin(rows, listed := overview.counted.rows[entries]).all():
            raise InputError("Those texts have meanwhile moved. Reload the page.")
        return entries[np.searchsorted(listed, rows)]


class Query(Listing):
    words: str = Field("", max_length=500)
    coarse: str | None = None
    below: float | None = None  # A confidence
    at_least: float | None = None
    rows: list[int] | None = None  # Those that were picked on the map
    order: Literal["input", "unsure", "sure"] = "input"
    page: int = Field(0, ge=0)


class WholeText(BaseModel):
    row: int = Field(ge=0)
    words: str = Field("", max_length=500)


class TextIndex:
    def __init__(self, rows: RunRows) -> None:
        self._rows = rows
        self._having = functools.lru_cache(4)(self._scan)

    def page(
        self,
        query: Query,
        overview: Overview,
        items_of: Callable[[np.ndarray], list[dict[str, Any]]],
    ) -> dict[str, Any]:
        """Return a page of the texts that match. `items_of` describes some entries, in full."""
        found, search = self._find(query, overview), Search(query.words)
        page = min(query.page, max(0, len(found) - 1) // PAGE_ROWS)
        shown, rows = found[page * PAGE_ROWS :][:PAGE_ROWS], overview.counted.rows
        items = items_of(shown)
        for item, details in zip(items, self._details(rows[shown]), strict=True):
            text = item.pop("text")
            excerpt = _excerpt(search, item.pop("unwrapped"), text)
            item.update(excerpt=excerpt, is_whole="".join(excerpt) == text, details=details)
        return {
            "total": len(found),
            "page": page,
            "page_rows": PAGE_ROWS,
            "items": items,
            "selectable": rows[found if len(found) <= MOST_SELECTED else shown].tolist(),
        }

    def _find(self, query: Query, overview: Overview) -> np.ndarray:
        """Return an entry for each row that matches, in the order that `query` asks for."""
        assert overview.confidences is not None
        entries = query.entries(overview)
        rows, confidences = overview.counted.rows[entries], overview.confidences[entries]
        wanted = np.ones(len(entries), bool)
        if query.coarse is not None:
            labels = list(self._rows.record.data.coarse)
            label = labels.index(query.coarse) if query.coarse in labels else -1
            wanted &= self._labels[rows] == label
        if query.below is not None:
            wanted &= confidences < query.below
        if query.at_least is not None:
            wanted &= confidences >= query.at_least
        if query.rows is not None:
            wanted &= np.isin(rows, query.rows)
        if words := query.words.strip():
            wanted &= self._having(words)[rows]
        sign = {"input": 0, "unsure": 1, "sure": -1}[query.order]
        return entries[wanted][np.argsort(sign * confidences[wanted], kind="stable")]

    @functools.cached_property
    def _labels(self) -> np.ndarray:
        labels = pa.array(list(self._rows.record.data.coarse), pa.string())
        parts = (pc.index_in(table["coarse"], labels) for table in self._rows.tables())
        return np.concatenate([part.fill_null(-1).to_numpy() for part in parts])

    def _scan(self, words: str) -> np.ndarray:
        search, tables = Search(words), self._rows.tables()
        return np.concatenate([search.matches(table["text"].fill_null("")) for table in tables])

    def _details(self, rows: np.ndarray) -> list[list[str]]:
        """Return each row's date and its values of the `--by` columns, as they are shown."""
        columns = self._rows.record.settings.columns
        titles = {"date": ""} if columns.date else {}
        titles |= {f"by-{number}": f"{name}: " for number, name in enumerate(columns.by)}
        if not titles:
            return [[] for _ in rows]
        table = Texts(self._rows.run.texts).take(
            rows, pa.schema(dict.fromkeys(titles, pa.string()))
        )
        return [
            [titles[column] + value for column, value in row.items() if value]
            for row in table.to_pylist()
        ]


def _excerpt(search: Search, unwrapped: str, text: str) -> list[str]:
    """Return the start of a text in `Search.marked` pieces, or the part with its first match."""
    pieces = search.marked(unwrapped)
    if len(pieces) == 1 and len(in_whole := search.marked(text)) > 1:
        pieces = in_whole  # The match lies in a signature, a quotation or the like.
    if len(pieces) > 1 and len(pieces[0]) > 2 * CHARACTERS_BEFORE_MATCH:
        pieces[0] = "…" + pieces[0][-CHARACTERS_BEFORE_MATCH:].split(" ", 1)[-1]
    excerpt, room = [], EXCERPT_CHARACTERS
    for piece in pieces:
        excerpt.append(piece[:room])
        if (room := room - len(piece)) < 0:
            excerpt[-1] += "…"
            break
    return excerpt
