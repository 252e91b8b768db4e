"""Files and folders, local or behind a URI, through pyarrow's file systems."""

import errno
import json
import os
import posixpath
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import pyarrow as pa
from pyarrow import fs
from pydantic import BaseModel

from star_dist.errors import InputError, StarDistError, StorageError

PARTIAL_SUFFIX = ".partial"
COPY_BYTES = 16 * 2**20
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
OBJECT_STORES = ("s3", "gcs", "abfs")
PARTIAL_NAME_CHARACTERS = 48  # So that a partial file's name fits wherever the final one does.

Record = TypeVar("Record", bound=BaseModel)


@dataclass(frozen=True)
class Location:
    """An absolute path on a file system. It means the same in every process."""

    filesystem: fs.FileSystem
    path: str

    @classmethod
    def parse(cls, path_or_uri: str | os.PathLike[str]) -> Self:
        """Return the location of a path or a URI. A URI's key stays inside the file system."""
        text = os.fspath(path_or_uri)
        if "://" not in text:
            absolute = os.path.abspath(Path(text).expanduser())  # noqa: PTH100 (links keep names)
            return cls(fs.LocalFileSystem(), Path(absolute).as_posix())
        _require_utf8(text)
        if text.startswith("s3://") and "allow_delayed_open=" not in text:
            # A small object then takes one request, and not the three of a multipart upload.
            text += f"{'&' if '?' in text else '?'}allow_delayed_open=true"
        try:
            filesystem, path = fs.FileSystem.from_uri(text)
        except (pa.ArrowException, OSError) as error:
            given = os.fspath(path_or_uri)
            message = f"Cannot open {text}: {error}".replace(text, without_secrets(given))
            raise InputError(message) from None
        return cls(filesystem, path.rstrip("/"))

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.filesystem, posixpath.join(self.path, name))

    def __str__(self) -> str:
        path = printable(self.path)
        return path if self.is_local else f"{self.filesystem.type_name}://{path}"

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Self:
        return type(self)(self.filesystem, posixpath.dirname(self.path))

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def is_object_store(self) -> bool:
        return self.filesystem.type_name in OBJECT_STORES

    @property
    def is_partial(self) -> bool:
        """Whether this is the hidden file of a write that has not finished."""
        return self.name.startswith(".") and self.name.endswith(PARTIAL_SUFFIX)

    @property
    def _arrow_path(self) -> str:
        return _require_utf8(self.path)

    def require_writable_name(self) -> None:
        """Refuse a path that is not UTF-8. The readers take one, but nothing is written there."""
        _require_utf8(self.path)

    def is_file(self) -> bool:
        if self.is_local:  # Python takes a name that is not UTF-8, and pyarrow does not.
            return Path(self.path).is_file()
        return self.filesystem.get_file_info(self._arrow_path).type == fs.FileType.File

    def is_dir(self) -> bool:
        if self.is_local:
            return Path(self.path).is_dir()
        return self.filesystem.get_file_info(self._arrow_path).type == fs.FileType.Directory

    def identity(self) -> Hashable:
        """Return a value that is equal for all the names and links of one file."""
        if not self.is_local:
            return str(self)
        with suppress(OSError):  # It is yet to be, or lies inside an archive.
            if (status := Path(self.path).stat()).st_ino:  # Some network drives number all files 0.
                return status.st_dev, status.st_ino
        return os.path.realpath(self.path)

    def files(self) -> list[Self]:
        """Return every file below this folder, sorted by path. A missing folder has none."""
        return self._listed(recursive=True)

    def children(self) -> list[Self]:
        """Return the files and folders directly in this folder, sorted by path."""
        if self.filesystem.type_name != "gcs":
            return self._listed(recursive=False)
        # On Google Cloud Storage, pyarrow lists a folder only if an object marks it.
        names = {posixpath.relpath(file.path, self.path).split("/")[0] for file in self.files()}
        return [self / name for name in sorted(names)]

    def _listed(self, recursive: bool) -> list[Self]:
        selector = fs.FileSelector(self._arrow_path, recursive=recursive, allow_not_found=True)
        found = self.filesystem.get_file_info(selector)
        try:
            paths = sorted(info.path for info in found if info.is_file or not recursive)
        except UnicodeDecodeError as error:
            raise _misnamed(os.fsdecode(error.object)) from None
        return [type(self)(self.filesystem, path) for path in paths]

    def mkdir(self) -> None:
        self.filesystem.create_dir(self._arrow_path)

    def delete(self) -> None:
        """Remove this file or folder, if it exists."""
        kind = self.filesystem.get_file_info(self._arrow_path).type
        if kind == fs.FileType.Directory:
            with suppress(FileNotFoundError):  # Its files are gone, and no object marked it.
                self.filesystem.delete_dir(self.path)
        elif kind == fs.FileType.File:
            self.filesystem.delete_file(self.path)

    def read_bytes(self) -> bytes:
        # A stream does not know its size, and would ask an object store for 256 KiB at a time.
        with self.filesystem.open_input_file(self._arrow_path) as file:
            return file.read()

    def write_bytes(self, content: bytes) -> None:
        with self.writing() as stream:
            stream.write(content)

    def write_json(self, value: object) -> None:
        self.write_bytes(json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")

    @contextmanager
    def writing(self) -> Iterator[pa.NativeFile]:
        """Open a stream whose content replaces this file only once it is whole."""
        self.require_writable_name()
        with (
            self._spooling() if self.is_object_store else self._renaming() as draft,
            draft.filesystem.open_output_stream(draft.path, compression=None) as stream,
        ):
            yield stream

    @contextmanager
    def _renaming(self) -> Iterator["Location"]:
        """Yield a hidden file beside this one, which then takes its name and its permissions."""
        name = f".{self.name[:PARTIAL_NAME_CHARACTERS]}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
        partial = self.parent / name
        try:
            with needing_room(self):
                self.parent.mkdir()
                earlier = Path(self.path).stat() if self.is_local and self.is_file() else None
                if earlier:  # The new content may be as private as the old.
                    Path(partial.path).touch(0o600)
                yield partial
                if self.is_local:
                    _settle(Path(partial.path), earlier)
                self.filesystem.move(partial.path, self.path)
        finally:
            with suppress(OSError):
                partial.delete()

    @contextmanager
    def _spooling(self) -> Iterator["Location"]:
        """Yield a local file, which is then uploaded to this key.

        An object store renames by copying, which S3 refuses above 5 GiB. And pyarrow cannot abort
        a stream to the key itself: closing it after an error would commit the partial object.
        """
        with temporary_folder() as folder:
            draft = Location.parse(folder / "draft")
            yield draft
            draft.copy_file_to(self)

    def copy_to(self, target: "Location") -> None:
        """Copy the files below this folder into the folder `target`, each whole or not at all."""
        for file in self.files():
            file.copy_file_to(target / posixpath.relpath(file.path, self.path))

    def copy_file_to(self, target: "Location") -> None:
        """Copy this file to `target`, whole or not at all."""
        if self.is_local and target.is_object_store:
            # This is one native call, so Ctrl-C cannot come between the first byte and the last.
            fs.copy_files(
                self.path,
                target.path,
                source_filesystem=self.filesystem,
                destination_filesystem=target.filesystem,
                use_threads=False,
            )
            return
        with (
            self.filesystem.open_input_stream(self._arrow_path, compression=None) as source,
            target.writing() as stream,
        ):
            shutil.copyfileobj(source, stream, COPY_BYTES)

    @contextmanager
    def downloaded(self) -> Iterator[Path]:
        """Yield this folder on the local disk, for libraries that read only from there."""
        if self.is_local:
            yield Path(self.path)
            return
        with temporary_folder() as folder:
            self.copy_to(Location.parse(folder))
            yield folder

    @contextmanager
    def uploading(self) -> Iterator[Path]:
        """Yield a local folder to fill, whose files end up in this one."""
        with temporary_folder() as folder:
            yield folder
            self.upload_from(folder)

    def upload_from(self, folder: Path) -> None:
        Location.parse(folder).copy_to(self)


def _settle(file: Path, earlier: os.stat_result | None) -> None:
    """Flush `file` to the disk, and give it the owner and the permissions of the `earlier` one."""
    with file.open("ab") as written:  # Or a power cut could keep the new name and lose the content.
        os.fsync(written.fileno())
    if earlier:
        # Only root may give a file away, and Windows and some mounts have no such owners.
        for owner in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
            with suppress(OSError, AttributeError):
                os.chown(file, *owner)
        with suppress(OSError):
            file.chmod(stat.S_IMODE(earlier.st_mode))


def printable(path: object) -> str:
    """Return `path` with an escape for each byte that is not UTF-8, so that it can be printed."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:x}", str(path))


def _require_utf8(path: str) -> str:
    """Return `path`, or refuse one that pyarrow's file systems cannot take."""
    try:
        path.encode()
    except UnicodeEncodeError:
        raise _misnamed(path) from None
    return path


def _misnamed(path: str) -> InputError:
    shown = without_secrets(printable(path))
    return InputError(f"The name {shown} is not valid UTF-8. Rename that file or folder.")


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield a new folder in TMPDIR, and name that place if its disk fills up."""
    place = f"a temporary file in {tempfile.gettempdir()} (TMPDIR chooses that folder)"
    with needing_room(place), tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def needing_room(target: object) -> Iterator[None]:
    """Turn the error of a full disk into a message that names `target`."""
    try:
        yield
    except StarDistError:
        raise
    except Exception as error:
        if (number := _error_number(error)) not in NO_ROOM:
            raise
        raise StorageError(
            f"Cannot write {target}: {os.strerror(number)}. What was saved before is whole. "
            "Free some disk space, and repeat the command to go on from there."
        ) from None


def _error_number(error: BaseException) -> int:
    """Return the errno behind `error`, or 0. Libraries wrap it, and those in Rust only quote it."""
    if isinstance(error, OSError) and error.errno:
        return error.errno
    if quoted := re.search(r"\(os error (\d+)\)", str(error)):
        return int(quoted[1])
    return _error_number(error.__context__) if error.__context__ else 0


def without_secrets(text: str) -> str:
    """Return `text` without the key that a URI may carry, as in s3://key:secret@bucket."""
    return re.sub(r"(?<=://)[^/@:\s]*:[^@\s]*@", "", text)


def read_record(file: Location, kind: type[Record], newest: int) -> Record:
    """Read one of our JSON files, and refuse a `format_version` above `newest`."""
    try:
        content = json.loads(file.read_bytes())
        if content["format_version"] > newest:
            raise InputError(f"{file} comes from a newer star-dist. Upgrade to open it.")
        return kind.model_validate(content)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged, or was not written by star-dist.") from None
