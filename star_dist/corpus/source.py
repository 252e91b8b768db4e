"""The one value that describes a command's input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:  # Or --help would wait for pydantic.
    from star_dist.sections import Columns

DEFAULT_ENCODING = "utf-8"


@dataclass(frozen=True)
class Source:
    """Some files, the columns to read from them, and how their text is written."""

    paths: Sequence[str]
    text: Sequence[str] = ()
    """If no column is named, a command takes those that its run was trained on."""
    coarse: str | None = None
    id: str | None = None
    embedding: str | None = None
    encoding: str = DEFAULT_ENCODING
    quotes: bool = True
    """Whether a quotation mark in a CSV or TSV file opens a quoted cell."""
    known: str | None = None
    date: str | None = None
    by: Sequence[str] = ()
    keep: Sequence[str] | None = ()
    """These columns are written back beside the predictions. None keeps them all."""
    text_is_optional: bool = False
    """Whether files of vectors may lack the columns in `text`."""

    def with_columns(self, columns: "Columns") -> Self:
        """Return a copy that reads the columns which a run's settings name."""
        return replace(self, **columns.model_dump(exclude={"date_order"}))
