"""What an encoder reads of some rows, in training and in prediction alike."""

import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.cleaning.cleaner import Cleaner
from star_dist.corpus.vectors import vector_inputs
from star_dist.encoders.hosted import HostedEncoder
from star_dist.encoders.loading import TextEncoder
from star_dist.encoders.shape import NO_WORD, WORD_PLACES
from star_dist.naming.words import words_of
from star_dist.run.embedded import EXAMPLE_CHARACTERS, Embedded
from star_dist.storage import Location

READ_CHARACTERS = 2000
HASH_LIMIT = 2**24  # Smaller whole numbers are exact in fp32.


def encoder_inputs(
    backbone: "TextEncoder | None",
    has_adapter: bool,
    texts: Sequence[str | None],
    vectors: Sequence[bytes] = (),
    kept: Location | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' inputs, [rows, width], and how much of each is not padding.

    A backbone that trains reads tokens. An adapter reads a frozen vector and then the words.

    Args:
        backbone: None where the user gives `vectors`, as the reader has them.
        texts: cleaned. Beside vectors, a row may have none.
        kept: the folder in which a hosted encoder keeps its replies for these texts.
    """
    present = [text or "" for text in texts]
    if isinstance(backbone, HostedEncoder):
        inputs, lengths = backbone.inputs(present, kept)
    elif backbone:
        inputs, lengths = backbone.inputs(present, has_adapter)
    else:
        inputs, lengths = vector_inputs(vectors)
    if not has_adapter:
        return inputs, lengths
    return np.hstack([inputs, word_hashes(present)]), lengths + WORD_PLACES


def new_inputs(
    backbone: "TextEncoder | None", has_adapter: bool, cleaner: Cleaner, values: Sequence[Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the same of texts that have yet to be cleaned, or with no `backbone` of vectors."""
    texts = values if backbone else [getattr(vector, "text", "") for vector in values]
    return encoder_inputs(backbone, has_adapter, [*map(cleaner.clean, texts)], values)


def opening_words(cleaned: Iterable[str | None]) -> np.ndarray:
    """Return the `word_hashes` of as much of each text as a run keeps. A taught step reads them."""
    return word_hashes([(text or "")[:EXAMPLE_CHARACTERS] for text in cleaned])


def slot_batches(
    embedded: Embedded, catalog: Catalog
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    """Yield the features and labels of a run's slots, with their words if `catalog` reads them."""
    cleaned = (text for own in embedded.sources() for text in own["cleaned"].to_pylist())
    for features, codes in embedded.features():
        texts = itertools.islice(cleaned, len(features))
        yield features, codes, opening_words(texts) if catalog.reads_words else None


def word_hashes(texts: Sequence[str]) -> np.ndarray:
    """Return the hashes of each text's first distinct words: [texts, WORD_PLACES].

    Stored models know their words by these numbers, so they must never change.
    """
    hashes = np.full((len(texts), WORD_PLACES), NO_WORD, np.float32)
    for row, text in enumerate(texts):
        words = [*dict.fromkeys(words_of(text[:READ_CHARACTERS]))][:WORD_PLACES]
        sums = (zlib.crc32(word.encode(errors="replace")) for word in words)
        hashes[row, : len(words)] = [1 + own % (HASH_LIMIT - 1) for own in sums]
    return hashes
