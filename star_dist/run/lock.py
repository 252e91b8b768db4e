"""One command at a time in an output folder, on any file system.

Object stores have no locks. So each command leaves a claim file that it keeps rewriting, and then
looks at the others' claims. Of two that start together, at least one sees the other.
"""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from pydantic import BaseModel, ValidationError

from star_dist.errors import InputError, StarDistError, StorageError
from star_dist.progress import Progress
from star_dist.storage import Location

PREFIX = ".lock-"
SECONDS_BETWEEN_BEATS = 4.0
SECONDS_UNTIL_STALE = 30.0  # By this machine's clock alone: another's may be wrong.
SECONDS_BETWEEN_LOOKS = 0.25


class Claim(BaseModel):
    host: str
    process_space: str  # Containers that share a host name still number their processes apart.
    pid: int
    started: float
    held: bool = False
    beat: int = 0

    @classmethod
    def of_this_process(cls) -> "Claim":
        space = Path("/proc/self/ns/pid")
        return cls(
            host=socket.gethostname(),
            process_space=str(space.readlink()) if space.exists() else "",
            pid=os.getpid(),
            started=psutil.Process().create_time(),
        )

    def is_alive(self, seen_from: "Claim") -> bool | None:
        """Return whether its process still runs, or None if only its heartbeat can tell."""
        if (self.host, self.process_space) != (seen_from.host, seen_from.process_space):
            return None
        try:
            process = psutil.Process(self.pid)
            if process.status() == psutil.STATUS_ZOMBIE:
                return False
            return process.create_time() == self.started or None
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:
            return None


UNREADABLE = Claim(host="an unknown host", process_space="", pid=0, started=0, held=True)


@contextmanager
def locked(folder: Location, progress: Progress) -> Iterator[Location]:
    """Hold `folder`, or refuse. Yield the claim's file, which exists for as long as it is held.

    Once the lock is lost, every report to `progress` raises, and so does leaving the block.
    """
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder as --out.")
    is_new = not folder.is_dir()
    heartbeat = _Heartbeat(folder / f"{PREFIX}{uuid.uuid4().hex}")
    try:
        heartbeat.start()
        _outlast_rivals(heartbeat, progress)
        heartbeat.hold()
        with progress.checking(heartbeat.require_held):
            yield heartbeat.file
        heartbeat.require_held()
    finally:
        heartbeat.stop()
        with suppress(OSError):
            heartbeat.file.delete()
            if is_new and folder.is_local:
                Path(folder.path).rmdir()  # Only if it is empty, as after a refusal.


class _Heartbeat:
    def __init__(self, file: Location) -> None:
        self.file = file
        self.claim = Claim.of_this_process()
        self.is_lost = False
        self._writing = threading.Lock()
        self._stopped = threading.Event()

    def start(self) -> None:
        self._write()
        threading.Thread(target=self._beat, daemon=True).start()

    def hold(self) -> None:
        with self._writing:
            self.claim.held = True
            self._write()

    def require_held(self) -> None:
        if self.is_lost:
            raise StarDistError(
                f"Stopped, because the lock on {self.file.parent} is gone. The folder was deleted "
                "or moved, or another command took it over while this one could not reach it."
            )

    def stop(self) -> None:
        with self._writing:
            self._stopped.set()

    def _write(self) -> None:
        self.claim.beat += 1
        self.file.write_json(self.claim.model_dump())

    def _beat(self) -> None:
        while not self._stopped.wait(SECONDS_BETWEEN_BEATS):
            # A write that matters reports a full disk or an outage. This one tries again.
            with self._writing, suppress(OSError, StorageError):
                if self._stopped.is_set():
                    return
                if not self.file.is_file():
                    self.is_lost = True
                    return
                self._write()


def _outlast_rivals(own: _Heartbeat, progress: Progress) -> None:
    """Return once no other claim is left. Between two new ones, the lower name goes first."""
    folder, first_seen = own.file.parent, {}
    while rivals := [
        file
        for file in folder.children()
        if file.name.startswith(PREFIX) and file.name != own.file.name
    ]:
        for file in rivals:
            try:
                content = file.read_bytes()
            except FileNotFoundError:
                continue
            try:
                rival = Claim.model_validate_json(content)
            except ValidationError:  # An object store may give a part of one that is rewritten.
                rival = UNREADABLE
            is_alive = rival.is_alive(own.claim)
            if is_alive is None:
                if file.name not in first_seen:
                    first_seen[file.name] = (content, time.monotonic())
                    progress.notice(
                        f"Waiting up to {SECONDS_UNTIL_STALE:.0f} s to see whether the command on "
                        f"{rival.host} still uses {folder}."
                    )
                first, since = first_seen[file.name]
                if content != first:
                    is_alive = True
                elif time.monotonic() - since > SECONDS_UNTIL_STALE:
                    is_alive = False
            if is_alive is False:
                with suppress(FileNotFoundError):
                    file.delete()
            elif is_alive and (rival.held or file.name < own.file.name):
                raise InputError(
                    f"{folder} is in use by another command: process {rival.pid} on {rival.host}. "
                    "Wait for it to end, or give another --out."
                )
        time.sleep(SECONDS_BETWEEN_LOOKS)
