"""How a command ends after Ctrl-C or SIGTERM. Python callers keep their own signal handlers."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import typer

from star_dist.progress import Progress

SIGNAL_STATUS = 128  # A shell adds the signal's number to this.


@contextmanager
def interruptible() -> Iterator[None]:
    """Make SIGTERM act as Ctrl-C does, and end with a message and the signal's exit status.

    Either signal unwinds the command, which removes its partial files and its lock. `ray.init`
    installs a SIGTERM handler of its own, so whatever calls it must put this one back.
    """
    received: int | None = None

    def interrupt(number: int, _: object) -> None:
        nonlocal received
        received = number
        raise KeyboardInterrupt

    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():  # Only it gets signals.
                earlier = signal.signal(signal.SIGTERM, interrupt) or signal.SIG_DFL
                stack.callback(signal.signal, signal.SIGTERM, earlier)
                if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                    signal.signal(signal.SIGINT, interrupt)
                    stack.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
            yield
    except (KeyboardInterrupt, Exception) as interruption:
        # An extension that is being imported may turn the interruption into another error.
        if not (received or isinstance(interruption, KeyboardInterrupt)):
            raise
        print("Interrupted.", *getattr(interruption, "__notes__", []), file=sys.stderr)
        raise typer.Exit(SIGNAL_STATUS + (received or signal.SIGINT)) from None


@contextmanager
def resumable(kept: str) -> Iterator[Progress]:
    """Show the progress of a command, and say what is `kept` if it is interrupted."""
    try:
        with Progress() as progress:
            yield progress
    except KeyboardInterrupt as interruption:
        interruption.add_note(f"Repeat the command to go on: {kept} are kept.")
        raise
