"""Rows with the same cleaned text and label share a queue slot, and only the first of them trains.

Each row gets a `key` and a `check`, the halves of a seeded hash. Sorting by the key both shuffles
the corpus and brings copies together.
"""

import hashlib

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

NO_KEY = -1  # Of a row with no text
KEY_RANGE = 2**62


def with_hashes(table: pa.Table, seed: int) -> pa.Table:
    """Add `key` and `check`, and blank the copies within `table` so that they travel light."""
    read = next(name for name in ("vector", "cleaned", "text") if name in table.column_names)
    content = table[read].cast(pa.large_binary())
    digests = b"".join(
        hashlib.blake2b(value or b"", digest_size=16, key=b"%d %d" % (seed, label)).digest()
        for value, label in zip(content.to_pylist(), table["label"].to_pylist(), strict=True)
    )
    keys, checks = np.frombuffer(digests, "<i8").reshape(-1, 2).T
    keys = np.where(content.is_valid().to_numpy(), keys % KEY_RANGE, NO_KEY)
    table, is_first = grouped(table.append_column("key", [keys]).append_column("check", [checks]))
    for number, name in enumerate(table.column_names):
        if name in ("text", "cleaned", "vector"):
            table = table.set_column(number, name, pc.if_else(is_first, table[name], None))
    return table


def grouped(table: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """The rows with each text's copies after its first row, and which rows are such firsts."""
    table = table.sort_by([(name, "ascending") for name in ("key", "check", "row")])
    keys, checks = table["key"].to_numpy(), table["check"].to_numpy()
    is_first = keys != NO_KEY
    is_first[1:] &= (keys[1:] != keys[:-1]) | (checks[1:] != checks[:-1])
    return table, is_first
