"""What the reader asks of a file."""

import itertools
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

Batch = tuple[list[str], pa.Table]
"""Every column name met so far, and the wanted columns of the next rows."""

SHOWN_NAMES = 30
SHOWN_CHARACTERS = 60


def column_key(name: str) -> str:
    """Return a key that ignores a name's case, outer spaces and encoding of accents."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def listed(names: Sequence[str]) -> str:
    """Return the first few names for a message. A wrong header may be megabytes long."""
    shown = [
        repr(name[:SHOWN_CHARACTERS] + "..." * (len(name) > SHOWN_CHARACTERS))
        for name in names[:SHOWN_NAMES]
    ]
    more = f", and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    return ", ".join(shown) + more


def free_name(name: str, taken: Iterable[str]) -> str:
    """Return `name`, with a number after it if another column has it."""
    keys = set(map(column_key, taken))
    numbered = (f"{name} ({number})" for number in itertools.count(2))
    return next(own for own in itertools.chain([name], numbered) if column_key(own) not in keys)


class ColumnRequest(NamedTuple):
    """The columns to read, each by its `column_key`."""

    keys: set[str]
    required: set[str]
    text: str  # The name that a file with no header gives its one column
    vector: str | None  # The one that holds lists
    note: Callable[[str], None]  # Told of whatever in the file is passed over
    kept: frozenset[str] | None = frozenset()  # These also come with their own types. None is all.
    texts: frozenset[str] = frozenset()
    is_export: bool = False  # Whether it may have further header rows and a footer

    def keeps(self, name: str, is_nested: bool = False) -> bool:
        """Return whether a column is kept. A field inside another is kept only if it is named."""
        return not is_nested if self.kept is None else column_key(name) in self.kept

    @property
    def keeps_any(self) -> bool:
        return self.kept is None or bool(self.kept)

    def __call__(self, name: str) -> bool:
        return column_key(name) in self.keys

    def is_header(self, cells: Iterable[str]) -> bool:
        return self.required <= set(map(column_key, cells))

    def is_parent(self, name: str) -> bool:
        """Return whether a wanted column lies inside this one, as `team.name` does in `team`."""
        prefix = f"{column_key(name)}."
        return any(key.startswith(prefix) for key in self.keys)
