"""Whether the machine that a process runs on sees a run's files."""

import socket

from star_dist.errors import InputError
from star_dist.storage import Location


def require_visible(file: Location) -> None:
    """Refuse to work on a node that lacks `file`. A storage outage passes, to be retried."""
    if not file.is_file():
        raise InputError(
            f"The node {socket.gethostname()} does not see the files in {file.parent}, so that "
            "folder is not shared. On several nodes, DATA and --out must be URIs such as "
            "s3://bucket/run, or paths on a file system that every node mounts."
        )
