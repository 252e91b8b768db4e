"""Files and folders, local or behind a URI, through pyarrow's file systems."""

import json
import os
import posixpath
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import pyarrow as pa
from pyarrow import fs
from pydantic import BaseModel

from star_dist.errors import InputError

PARTIAL_SUFFIX = ".partial"

Record = TypeVar("Record", bound=BaseModel)


@dataclass(frozen=True)
class Location:
    """An absolute path on a file system. It means the same in every process."""

    filesystem: fs.FileSystem
    path: str

    @classmethod
    def parse(cls, path_or_uri: str | os.PathLike[str]) -> Self:
        text = os.fspath(path_or_uri)
        if "://" not in text:
            absolute = os.path.abspath(Path(text).expanduser())  # noqa: PTH100 (links keep names)
            return cls(fs.LocalFileSystem(), Path(absolute).as_posix())
        try:
            filesystem, path = fs.FileSystem.from_uri(text)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot open {text}: {error}") from None
        return cls(filesystem, path.rstrip("/"))

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.filesystem, posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.filesystem.type_name}://{self.path}"

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Self:
        return type(self)(self.filesystem, posixpath.dirname(self.path))

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def is_file(self) -> bool:
        return self.filesystem.get_file_info(self.path).type == fs.FileType.File

    def is_dir(self) -> bool:
        return self.filesystem.get_file_info(self.path).type == fs.FileType.Directory

    def files(self) -> list[Self]:
        """Every file below this folder, sorted by path. A missing folder has none."""
        found = self.filesystem.get_file_info(
            fs.FileSelector(self.path, recursive=True, allow_not_found=True)
        )
        paths = sorted(info.path for info in found if info.is_file)
        return [type(self)(self.filesystem, path) for path in paths]

    def mkdir(self) -> None:
        self.filesystem.create_dir(self.path)

    def delete(self) -> None:
        """Remove this file or folder, if it exists."""
        if self.is_dir():
            self.filesystem.delete_dir(self.path)
        elif self.is_file():
            self.filesystem.delete_file(self.path)

    def read_bytes(self) -> bytes:
        with self.filesystem.open_input_stream(self.path, compression=None) as stream:
            return stream.read()

    def write_bytes(self, content: bytes) -> None:
        with self.writing() as stream:
            stream.write(content)

    def write_json(self, value: object) -> None:
        self.write_bytes(json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")

    @contextmanager
    def writing(self) -> Iterator[pa.NativeFile]:
        """A stream whose content replaces this file only once it is whole."""
        self.parent.mkdir()
        partial = self.parent / f".{self.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
        try:
            with self.filesystem.open_output_stream(partial.path, compression=None) as stream:
                yield stream
            self.filesystem.move(partial.path, self.path)
        finally:
            with suppress(OSError):
                partial.delete()

    def copy_to(self, target: "Location") -> None:
        """Copy the files below this folder into the folder `target`."""
        for file in self.files():
            copy = target / posixpath.relpath(file.path, self.path)
            copy.parent.mkdir()
            fs.copy_files(
                file.path,
                copy.path,
                source_filesystem=self.filesystem,
                destination_filesystem=target.filesystem,
            )

    @contextmanager
    def downloaded(self) -> Iterator[Path]:
        """This folder on the local disk, for libraries that read only from there."""
        if self.is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory() as folder:
            self.copy_to(Location.parse(folder))
            yield Path(folder)

    @contextmanager
    def uploading(self) -> Iterator[Path]:
        """A local folder to fill, whose files end up in this one."""
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
            Location.parse(folder).copy_to(self)


def read_record(file: Location, kind: type[Record], newest: int) -> Record:
    """One of our JSON files, each of which states its `format_version`."""
    try:
        content = json.loads(file.read_bytes())
        if content["format_version"] > newest:
            raise InputError(f"{file} comes from a newer star-dist. Upgrade to open it.")
        return kind.model_validate(content)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged, or was not written by star-dist.") from None
