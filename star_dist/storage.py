"""Files and folders, local or behind a URI, through pyarrow's file systems."""

import errno
import json
import os
import posixpath
import re
import shutil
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

from star_dist.errors import InputError, StorageError

PARTIAL_SUFFIX = ".partial"
COPY_BYTES = 16 * 2**20
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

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
            message = f"Cannot open {text}: {error}"
            raise InputError(message.replace(text, without_secrets(text))) from None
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

    def children(self) -> list[Self]:
        """The files and folders directly in this folder, sorted. A missing folder has none."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [type(self)(self.filesystem, path) for path in sorted(info.path for info in found)]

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
        partial = self.parent / f".{self.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
        try:
            with needing_room(self):
                self.parent.mkdir()
                with self.filesystem.open_output_stream(partial.path, compression=None) as stream:
                    yield stream
                if self.is_local:  # Or a power cut could keep the new name and lose the content.
                    with Path(partial.path).open("ab") as written:
                        os.fsync(written.fileno())
                self.filesystem.move(partial.path, self.path)
        finally:
            with suppress(OSError):
                partial.delete()

    def copy_to(self, target: "Location") -> None:
        """Copy the files below this folder into the folder `target`, each whole or not at all."""
        for file in self.files():
            file.copy_file_to(target / posixpath.relpath(file.path, self.path))

    def copy_file_to(self, target: "Location") -> None:
        with (
            self.filesystem.open_input_stream(self.path, compression=None) as source,
            target.writing() as stream,
        ):
            shutil.copyfileobj(source, stream, COPY_BYTES)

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
            with needing_room(folder):
                yield Path(folder)
            self.upload_from(Path(folder))

    def upload_from(self, folder: Path) -> None:
        Location.parse(folder).copy_to(self)


@contextmanager
def needing_room(target: object) -> Iterator[None]:
    """Explain a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise StorageError(
            f"Cannot write {target}: {os.strerror(error.errno)}. What was saved before is whole. "
            "Free some disk space, and repeat the command to go on from there."
        ) from None


def without_secrets(text: str) -> str:
    """For printing: a URI may carry a key, as in s3://key:secret@bucket."""
    return re.sub(r"(?<=://)[^/@:\s]*:[^@\s]*@", "", text)


def read_record(file: Location, kind: type[Record], newest: int) -> Record:
    """One of our JSON files, each of which states its `format_version`."""
    try:
        content = json.loads(file.read_bytes())
        if content["format_version"] > newest:
            raise InputError(f"{file} comes from a newer star-dist. Upgrade to open it.")
        return kind.model_validate(content)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged, or was not written by star-dist.") from None
