"""From the paths that a user gives to a fixed, ordered list of files."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import unquote

from star_dist.errors import InputError
from star_dist.storage import Location

Format = Literal["parquet", "arrow", "csv", "tsv", "jsonl"]

FORMATS: dict[str, Format] = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataFile:
    location: Location
    format: Format
    partitions: dict[str, str | None] = field(default_factory=dict)
    """Columns given by Hive folder names, such as ``team=billing``."""

    @property
    def compression(self) -> str | None:
        return "gzip" if self.location.name.lower().endswith(".gz") else None


def format_of(name: str) -> Format | None:
    return FORMATS.get(posixpath.splitext(name.lower().removesuffix(".gz"))[1])


def find_files(paths: Sequence[str]) -> tuple[list[DataFile], list[Location]]:
    """The data files in input order, and the other files in the folders."""
    found, ignored = [], []
    readable = f"star-dist reads {', '.join(FORMATS)}"
    for path in paths:
        root = Location.parse(path)
        if root.is_file():
            if (kind := format_of(root.name)) is None:
                raise InputError(f"Cannot tell the format of {path} by its name: {readable}.")
            found.append(DataFile(root, kind))
        elif root.is_dir():
            data, others = _find_in_folder(root)
            if not data:
                raise InputError(f"The folder {path} holds no data files: {readable}.")
            found += data
            ignored += others
        else:
            raise InputError(f"There is no file or folder {path}. Check the path.")
    return found, ignored


def _find_in_folder(root: Location) -> tuple[list[DataFile], list[Location]]:
    data: list[DataFile] = []
    json_files: list[DataFile] = []
    others = []
    for file in root.files():
        parts = posixpath.relpath(file.path, root.path).split("/")
        if any(_is_bookkeeping(part) for part in parts):
            continue
        if (kind := format_of(file.name)) is None:
            others.append(file)
            continue
        group = json_files if file.name.lower().endswith(".json") else data
        group.append(DataFile(file, kind, _partitions([root.name, *parts[:-1]])))
    # Beside other data, a .json file is a manifest. Alone, it is how Spark names JSON Lines.
    if data:
        return data, others + [file.location for file in json_files]
    return json_files, others


def _is_bookkeeping(name: str) -> bool:
    """`_SUCCESS`, `_temporary`, `.part.crc` and the like, but not a partition such as `_day=1`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _partitions(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): None if value == HIVE_NULL else unquote(value) for key, value in pairs}
