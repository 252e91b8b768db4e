"""Whether there is a Ray cluster to join. This module does not import Ray, which takes seconds."""

import os
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

from star_dist.errors import InputError

SECONDS_TO_CONNECT = 5


def is_connected() -> bool:
    """Return whether the calling program has already started or joined Ray."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def cluster_address() -> str | None:
    """Return RAY_ADDRESS, or else that of a cluster which `ray start` left running here."""
    chosen = os.environ.get("RAY_ADDRESS")
    if chosen == "local":
        return None
    if chosen and "://" in chosen:
        raise InputError(
            f"RAY_ADDRESS is {chosen}, but training needs the cluster's own host:port. Run the "
            "command on one of its nodes, or unset RAY_ADDRESS to train on this machine."
        )
    address = chosen
    if chosen in (None, "", "auto"):
        address = address_file().read_text().strip() if address_file().is_file() else None
    if address and _answers(address):
        return address
    if chosen:
        raise InputError(
            f"No Ray cluster answers at RAY_ADDRESS={chosen}. Start it, or unset RAY_ADDRESS to "
            "train on this machine."
        )
    return None


def address_file() -> Path:
    """Return the file in which `ray start` leaves its address."""
    system = os.environ.get("TMPDIR", "/tmp") if sys.platform == "linux" else "/tmp"
    return Path(os.environ.get("RAY_TMPDIR", system), "ray", "ray_current_cluster")


def _answers(address: str) -> bool:
    """Try the address once, since Ray itself would retry a dead one for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 0), SECONDS_TO_CONNECT).close()
    except (OSError, ValueError):
        return False
    return True
