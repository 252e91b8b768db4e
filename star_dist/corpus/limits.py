"""How much of a file the readers hold at once, and what they refuse. See docs/inputs.md."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from star_dist.errors import InputError

MB = 1_000_000

BATCH_ROWS = 16_384
BATCH_BYTES = 32 * MB
ROW_BYTES = 64 * MB  # Texts have their own limit. Another column may hold something larger.
NESTING = 100
EXPANSION = 200  # Real exports shrink by a factor of 3 to 30.
ANY_EXPANSION_BYTES = 256 * MB
WORKBOOK_UNPACKED_BYTES = 2000 * MB
WORKBOOK_CELL_BYTES = 1000 * MB

Item = TypeVar("Item")


def chunks(
    items: Iterable[Item], as_text: Callable[[Item], str], flat: bool = False
) -> Iterator[list[Any]]:
    """Yield lists of BATCH_ROWS items, or of fewer if their text reaches BATCH_BYTES characters.

    The first list comes even if it is empty. A `flat` list holds the cells of its rows in place of
    the rows, which leaves the garbage collector nothing to go through.
    """
    rest, is_first = iter(items), True
    while True:
        chunk: list[Any] = []
        size = 0
        for item in itertools.islice(rest, BATCH_ROWS):
            if flat:
                chunk += item  # type: ignore[arg-type]
            else:
                chunk.append(item)
            size += len(as_text(item))
            if size >= BATCH_BYTES:
                break
        if not (chunk or is_first):
            return
        yield chunk
        is_first = False


def check_expansion(
    file: object, packed: int, unpacked: int, fix: str = "If you trust it, unpack it yourself."
) -> None:
    if unpacked > max(ANY_EXPANSION_BYTES, EXPANSION * packed):
        raise InputError(
            f"{file} unpacks to over {ANY_EXPANSION_BYTES // MB} MB and over {EXPANSION} times "
            f"its size, which is the limit. {fix}"
        )


def row_too_long(file: object, line: int) -> InputError:
    return InputError(
        f"{file}, line {line}: the line or row is over the limit of {ROW_BYTES // MB} MB. Shorten "
        "it, or look there for a quote that is never closed."
    )


def too_deep(where: object) -> InputError:
    return InputError(f"{where}: the values are nested over the limit of {NESTING} levels.")
