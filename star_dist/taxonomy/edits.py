"""edits.jsonl: everything that the user has decided about a run's categories, in order.

An edit names its categories by id, so a later rename never changes what it means. Entries are only
ever added: to undo one is to add a `TakeBack`.
"""

import json
import unicodedata
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from star_dist.categories.taught import IGNORE as IGNORE
from star_dist.categories.taught import key_of
from star_dist.errors import InputError
from star_dist.storage import Location

FORMAT_VERSION = 1
TextKey = int | str
Origin = Literal["llm", "list"]
"""A language model gave the answer, or it was chosen for a name on a list."""


def name_key(name: str) -> str:
    """Return what names share that differ only in case or spacing."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def text_key(row: int | None, text: str) -> TextKey:
    """Return what two answers about one text share. A row of vectors may have no text."""
    return key_of(text) if text else f"row {row}"


class Create(BaseModel):
    """The user's first name for a category. It keeps its id even if the entry is taken back."""

    kind: Literal["create"] = "create"
    id: int
    name: str
    is_listed: bool = False  # It came in a file of categories, and may have no text yet.


class Change(BaseModel):
    """A category's new name, description, merge, ignoring, theme or notes. None takes it back.

    A category that a run has inherited as the part of a split has `split_from`.
    """

    kind: Literal["change"] = "change"
    id: int
    field: Literal["name", "description", "merge_into", "ignored", "theme", "notes", "split_from"]
    value: bool | int | str | dict[str, str] | None


class Group(BaseModel):
    """Categories are put into themes by what their texts say. The user's own choice comes first."""

    kind: Literal["group"] = "group"
    themes: dict[int, int]  # The number of each category's theme
    names: dict[int, str]  # The first name of each new theme
    replaces: bool = False  # Whether the categories that it leaves out lose their themes


class NameTheme(BaseModel):
    """A theme's new name, or the first of one that the user makes. None takes it back."""

    kind: Literal["name_theme"] = "name_theme"
    theme: int
    name: str | None


class Title(BaseModel):
    """The lines that the user wrote above the header of names.csv."""

    kind: Literal["title"] = "title"
    lines: str


class Answer(BaseModel):
    """A text's category. With no id, the text only waits in answers.csv."""

    kind: Literal["answer"] = "answer"
    row: int | None  # The text's position in the run's input, if it is there
    text: str
    id: int | None
    notes: dict[str, str] | None = None  # The user's own columns. None keeps the earlier ones.
    is_example: bool = False  # Whether the text was in no corpus when it was answered
    origin: Origin | None = None  # None is a person.


class Withdraw(BaseModel):
    """A text's answer and notes are removed."""

    kind: Literal["withdraw"] = "withdraw"
    row: int | None
    text: str


class Audited(BaseModel):
    """The true name of a row that was drawn at random. It measures the model, and never teaches."""

    kind: Literal["audited"] = "audited"
    number: int  # Its place in the sample, which outlasts a refresh
    row: int | None
    text: str
    coarse: str | None  # The label within which it is assigned
    name: str
    id: int | None  # The category that had this name at the time


class Split(BaseModel):
    """A category's division. It is kept as it was made, so later answers do not reshuffle it."""

    kind: Literal["split"] = "split"
    ids: list[int]  # The first is the category that was split, which keeps its largest part.
    merged: list[int]  # These were merged into it at the time, and are divided along with it.
    names: list[str]
    centroids: list[list[float]]
    weights: list[list[float]]
    biases: list[float]


class Unsplit(BaseModel):
    """The splits of a category, and of its parts, are taken back."""

    kind: Literal["unsplit"] = "unsplit"
    id: int


class Apply(BaseModel):
    """The answers so far were applied together, which ends their round."""

    kind: Literal["apply"] = "apply"


class Offered(BaseModel):
    """`fit` read answers with these hashes, so a refresh does not give them a second time."""

    kind: Literal["offered"] = "offered"
    hashes: list[int]


class TakeBack(BaseModel):
    """An earlier entry, counted from 1, no longer applies."""

    kind: Literal["take_back"] = "take_back"
    entry: int


TextEdit = Answer | Withdraw | Audited
ThemeEdit = Group | NameTheme
Edit = Create | Change | ThemeEdit | Title | TextEdit | Split | Unsplit | Apply | Offered | TakeBack


class Entry(BaseModel):
    """The edits of one action, which are saved and taken back together."""

    by: str  # The command or the file that they came from, or "model" for a language model
    base: int | None = None  # A file had been written from this many entries.
    edits: list[Annotated[Edit, Field(discriminator="kind")]]


def read_log(file: Location) -> list[Entry]:
    if not file.is_file():
        return []
    try:
        header, *lines = file.read_bytes().splitlines()
        if json.loads(header)["format_version"] > FORMAT_VERSION:
            raise InputError(f"{file} comes from a newer star-dist. Upgrade to open it.")
        return [Entry.model_validate_json(line) for line in lines]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged, and holds your edits. Restore it.") from None


def write_log(file: Location, entries: Sequence[Entry]) -> None:
    """Write the whole log anew, since an object store cannot append to a file."""
    lines = [json.dumps({"format_version": FORMAT_VERSION}), *map(Entry.model_dump_json, entries)]
    file.write_bytes("".join(f"{line}\n" for line in lines).encode())
