"""The sizes of an encoder that decide how much memory training takes."""

from typing import NamedTuple

WORD_PLACES = 64  # An adapter's input ends in this many hashes of words.
NO_WORD = 0  # It fills the places that are left.
MOST_WORDS = 2**16  # In an adapter's table


class EncoderShape(NamedTuple):
    dimension: int
    weights: int = 0
    word_weights: int = 0  # Those of `weights` that are word embeddings
    units: int = 0  # Layers × hidden size
    max_tokens: int = 0
