"""What the reader asks of a file."""

import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple


def column_key(name: str) -> str:
    """Equal for names that differ in case, outer spaces, or how their accents are encoded."""
    return unicodedata.normalize("NFC", name.strip().casefold())


class ColumnRequest(NamedTuple):
    """Which columns to read, by `column_key`."""

    keys: set[str]
    required: set[str]
    text: str  # The name that a file with no header gives its one column
    vector: str | None  # The one that holds lists
    note: Callable[[str], None]  # Told of whatever in the file is passed over

    def __call__(self, name: str) -> bool:
        return column_key(name) in self.keys

    def is_header(self, cells: Iterable[str]) -> bool:
        return self.required <= set(map(column_key, cells))
