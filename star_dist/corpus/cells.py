"""A column of any type, read as text."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.corpus.nested import texts_of

TEXT = pa.large_string()
TEXTS = pa.large_list(TEXT)
SPACE = pa.scalar(" ", TEXT)


def is_list(kind: pa.DataType) -> bool:
    return type(kind) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType)  # A map is none.


def lists_like(lists: pa.Array, items: pa.Array) -> pa.Array:
    """Return `items` in lists of the lengths that `lists` have. A null list becomes empty."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return pa.LargeListArray.from_arrays(offsets, items)


def as_text(values: pa.Array) -> pa.Array:
    """Return plain values as text. NaN is empty, and a whole number has no exponent."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return as_text(values.dictionary).take(values.indices)
    if not pa.types.is_floating(kind):
        text = values.cast(TEXT)
        text.validate(full=True)  # Parquet's reader does not check that its texts are UTF-8.
        return text
    text = pc.if_else(pc.is_nan(values), None, values).cast(TEXT)
    numbers = values.cast(pa.float64())
    is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 2.0**63))
    return pc.if_else(is_whole, pc.if_else(is_whole, numbers, 0).cast(pa.int64()).cast(TEXT), text)


def as_lists(values: pa.Array, name: str, where: str) -> pa.Array:
    """Return the texts in each of a column's lists or conversations."""
    return pa.array([texts_of(value, name, where) for value in values.to_pylist()], TEXTS)


def trimmed(values: pa.Array) -> pa.Array:
    """Return the values without their outer spaces, and null if nothing is left."""
    values = pc.utf8_trim_whitespace(values)
    is_empty = pc.equal(pc.binary_length(values), 0)
    return pc.if_else(is_empty, None, values) if is_empty.true_count else values


def joined(columns: Sequence[pa.Array]) -> pa.Array:
    """Join each row's trimmed texts with a space, passing over those that are null."""
    return functools.reduce(
        lambda a, b: pc.coalesce(pc.binary_join_element_wise(a, b, SPACE), a, b), columns
    )


def first_filled(columns: Sequence[pa.Array]) -> pa.Array:
    """Return each row's first value that is not blank, with its spaces."""
    return functools.reduce(lambda a, b: pc.if_else(trimmed(a).is_valid(), a, b), columns)
