"""The entries of categories.json: each category's name, size, keywords and most typical texts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from star_dist.categories.catalog import Catalog
from star_dist.naming.keywords import Sample, distinct_names, keywords_of
from star_dist.naming.phrases import Meaning, find_phrases
from star_dist.run.embedded import EXAMPLE_CHARACTERS

EXAMPLES = 5
EXAMPLE_CANDIDATES = 50  # The most typical rows may be copies of one text.
PLAIN_LEAD = 0.1
KEYWORD_TEXTS = 200  # Of each category, over all ranks


class Findings(NamedTuple):
    """What some consecutive slots add to the description."""

    sizes: np.ndarray
    texts: list[tuple[float, str, int, str]]  # Its rank as an example, text, category, cleaned text

    @classmethod
    def of(
        cls,
        count: int,
        positions: np.ndarray,
        similarities: np.ndarray,
        sources: Iterable[pa.RecordBatch],
        copies: Iterable[pa.RecordBatch],
        first_slot: int = 0,
        keyword_texts: int = KEYWORD_TEXTS,
    ) -> Self:
        """Take each slot's category, as its position among `count`, and its similarity."""
        sizes = np.bincount(positions, minlength=count)
        is_typical = _places_in_category(positions, -similarities) < EXAMPLE_CANDIDATES
        is_sampled = first_of_each(positions, keyword_texts)
        for batch in copies:
            np.add.at(sizes, positions[batch["slot"].to_numpy() - first_slot], 1)
        texts = []
        for batch in sources:
            rows = batch["slot"].to_numpy() - first_slot
            is_wanted = is_typical[rows] | is_sampled[rows]
            wanted = batch.filter(pa.array(is_wanted)).select(["text", "cleaned"]).to_pydict()
            for row, text, cleaned in zip(rows[is_wanted], *wanted.values(), strict=True):
                if text:  # A row with a vector need not have one.
                    words = cleaned[:EXAMPLE_CHARACTERS] if is_sampled[row] else ""
                    opening = text[:EXAMPLE_CHARACTERS]
                    # Of the typical texts, those with nothing around the message read best.
                    is_plain = is_typical[row] and len(text) <= len(cleaned)
                    rank = -float(similarities[row]) - PLAIN_LEAD * bool(is_plain)
                    texts.append((rank, opening, int(positions[row]), words))
        return cls(sizes, texts)


def describe(
    catalog: Catalog,
    findings: Sequence[Findings],
    given: Mapping[int, str],
    taken: Iterable[str] = (),
    meaning: Meaning | None = None,
) -> list[dict[str, Any]]:
    """Return an entry for each category. Unless its name is `given`, it gets one not `taken`."""
    sizes = np.sum([own.sizes for own in findings], axis=0)
    examples: list[dict[str, None]] = [{} for _ in catalog.names]
    samples: list[list[str]] = [[] for _ in catalog.names]
    for _, text, position, words in sorted(text for own in findings for text in own.texts):
        examples[position][text] = None
        if words:
            samples[position].append(words)
    sample = Sample.of(samples, [text for own in examples for text in own])
    keywords = keywords_of(sample, catalog.coarse)
    unnamed = [position for position in range(len(sizes)) if position not in given]
    phrases = find_phrases(sample, unnamed) if unnamed else []
    if meaning:
        phrases = list(meaning.ranked(unnamed, phrases, [keywords[n] for n in unnamed]))
    chosen = distinct_names(phrases, [catalog.names[n] for n in unnamed], [*given.values(), *taken])
    names = {**dict(zip(unnamed, chosen, strict=True)), **given}
    return [
        {
            "id": id,
            "name": names[position],
            "description": None,
            "coarse": catalog.coarse[position],
            "size": int(sizes[position]),
            "keywords": keywords[position],
            "examples": list(examples[position])[:EXAMPLES],
            **({} if catalog.places is None else {"grid": catalog.places[position].tolist()}),
        }
        for position, id in enumerate(catalog.ids)
    ]


def first_of_each(positions: np.ndarray, count: int) -> np.ndarray:
    """Return which slots are among the first of their category. The slots are shuffled."""
    return _places_in_category(positions, np.arange(len(positions))) < count


def _places_in_category(ids: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return each row's place from 0, when the rows of its category are sorted by their `keys`."""
    order, places = np.lexsort((keys, ids)), np.empty(len(ids), np.int64)
    places[order] = np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])
    return places
