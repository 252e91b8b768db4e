"""Changes to the calling process that Ray needs for a while. Each undoes only itself."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set some environment variables. What the program does to any variable meanwhile stays."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if os.environ.get(name) == values[name]:
                del os.environ[name]
                os.environ.update({} if value is None else {name: value})


@contextmanager
def restoring_signals(ignored: bool = False) -> Iterator[None]:
    """Put the signal handlers back afterwards. If `ignored`, no signal interrupts the block."""
    is_main = threading.current_thread() is threading.main_thread()  # Only it can set handlers.
    before = {number: signal.getsignal(number) for number in SIGNALS if is_main}
    for number in before if ignored else ():
        signal.signal(number, signal.SIG_IGN)
    try:
        yield
    finally:
        for number, handler in before.items():
            if handler is not None:
                signal.signal(number, handler)


@contextmanager
def muting(*packages: str) -> Iterator[None]:
    """Mute the logs and the warnings of some packages, and of nothing else."""
    loggers = [logging.getLogger(name) for name in packages]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)
    warnings.filterwarnings("ignore", module="|".join(rf"{name}\b" for name in packages))
    own = warnings.filters[0]
    try:
        yield
    finally:
        with suppress(ValueError):  # The program has reset its filters.
            warnings.filters.remove(own)  # type: ignore[attr-defined]
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def dropping_errors(containing: bytes) -> Iterator[None]:
    """Keep some lines off standard error, also those of native code, and pass on all others."""
    real, restored = os.dup(2), os.dup(2)
    reading, writing = os.pipe()

    def forward() -> None:
        """Go on until no process holds the pipe, since a child may have inherited it."""
        with os.fdopen(reading, "rb") as lines, os.fdopen(real, "wb", buffering=0) as output:
            for line in (line for line in lines if containing not in line):
                output.write(line)

    threading.Thread(target=forward, daemon=True).start()
    os.dup2(writing, 2)
    os.close(writing)
    try:
        yield
    finally:
        os.dup2(restored, 2)
        os.close(restored)
