"""The one value that describes a command's input."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

from star_dist.sections import Columns

DEFAULT_ENCODING = "utf-8"
READER_VERSION = 2


@dataclass(frozen=True)
class Rules:
    """The rules by which a file gives other rows than it did under the first reader.

    Unfinished work is tied to a fingerprint of its rows, so it goes on with all of them off.
    """

    reads_each_file_once: bool = True
    """A second name or a link for a file is skipped, and so is Excel's lock file."""
    finds_more_formats: bool = True
    """A folder also gives its .xls, .xlsm, .ods and .zip files."""
    has_byte_limits: bool = True
    keeps_empty_rows: bool = True
    """An empty row of a workbook, or a blank line in a file of one column, keeps its place."""
    tidies_tables: bool = True
    """Repeated headers and spaces before quotes are skipped, and merged cells are filled."""
    tells_prose_from_tables: bool = True
    merges_keys: bool = True
    """A JSON key is found however each record spells or nests it."""
    writes_whole_numbers: bool = True
    """A float that is a whole number is written with all its digits and no exponent."""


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
    reader_version: int = READER_VERSION
    """Work that an earlier release began goes on under that release's rules for reading."""
    known: str | None = None
    date: str | None = None
    by: Sequence[str] = ()
    keep: Sequence[str] | None = ()
    """These columns are written back beside the predictions. None keeps them all."""

    @property
    def rules(self) -> Rules:
        return Rules(*(self.reader_version > 1 for _ in fields(Rules)))

    def with_columns(self, columns: Columns) -> Self:
        """Return a copy that reads the columns which a run's settings name."""
        return replace(self, **columns.model_dump(exclude={"date_order"}))
