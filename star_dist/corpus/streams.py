"""A file of rows: its bytes and lines, wherever it lies, and why reading them can fail."""

import errno
import io
import itertools
import lzma
import os
import posixpath
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, Literal, TextIO

import pyarrow as pa

from star_dist.corpus import limits
from star_dist.corpus.source import DEFAULT_ENCODING
from star_dist.errors import InputError
from star_dist.storage import Location, needing_room, printable

Format = Literal["parquet", "arrow", "csv", "tsv", "jsonl", "xlsx", "txt"]

BLOCK_CHARACTERS = 2**17
SHOWN_CAUSE = 300
# An OSError with no number is Arrow's word for damaged content. A seek to a damaged offset gives
# EINVAL. Any other number is a failure of the machine.
USERS_ERRORS = (None, errno.EINVAL, errno.ENOENT, errno.EACCES, errno.EISDIR)
DAMAGE = (
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,  # A zip's method of compression is unknown.
    OverflowError,
    UnicodeError,
    OSError,
)


class UnreachableError(OSError):
    """A remote store failed to deliver a file, so a later attempt may succeed."""


@dataclass(frozen=True)
class DataFile:
    """One file of rows, and how to read it."""

    location: Location
    format: Format
    partitions: dict[str, str | None] = field(default_factory=dict)
    """Hive folder names, such as ``team=billing``, give these columns."""
    encoding: str = DEFAULT_ENCODING
    quotes: bool = True
    member: str | None = None
    """If `location` is a zip archive, this is the file's path inside it."""
    member_bytes: int = 0
    deleted: Sequence[int] = ()
    """These are the places of the rows that a Delta table has since deleted."""

    def __str__(self) -> str:
        return printable(self.location if self.member is None else f"{self.location}/{self.member}")

    @property
    def suffix(self) -> str:
        return suffix_of(self.member or self.location.name) or f".{self.format}"

    def size(self) -> int:
        """Return the file's length in bytes. That of a zip's member is its own, unpacked."""
        if self.member is not None:
            return self.member_bytes
        with open_location(self.location) as stream:
            return stream.size()


def suffix_of(name: str) -> str:
    """Return the extension that tells a file's format, in lower case and without .gz."""
    return posixpath.splitext(name.lower().removesuffix(".gz"))[1]


@contextmanager
def explaining_damage(file: object, kind: str) -> Iterator[None]:
    """Blame the input for damaged content, but not for a lack of memory or a failing store."""
    try:
        yield
    except (MemoryError, UnreachableError):
        raise
    except DAMAGE as error:
        if isinstance(error, OSError) and error.errno not in USERS_ERRORS:
            raise
        raise InputError(f"Cannot read {file} as {kind}: {str(error)[:SHOWN_CAUSE]}") from None


class _RemoteFile(io.RawIOBase):
    """Remembers a failed read, since Arrow reports that and damaged content in the same way."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        try:
            return self._stream.read(None if size == -1 else size)
        except OSError as error:
            self.failure = error
            raise

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)


@contextmanager
def open_location(location: Location) -> Iterator[pa.NativeFile]:
    if location.is_local:
        with pa.OSFile(os.fsencode(location.path)) as stream:
            yield stream
        return
    try:
        stream = location.filesystem.open_input_file(location.path)
    except FileNotFoundError:
        raise
    except OSError as error:
        raise UnreachableError(f"Cannot reach {location}: {error}") from error
    with stream:
        remote = _RemoteFile(stream)
        try:
            yield pa.PythonFile(remote, mode="r")
        except Exception:
            if remote.failure:
                raise UnreachableError(f"Cannot reach {location}: {remote.failure}") from None
            raise


@contextmanager
def _open_member(file: DataFile, stream: pa.NativeFile) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(stream) as archive:
        entry = archive.getinfo(file.member or "")
        if entry.flag_bits & 1:
            raise InputError(f"{file} is protected by a password. Unpack it first.")
        with archive.open(entry) as member:
            yield member


@contextmanager
def open_binary(file: DataFile) -> Iterator[pa.NativeFile]:
    """Open a file for reads at any position. A zip's member is first unpacked to the disk."""
    with open_location(file.location) as stream:
        if file.member is None:
            yield stream
            return
        with tempfile.NamedTemporaryFile() as copy:
            with needing_room(copy.name), _open_member(file, stream) as member:
                shutil.copyfileobj(member, copy)
                copy.flush()
            with pa.OSFile(copy.name) as unpacked:
                yield unpacked


@contextmanager
def open_text(file: DataFile, newline: str | None = None) -> Iterator["Text"]:
    with ExitStack() as stack:
        stream: Any = stack.enter_context(open_location(file.location))
        packed = None
        if file.member is not None:
            stream = stack.enter_context(_open_member(file, stream))
        elif file.location.name.lower().endswith(".gz"):
            packed = stream.size()
            if packed and packed > 6 and stream.read_at(2, 0) == b"\x1f\x8b":
                # Gzip ends with its size modulo 4 GiB. That of a file cut short is noise, and
                # deflate cannot expand by more than 1,032 times.
                stated = int.from_bytes(stream.read_at(4, packed - 4), "little")
                limits.check_expansion(file, packed, stated if stated < 1032 * packed else 0)
            stream.seek(0)
            stream = pa.CompressedInputStream(stream, "gzip")
        encoding = "utf-8-sig" if file.encoding == "utf-8" else file.encoding
        yield Text(
            file, stack.enter_context(io.TextIOWrapper(stream, encoding, newline=newline)), packed
        )


class Text:
    """A text file that is read in blocks, so that checking the limits costs nothing per line."""

    def __init__(self, file: DataFile, stream: TextIO, packed: int | None) -> None:
        self._file, self._stream, self._packed = file, stream, packed
        self._unpacked = 0
        self.row_line: int | None = None
        """A reader of rows that span lines keeps the first line of the current row here."""

    def read(self, at_least: int = 0) -> str:
        """Return the next block, which is longer if `at_least` asks for that."""
        return self._counted(self._stream.read(max(at_least, BLOCK_CHARACTERS)))

    def lines(self, start: str = "") -> Iterator[str]:
        """Iterate over the lines. `start` is what the caller has already read."""
        return itertools.chain.from_iterable(self._blocks(start))

    def _blocks(self, start: str) -> Iterator[io.StringIO]:
        line, row_line, row_size = 1, None, 0
        while block := start or self.read():
            start, line = "", line + block.count("\n")
            end = self._counted(self._stream.readline(limits.ROW_BYTES + 1))
            last = len(block.rpartition("\n")[2].encode(errors="replace"))
            if last + len(end.encode(errors="replace")) > limits.ROW_BYTES:
                raise limits.row_too_long(self._file, line)
            yield io.StringIO(block + end, newline="")
            line += end.endswith("\n")
            row_size = row_size + len(block) + len(end) if row_line == self.row_line else 0
            row_line = self.row_line
            if row_line and row_size > limits.ROW_BYTES:
                raise limits.row_too_long(self._file, row_line)

    def _counted(self, text: str) -> str:
        self._unpacked += len(text)
        if self._packed is not None:
            limits.check_expansion(self._file, self._packed, self._unpacked)
        return text
