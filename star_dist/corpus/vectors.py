"""A column of the user's own embeddings. In a table, each is the bytes of a unit fp32 vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.errors import InputError

VECTOR = pa.large_binary()
NUMBER_BYTES = 4
MAX_DIMENSION = 8192
FORMS = "--embedding takes a column of lists of numbers, or of texts such as [0.1, -0.2]."


class Vector(bytes):
    """A row's vector, with the text that stands beside it."""

    text = ""


def row_values(table: pa.Table) -> list[Any]:
    """Return what a model takes of the reader's rows: each one's text or `Vector`, or None."""
    texts = table["text"].to_pylist()
    if "vector" not in table.column_names:
        return texts
    vectors = [own and Vector(own) for own in table["vector"].to_pylist()]
    for vector, text in zip(vectors, texts, strict=True):
        if vector:
            vector.text = text
    return vectors


def unit_vectors(
    values: pa.ChunkedArray, dimension: int | None, where: str, first: int
) -> pa.Array:
    """Return each row's unit vector, or null if the row has no numbers.

    With no `dimension`, the first vector sets it. Errors name the column by `where`, and count
    rows from `first`.
    """
    lists = _lists(values, where)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    rows = np.flatnonzero(lengths)
    if not len(rows):
        return pa.nulls(len(values), VECTOR)

    def refuse(is_bad: np.ndarray, problem: str) -> None:
        if is_bad.any():
            row = rows[is_bad.argmax()]
            raise InputError(f"{where}, row {first + row + 1}: {problem.format(lengths[row])}")

    dimension = dimension or int(lengths[rows[0]])
    refuse(lengths[rows] < 2, f"one number is not a vector. {FORMS}")
    refuse(
        lengths[rows] > MAX_DIMENSION, f"{{:,}} numbers are over the limit of {MAX_DIMENSION:,}."
    )
    refuse(
        lengths[rows] != dimension,
        f"the vector has {{}} numbers, not {dimension}. All must come from one embedding model.",
    )
    vectors = pc.list_flatten(lists).to_numpy().reshape(len(rows), dimension).astype(np.float64)
    norms = np.linalg.norm(vectors, axis=1)
    refuse(
        ~np.isfinite(norms) | (norms == 0),
        "the vector is all zeros, or has a missing or infinite number. Fix it, or leave it empty.",
    )
    present = pa.array(map(bytes, (vectors / norms[:, None]).astype(np.float32)), VECTOR)
    return present.take(pa.array(np.cumsum(lengths > 0) - 1, mask=lengths == 0))


def vector_inputs(vectors: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors as [rows, D], and their lengths."""
    dimension = len(vectors[0]) // NUMBER_BYTES if vectors else 0
    inputs = np.frombuffer(bytearray().join(vectors), np.float32).reshape(len(vectors), dimension)
    return inputs, np.full(len(vectors), dimension, np.int32)


def _lists(values: pa.ChunkedArray, where: str) -> pa.ChunkedArray:
    if isinstance(values.type, pa.BaseExtensionType):  # Such as Arrow's tensors.
        values = values.cast(values.type.storage_type)
    try:
        if not pa.types.is_nested(values.type):
            # JSON puts commas between the numbers. NumPy puts spaces, or its type around each.
            text = pc.replace_substring_regex(values.cast(pa.large_string()), r"np\.\w+\(|\)", "")
            text = pc.utf8_trim(text, "[]{}( \t\r\n")
            if pc.any(pc.match_substring(text, " ... ")).as_py():
                raise InputError(
                    f"{where} has '...' in place of numbers, as NumPy prints a long array. Save "
                    "the vectors as Parquet, or turn each into a list with .tolist() first."
                )
            values = pc.split_pattern_regex(pc.if_else(pc.equal(text, ""), None, text), r"[,\s]+")
        return values.cast(pa.large_list(pa.float32()), safe=False)
    except pa.ArrowException as error:
        raise InputError(f"{where} cannot be read as vectors: {error}. {FORMS}") from None
