"""Finding a page of a run's texts. Only a few numbers for each row are held."""

import functools
import unicodedata
from typing import Literal

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pydantic import BaseModel, Field

from star_dist.model.rows import RunRows
from star_dist.report.overview import Overview
from star_dist.trends.tables import NO_CATEGORY

PAGE_ROWS = 50


class Query(BaseModel):
    words: str = Field("", max_length=500)
    category: int | None = None
    coarse: str | None = None
    below: float | None = None  # A confidence
    at_least: float | None = None
    rows: list[int] | None = None  # Those that were picked on the map
    order: Literal["input", "unsure", "sure"] = "input"
    page: int = Field(0, ge=0)


class TextIndex:
    def __init__(self, rows: RunRows) -> None:
        self._rows = rows
        self._having = functools.lru_cache(4)(self._scan)

    def find(self, query: Query, overview: Overview) -> np.ndarray:
        """Return all the rows that match, in the order that `query` asks for."""
        wanted, confidences = overview.places != NO_CATEGORY, overview.confidences
        assert confidences is not None
        if query.category is not None:
            wanted &= np.isin(
                overview.places, np.flatnonzero(np.equal(overview.ids, query.category))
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
        if words := tuple(query.words.split()):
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

    def _scan(self, words: tuple[str, ...]) -> np.ndarray:
        """Return which rows have all the words. One of punctuation alone is sought as it is."""
        parts, plain = [], _folded(pa.array(words)).to_pylist()
        for table in self._rows.tables():
            folded = _folded(texts := table["text"].fill_null(""))
            found = (
                pc.match_substring(folded, own) if own else pc.match_substring(texts, word)
                for word, own in zip(words, plain, strict=True)
            )
            parts.append(functools.reduce(pc.and_, found).to_numpy(zero_copy_only=False))
        return np.concatenate(parts)


def _folded(texts: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return the texts in lower case, without accents and without marks such as hyphens."""
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pa.array([unicodedata.normalize("NFKD", t.casefold()) for t in texts.to_pylist()])
    return pc.replace_substring_regex(pc.utf8_lower(texts), r"[\pM\pP]+", "")
