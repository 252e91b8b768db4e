"""Finding a page of a run's texts. Only a few numbers for each row are held."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pydantic import BaseModel, Field

from star_dist.model.rows import RunRows
from star_dist.report.overview import Overview
from star_dist.review.search import Search
from star_dist.run.texts import Texts
from star_dist.trends.tables import NO_CATEGORY

PAGE_ROWS = 50
MOST_SELECTED = 1000  # Up to this many texts can be selected at once, on whatever page they are.
EXCERPT_CHARACTERS, CHARACTERS_BEFORE_MATCH = 600, 60


class Query(BaseModel):
    words: str = Field("", max_length=500)
    category: int | None = None
    theme: str | None = None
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
        """Return a page of the texts that match. `items_of` describes some rows, in full."""
        found, search = self._find(query, overview), Search(query.words)
        page = min(query.page, max(0, len(found) - 1) // PAGE_ROWS)
        rows = found[page * PAGE_ROWS :][:PAGE_ROWS]
        items = items_of(rows)
        for item, details in zip(items, self._details(rows), strict=True):
            text = item.pop("text")
            excerpt = _excerpt(search, item.pop("unwrapped"), text)
            item.update(excerpt=excerpt, is_whole="".join(excerpt) == text, details=details)
        return {
            "total": len(found),
            "page": page,
            "page_rows": PAGE_ROWS,
            "items": items,
            "selectable": (found if len(found) <= MOST_SELECTED else rows).tolist(),
        }

    def _find(self, query: Query, overview: Overview) -> np.ndarray:
        """Return all the rows that match, in the order that `query` asks for."""
        wanted, confidences = overview.places != NO_CATEGORY, overview.confidences
        assert confidences is not None
        if query.category is not None:
            wanted &= _in_any(overview, [id == query.category for id in overview.ids])
        if query.theme is not None:
            wanted &= _in_any(
                overview, [c.get("theme") == query.theme for c in overview.categories]
            )
        if query.coarse is not None:
            labels = list(self._rows.record.data.coarse)
            wanted &= self._labels == (labels.index(query.coarse) if query.coarse in labels else -1)
        if query.below is not None:
            wanted &= confidences < query.below
        if query.at_least is not None:
            wanted &= confidences >= query.at_least
        if query.rows is not None:
            wanted &= np.isin(np.arange(len(wanted)), query.rows)
        if words := query.words.strip():
            wanted &= self._having(words)
        rows = np.flatnonzero(wanted)
        if query.order != "input":
            sign = 1 if query.order == "unsure" else -1
            rows = rows[np.argsort(sign * confidences[rows], kind="stable")]
        return rows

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


def _in_any(overview: Overview, is_wanted: list[bool]) -> np.ndarray:
    """Return which rows are in one of the wanted categories, or mention one."""
    (rows, places), found = overview.counted, np.zeros(len(overview.places), bool)
    found[rows[np.array(is_wanted)[places]]] = True
    return found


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
