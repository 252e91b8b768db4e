"""From the paths that a user gives to a fixed, ordered list of files."""

import codecs
import io
import json
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Literal, TextIO
from urllib.parse import unquote

from star_dist.corpus.source import DEFAULT_ENCODING
from star_dist.errors import InputError
from star_dist.storage import Location

Format = Literal["parquet", "arrow", "csv", "tsv", "jsonl", "xlsx", "txt"]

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
    ".xlsx": "xlsx",
    ".txt": "txt",
}
# Beside other data these are manifests, code books and notes. A folder gives them only if it holds
# nothing that comes earlier. Spark names JSON Lines .json.
LAST_RESORTS = (".json", ".xlsx", ".txt")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataFile:
    location: Location
    format: Format
    partitions: dict[str, str | None] = field(default_factory=dict)
    """Columns given by Hive folder names, such as ``team=billing``."""
    encoding: str = DEFAULT_ENCODING

    @property
    def compression(self) -> str | None:
        return "gzip" if self.location.name.lower().endswith(".gz") else None

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with self.location.filesystem.open_input_stream(
            self.location.path, self.compression
        ) as raw:
            yield io.TextIOWrapper(raw, encoding=encoding)


def format_of(name: str) -> Format | None:
    return FORMATS.get(posixpath.splitext(name.lower().removesuffix(".gz"))[1])


def find_files(
    paths: Sequence[str], encoding: str = DEFAULT_ENCODING
) -> tuple[list[DataFile], list[Location]]:
    """The data files in input order, and the other files in the folders."""
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(
            f"There is no encoding {encoding!r}. --encoding takes names such as cp1252 or utf-16."
        ) from None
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
    return [replace(file, encoding=codecs.lookup(encoding).name) for file in found], ignored


def _find_in_folder(root: Location) -> tuple[list[DataFile], list[Location]]:
    files, data, others = root.files(), [], []
    extras = _extras_of_saved_datasets(files)
    for file in files:
        parts = posixpath.relpath(file.path, root.path).split("/")
        if file.path in extras or any(_is_bookkeeping(part) for part in parts):
            continue
        if kind := format_of(file.name):
            data.append(DataFile(file, kind, _partitions([root.name, *parts[:-1]])))
        else:
            others.append(file)
    first = min(map(_precedence, data), default=0)
    others += [file.location for file in data if _precedence(file) > first]
    return [file for file in data if _precedence(file) == first], others


def _precedence(file: DataFile) -> int:
    name = file.location.name.lower().replace(".txt.gz", ".txt")
    return next((n for n, suffix in enumerate(LAST_RESORTS, 1) if name.endswith(suffix)), 0)


def _extras_of_saved_datasets(files: Sequence[Location]) -> set[str]:
    """Hugging Face's `save_to_disk` lists its data files, and later leaves caches beside them."""
    extras = {file.path for file in files if file.name == "dataset_dict.json"}
    for state in (file for file in files if file.name == "state.json"):
        with suppress(ValueError, KeyError, TypeError):  # It is some other state.json.
            listed = {entry["filename"] for entry in json.loads(state.read_bytes())["_data_files"]}
            beside = (file for file in files if file.parent.path == state.parent.path)
            own = (file for file in beside if file.name.endswith((".arrow", ".json")))
            extras.update(file.path for file in own if file.name not in listed)
    return extras


def _is_bookkeeping(name: str) -> bool:
    """`_SUCCESS`, `.part.crc` and Excel's lock files, but not a partition: `_day=1`."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _partitions(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): None if value == HIVE_NULL else unquote(value) for key, value in pairs}
