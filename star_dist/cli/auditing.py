"""The command that measures how right a run is."""

import json
from typing import Annotated

import typer
from typer import Argument, Option

from star_dist.cli import flags
from star_dist.corpus.source import Source
from star_dist.progress import Progress


def audit(
    run: flags.Run,
    files: Annotated[
        list[str] | None, Argument(metavar="[FILE]...", help="Files from --out, filled in.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Draw random rows into a .xlsx or .csv file.")
    ] = None,
    count: Annotated[
        int | None, Option(metavar="N", min=1, help="How many rows to draw. [default: 200]")
    ] = None,
    precision: Annotated[
        float | None,
        Option(metavar="P", help="Find the confidence from which this share of names is right."),
    ] = None,
    as_json: flags.Json = False,
    forget: Annotated[bool, Option("--forget", help="Take back the earlier audited rows.")] = False,
    encoding: flags.Encoding = "utf-8",
) -> None:
    """Measure how right the names are, on random rows that you name."""
    import shlex

    from star_dist import operations
    from star_dist.auditing import wording
    from star_dist.storage import without_secrets

    if out is not None and (files or precision is not None or as_json or forget):
        raise typer.BadParameter("--out draws new rows, and goes only with --count.")
    if count and out is None:
        raise typer.BadParameter("--count needs --out.")
    with Progress() as progress:
        if out is None:
            source = Source(files, encoding=encoding) if files else None
            figures = operations.audit(run, source, precision, progress, forget)
            lines = [json.dumps(figures)] if as_json else list(wording.all_lines(figures))
        else:
            drawn = operations.draw_audit(run, out, count, progress)
            lines = [
                f"Wrote {len(drawn):,} random rows to {without_secrets(out)}.",
                "Fill in the column answer with each text's true category, or (ignore). Go from "
                "the top, and skip none. Then run:",
                without_secrets(f"  star-dist audit {shlex.quote(run)} {shlex.quote(out)}"),
            ]
    print(*lines, sep="\n")
