"""From the paths that a user gives to a fixed, ordered list of files."""

import codecs
import json
import os
import posixpath
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from star_dist.corpus import limits
from star_dist.corpus.source import Source
from star_dist.corpus.streams import (
    DataFile,
    Format,
    explaining_damage,
    open_location,
    printable,
    suffix_of,
)
from star_dist.errors import InputError
from star_dist.storage import Location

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
# These are read and never written. Calamine tells the kinds of workbook apart by their content.
OTHER_WORKBOOKS = (".xlsm", ".xls", ".ods")
ARCHIVE = ".zip"
READABLE = f"star-dist reads {', '.join([*FORMATS, *OTHER_WORKBOOKS, ARCHIVE])}"
# Beside other data these are manifests, code books, originals and notes. A folder gives them only
# if it holds nothing that comes earlier. Spark names JSON Lines .json.
LAST_RESORTS = ((".json",), (".xlsx", *OTHER_WORKBOOKS), (ARCHIVE,), (".txt", ".txt.gz"))
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
EXCEL_LOCK = "~$"


class Listing(NamedTuple):
    files: list[DataFile]  # In input order
    ignored: list[Location]  # The other files in the folders and archives
    notes: list[str]


def format_of(name: str) -> Format | None:
    """Return the format that a name stands for, among those that are not only for input."""
    return FORMATS.get(suffix_of(name))


def _input_format(name: str) -> Format | None:
    return "xlsx" if name.lower().endswith(OTHER_WORKBOOKS) else format_of(name)


def _is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE)


def find_files(source: Source) -> Listing:
    """List the files that `source` names, and those in its folders and archives."""
    try:
        "".encode(source.encoding)
    except (LookupError, ValueError):
        raise InputError(
            f"There is no encoding {source.encoding!r}. --encoding takes names such as cp1252 or "
            "utf-16."
        ) from None
    files: list[DataFile] = []
    ignored: list[Location] = []
    seen, repeated = set(), []
    for path in source.paths:
        data, others = _find_at(path)
        ignored += others
        for location, folders in data:
            if _identity(location) in seen:
                repeated.append(location)
                continue
            seen.add(_identity(location))
            if kind := _input_format(location.name):
                files.append(DataFile(location, kind, _partitions(folders)))
            else:
                members, others = _find_in_archive(location, folders)
                files, ignored = files + members, ignored + others
    if source.paths and not files:
        raise InputError(
            f"{printable(source.paths[0])} is Excel's lock file. Name the workbook itself."
        )
    notes = [
        f"Files that are named or linked more than once are read once: {len(repeated):,}, such "
        f"as {printable(location)}."
        for location in repeated[:1]
    ]
    encoding = codecs.lookup(source.encoding).name
    return Listing(
        [replace(file, encoding=encoding, quotes=source.quotes) for file in files],
        [file for file in ignored if not (file.is_local and _identity(file) in seen)],
        notes,
    )


def _find_at(path: str) -> tuple[list[tuple[Location, list[str]]], list[Location]]:
    """Return the data files at a path, each with the folders above it, and the other files."""
    root, shown = Location.parse(path), printable(path)
    if root.is_file():
        if root.name.startswith(EXCEL_LOCK):
            return [], []
        if not (_input_format(root.name) or _is_archive(root.name)):
            raise InputError(f"Cannot tell the format of {shown} by its name: {READABLE}.")
        return [(root, [])], []
    if not root.is_dir():
        raise InputError(f"There is no file or folder {shown}. Check the path.")
    files = sorted(_walk(root), key=lambda f: f.path) if root.is_local else root.files()
    extras = _extras_of_saved_datasets(files)
    names = [posixpath.relpath(file.path, root.path) for file in files if file.path not in extras]
    readable = {name for name in names if _input_format(name) or _is_archive(name)}
    data, others = _choose(names, readable)
    if not data:
        raise InputError(f"The folder {shown} holds no data files: {READABLE}.")
    return (
        [(root / name, [root.name, *name.split("/")[:-1]]) for name in data],
        [root / name for name in others],
    )


def _walk(folder: Location, above: tuple[object, ...] = ()) -> Iterator[Location]:
    """Yield the files below a local folder. Links are followed, but not round in a circle."""
    own = _identity(folder)
    if own in above:
        return
    for entry in Path(folder.path).iterdir():
        if entry.is_file():
            yield folder / entry.name
        elif entry.is_dir():
            yield from _walk(folder / entry.name, (*above, own))


def _identity(file: Location) -> object:
    """Return a value that is equal for all the names and links of one file."""
    if file.is_local:
        with suppress(OSError):  # A path inside an archive has no status.
            status = Path(file.path).stat()
            # Some network drives number every file 0.
            return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(file.path)
    return str(file)


def _find_in_archive(
    archive: Location, folders: list[str]
) -> tuple[list[DataFile], list[Location]]:
    """Choose among a zip's files as among a folder's. Those that are packed again are left out."""
    shown = printable(archive)
    with (
        explaining_damage(shown, "zip"),
        open_location(archive) as stream,
        zipfile.ZipFile(stream) as content,
    ):
        sizes = {i.filename: i.file_size for i in content.infolist() if i.filename[-1:] != "/"}
        packed = stream.size()
    kinds = {
        name: kind
        for name in sizes
        if (kind := _input_format(name)) and not name.lower().endswith(".gz")
    }
    data, others = _choose(sorted(sizes), set(kinds))
    if not data:
        raise InputError(f"The archive {shown} holds no data files: {READABLE}.")
    limits.check_expansion(shown, packed, sum(sizes[name] for name in data))
    members = [
        DataFile(
            archive,
            kinds[name],
            _partitions(folders + name.split("/")[:-1]),
            member=name,
            member_bytes=sizes[name],
        )
        for name in data
    ]
    return members, [archive / name.lstrip("/") for name in others]


def _choose(names: list[str], readable: set[str]) -> tuple[list[str], list[str]]:
    """Part a folder's relative paths into the data and the files that deserve a notice."""
    names = [name for name in names if not any(map(_is_bookkeeping, name.split("/")))]
    data = [name for name in names if name in readable]
    first = min(map(_precedence, data), default=0)
    others = [name for name in names if name not in readable]
    others += [name for name in data if _precedence(name) > first]
    return [name for name in data if _precedence(name) == first], others


def _precedence(name: str) -> int:
    return next((n for n, ends in enumerate(LAST_RESORTS, 1) if name.lower().endswith(ends)), 0)


def _extras_of_saved_datasets(files: Sequence[Location]) -> set[str]:
    """Return the paths of the caches and manifests beside the data of a Hugging Face data set."""
    extras = {file.path for file in files if file.name == "dataset_dict.json"}
    for state in (file for file in files if file.name == "state.json"):
        with suppress(ValueError, KeyError, TypeError):  # It is some other state.json.
            listed = {entry["filename"] for entry in json.loads(state.read_bytes())["_data_files"]}
            beside = (file for file in files if file.parent.path == state.parent.path)
            own = (file for file in beside if file.name.endswith((".arrow", ".json")))
            extras.update(file.path for file in own if file.name not in listed)
    return extras


def _is_bookkeeping(name: str) -> bool:
    """Match `_SUCCESS`, `.part.crc` and Excel's lock files, but no partition such as `_day=1`."""
    return name.startswith((".", EXCEL_LOCK)) or (name.startswith("_") and "=" not in name)


def _partitions(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {
        unquote(printable(key)): None if value == HIVE_NULL else unquote(printable(value))
        for key, value in pairs
    }
