"""The sizes of an encoder that decide how much memory training takes."""

from typing import NamedTuple


class EncoderShape(NamedTuple):
    dimension: int
    weights: int = 0
    word_weights: int = 0  # Those of `weights` that are word embeddings
    units: int = 0  # Layers × hidden size
    max_tokens: int = 0
