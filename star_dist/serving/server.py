"""Running an application in this process, under uvicorn."""

import errno
import logging
import os
import socket
import sys

import uvicorn
from starlette.types import ASGIApp

from star_dist.errors import InputError
from star_dist.serving.batching import MAX_WAITING_REQUESTS

SECONDS_TO_FINISH = 5  # Requests that are under way get this long after Ctrl-C or SIGTERM.
OPEN_FILES = 8 * MAX_WAITING_REQUESTS


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket, or raise an InputError that says why there is none."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        flag = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise InputError(f"Cannot listen on {host}:{port}: {cause}. Try {flag}.") from None
    # Connections inherit this. Without it, a reply's body waits for its headers' acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    """Stops on Ctrl-C or SIGTERM, and then passes the signal to the handler that it replaced."""

    def __init__(self, app: ASGIApp, verbose: bool) -> None:
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_config=uvicorn.config.LOGGING_CONFIG if verbose else None,
            log_level="info" if verbose else "error",
            access_log=verbose,
            timeout_graceful_shutdown=SECONDS_TO_FINISH,
        )
        config.load()
        super().__init__(config)
        self._verbose = verbose
        _allow_open_files()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if not self._verbose:  # Each request that is cut off would print a traceback.
            logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
        await super().shutdown(sockets)


def _allow_open_files() -> None:
    """Raise the usual limit of 256 or 1,024 files, which the waiting requests alone would reach."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
