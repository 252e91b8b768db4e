"""The star-dist command."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated

import typer
from typer import Option

from star_dist.allocator import tune_memory_management
from star_dist.cli.auditing import audit
from star_dist.cli.data import datasets, inspect
from star_dist.cli.interrupts import interruptible
from star_dist.cli.labelling import evaluate, groups, predict
from star_dist.cli.presenting import export, name, report, serve
from star_dist.cli.teaching import ask, review, split, teach
from star_dist.cli.training import demo, fit, recut, tune
from star_dist.errors import StarDistError

app = typer.Typer(
    help="Find the fine categories inside coarsely labelled texts, and label new texts with them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
FINDING = (demo, inspect, fit, tune, recut)
CORRECTING = (review, ask, teach, split, audit, name, report)
APPLYING = (predict, groups, evaluate, serve, export)
for command in (*FINDING, *CORRECTING, *APPLYING, datasets):
    app.command()(interruptible()(command))


def _print_version(asked: bool) -> None:
    if asked:
        print(metadata.version("star-dist"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that cannot be printed is no failure.
        sys.stdout.reconfigure(errors="backslashreplace")
    tune_memory_management()
    atexit.register(gc.freeze)  # Or Python would spend a second on a last search for cycles.
    try:
        app(arguments, prog_name="star-dist")
    except (StarDistError, OSError) as error:
        from star_dist.storage import without_secrets

        print(f"Error: {without_secrets(str(error))}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
