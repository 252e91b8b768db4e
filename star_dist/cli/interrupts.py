"""What a command that can be resumed says after Ctrl-C."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from star_dist.progress import Progress


@contextmanager
def resumable(kept: str) -> Iterator["Progress"]:
    from star_dist.progress import Progress

    try:
        with Progress() as progress:
            yield progress
    except KeyboardInterrupt:
        print(f"Interrupted. Repeat the command to go on: {kept} are kept.", file=sys.stderr)
        raise typer.Exit(130) from None
