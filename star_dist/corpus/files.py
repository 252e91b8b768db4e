"""From the paths that a user gives to a fixed, ordered list of files."""

import codecs
import json
import posixpath
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from star_dist.corpus import lakes, limits
from star_dist.corpus.source import Source
from star_dist.corpus.streams import (
    DataFile,
    Format,
    explaining_damage,
    open_location,
    suffix_of,
)
from star_dist.errors import InputError
from star_dist.storage import Location, printable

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


def _format(name: str, opened: Callable[[], AbstractContextManager[IO[bytes]]]) -> Format | None:
    """Return a file's format by its suffix. Athena and Hive write none, so then by its start."""
    if name.lower().endswith(OTHER_WORKBOOKS):
        return "xlsx"
    if suffix_of(name)[1:].isalpha():
        return FORMATS.get(suffix_of(name))
    with explaining_damage(printable(name), "a file"), opened() as stream:
        is_packed = name.lower().endswith(".gz")
        start = (pa.CompressedInputStream(stream, "gzip") if is_packed else stream).read(4)
    return "parquet" if start == b"PAR1" else "jsonl" if start.startswith(b'{"') else None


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
        for file in data:
            if (own := (file.location.identity(), file.member)) in seen:
                repeated.append(file)
            else:
                seen.add(own)
                files.append(file)
    if source.paths and not files:
        raise InputError(
            f"{printable(source.paths[0])} is Excel's lock file. Name the workbook itself."
        )
    notes = [
        f"Files that are named or linked more than once are read once: {len(repeated):,}, such "
        f"as {file}."
        for file in repeated[:1]
    ]
    encoding = codecs.lookup(source.encoding).name
    return Listing(
        [replace(file, encoding=encoding, quotes=source.quotes) for file in files],
        [file for file in ignored if not (file.is_local and (file.identity(), None) in seen)],
        notes,
    )


def _find_at(path: str) -> tuple[list[DataFile], list[Location]]:
    """Return the data files at a path, and the other files."""
    root, shown = Location.parse(path), printable(path)
    if root.is_file():
        if root.name.startswith(EXCEL_LOCK):
            return [], []
        if _is_archive(root.name):
            return _find_in_archive(root, [])
        if not (kind := _format(root.name, partial(open_location, root))):
            raise InputError(f"Cannot tell the format of {shown} by its name: {READABLE}.")
        return [DataFile(root, kind)], []
    if not root.is_dir():
        raise InputError(f"There is no file or folder {shown}. Check the path.")
    lakes.require_no_table_above(root)
    found = sorted(_walk(root), key=lambda f: f.path) if root.is_local else root.files()
    extras = _extras_of_saved_datasets(found)
    names = [posixpath.relpath(file.path, root.path) for file in found if file.path not in extras]
    files, tables = list[DataFile](), lakes.table_folders(names)
    for prefix, layout in tables.items():
        table = root / prefix[:-1] if prefix else root
        if layout != "Delta":
            raise lakes.unreadable(layout, table)
        files += lakes.delta_files(table)
    names = [name for name in names if not name.startswith(tuple(tables))]
    data, others = _choose(names, lambda name: _format(name, partial(open_location, root / name)))
    ignored = [root / name for name in others]
    for name, kind in data.items():
        folders = [root.name, *name.split("/")[:-1]]
        if kind:
            files.append(DataFile(root / name, kind, _partitions(folders)))
        else:
            members, rest = _find_in_archive(root / name, folders)
            files, ignored = files + members, ignored + rest
    if not files:
        raise InputError(f"The folder {shown} holds no data files: {READABLE}.")
    return files, ignored


def _walk(folder: Location, above: tuple[object, ...] = ()) -> Iterator[Location]:
    """Yield the files below a local folder. Links are followed, but not round in a circle."""
    own = folder.identity()
    if own in above:
        return
    for entry in Path(folder.path).iterdir():
        if entry.is_file():
            yield folder / entry.name
        elif entry.is_dir():
            yield from _walk(folder / entry.name, (*above, own))


def _find_in_archive(
    archive: Location, folders: list[str]
) -> tuple[list[DataFile], list[Location]]:
    """Choose among a zip's files as among a folder's. Those that are packed again are left out."""
    with (
        explaining_damage(archive, "zip"),
        open_location(archive) as stream,
        zipfile.ZipFile(stream) as content,
    ):
        sizes = {i.filename: i.file_size for i in content.infolist() if i.filename[-1:] != "/"}
        packed = stream.size()
        for layout in lakes.table_folders(sizes).values():
            raise lakes.unreadable(layout, archive)
        inner = sorted(name for name in sizes if name.lower().endswith((".gz", ARCHIVE)))
        names = sorted(sizes.keys() - set(inner))
        data, others = _choose(names, lambda name: _format(name, partial(content.open, name)))
    if not data:
        raise InputError(f"The archive {archive} holds no data files: {READABLE}.")
    limits.check_expansion(archive, packed, sum(sizes[name] for name in data))
    members = [
        DataFile(
            archive,
            kind,
            _partitions(folders + name.split("/")[:-1]),
            member=name,
            member_bytes=sizes[name],
        )
        for name, kind in data.items()
        if kind
    ]
    return members, [archive / name.lstrip("/") for name in others + inner]


def _choose(
    names: list[str], format_of: Callable[[str], Format | None]
) -> tuple[dict[str, Format | None], list[str]]:
    """Part a folder's relative paths into the data and the files that deserve a notice.

    The data come with their formats, of which an archive has none.
    """
    kinds = {n: format_of(n) for n in names if not any(map(_is_bookkeeping, n.split("/")))}
    ranks = {n: _precedence(n, kind) for n, kind in kinds.items() if kind or _is_archive(n)}
    first = min(ranks.values(), default=0)
    others = [name for name in kinds if name not in ranks]
    others += [name for name in ranks if ranks[name] > first]
    return {name: kinds[name] for name in ranks if ranks[name] == first}, others


def _precedence(name: str, kind: Format | None) -> int:
    if kind == "jsonl" and suffix_of(name) not in FORMATS:  # It may be a manifest too.
        name += ".json"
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
    is_athenas = name.endswith(("-manifest.csv", ".metadata", "_$folder$"))
    return (
        is_athenas
        or name.startswith((".", EXCEL_LOCK))
        or (name.startswith("_") and "=" not in name)
    )


def _partitions(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {
        unquote(printable(key)): None if value == HIVE_NULL else unquote(printable(value))
        for key, value in pairs
    }
