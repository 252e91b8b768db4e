"""Delta, Iceberg and Hudi tables, whose folders also hold deleted and superseded rows."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from star_dist.corpus.streams import SHOWN_CAUSE, DataFile
from star_dist.errors import InputError
from star_dist.storage import Location, temporary_folder

DELTA_LOG = "_delta_log"
MARKS = {
    "Delta": re.compile(rf"(.*/|){DELTA_LOG}/"),
    "Iceberg": re.compile(r"(.*/|)metadata/[^/]*\.metadata\.json(\.gz)?$"),
    "Hudi": re.compile(r"(.*/|)\.hoodie/"),
}


def table_folders(names: Iterable[str]) -> dict[str, str]:
    """Return the kind of each table among some relative paths, by the prefix of its files."""
    found = ((mark.match(name), kind) for name in names for kind, mark in MARKS.items())
    return {match[1]: kind for match, kind in found if match}


def unreadable(kind: str, place: Location) -> InputError:
    fix = "Name the table's own folder, unpacked"
    return InputError(
        f"{place} belongs to a table in {kind} format, whose files also hold deleted "
        f"and superseded rows. {fix if kind == 'Delta' else 'Export its rows as Parquet'}."
    )


def require_no_table_above(folder: Location) -> None:
    """Refuse one partition of a table, or Iceberg's `data` folder."""
    part = folder
    while "=" in part.name or part.name == "data":
        part = part.parent
        own = (file for name in (DELTA_LOG, "metadata", ".hoodie") for file in _in(part / name))
        if kind := table_folders(posixpath.relpath(file.path, part.path) for file in own).get(""):
            raise unreadable(kind, folder)


def _in(folder: Location) -> list[Location]:
    with suppress(OSError):  # The user may have access to the one folder only.
        return folder.children() if folder.is_dir() else []
    return []


def delta_files(table: Location) -> Iterator[DataFile]:
    """Yield the files of a Delta table's latest version, with their partitions and deletions."""
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    # The library has its own clients for object stores, so it gets a copy of what it needs.
    with temporary_folder() as copy:
        if not table.is_local:
            for file in table.files():
                name = posixpath.relpath(file.path, table.path)
                if name.startswith(DELTA_LOG) or file.name.startswith("deletion_vector_"):
                    file.copy_file_to(Location.parse(copy) / name)
        try:
            delta = DeltaTable(table.path if table.is_local else copy)
            added = pa.table(delta.get_add_actions()).to_pylist()
            masks = pa.table(delta.deletion_vectors())
        except (DeltaError, pa.ArrowException) as error:
            cause = str(error).partition("\n")[0][:SHOWN_CAUSE]
            raise InputError(f"Cannot read {table} as Delta: {cause}") from None
    if delta.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise InputError(f"The Delta table {table} maps its columns. Export its rows as Parquet.")
    deleted = {
        unquote(uri.as_py()).removeprefix(unquote(delta.table_uri)): np.flatnonzero(
            ~mask.values.to_numpy(zero_copy_only=False)
        )
        for uri, mask in zip(masks["filepath"], masks["selection_vector"], strict=True)
    }
    for file in sorted(added, key=lambda file: file["path"]):
        name, values = unquote(file["path"]), file.get("partition") or {}
        partitions = {key: None if own is None else str(own) for key, own in values.items()}
        rows = deleted[name].tolist() if file.get("deletion_vector") else ()
        yield DataFile(table / name, "parquet", partitions, deleted=rows)
