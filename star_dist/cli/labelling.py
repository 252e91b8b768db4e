"""The commands that put a run's categories on rows."""

import json
from typing import Annotated, Literal

import typer
from typer import Option

from star_dist.cli import flags
from star_dist.cli.interrupts import resumable
from star_dist.corpus.source import Source
from star_dist.progress import Progress


def predict(
    run: flags.Run,
    data: flags.Data,
    out: Annotated[
        str,
        Option(
            metavar="PATH",
            help="A .csv, .tsv, .xlsx, .parquet, .jsonl or .arrow file, or a --sharded folder.",
        ),
    ],
    text: flags.RunText = None,
    embedding: flags.RunEmbedding = None,
    encoding: flags.Encoding = "utf-8",
    no_quotes: flags.NoQuotes = False,
    id: flags.Id = None,
    coarse: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Give each row a category of its coarse label there. [default: the run's column]",
        ),
    ] = None,
    no_coarse: Annotated[
        bool, Option("--no-coarse", help="Let a row take a category of any coarse label.")
    ] = False,
    sharded: Annotated[
        bool, Option("--sharded", help="Run on Ray, into Parquet files. Repeat it to resume.")
    ] = False,
    workers: Annotated[
        int | None,
        Option(
            metavar="N", min=1, help="With --sharded, the most processes. [default: all that fit]"
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="With --sharded, change a runtime setting, as in runtime.wait_minutes=5.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Write this column of DATA too; repeat for more."),
    ] = None,
    keep_all: Annotated[bool, Option("--keep-all", help="Write all the columns of DATA.")] = False,
    top: Annotated[
        int, Option(metavar="N", min=1, help="Give each row its N likeliest categories.")
    ] = 1,
    verbose: flags.Verbose = False,
    precision: flags.Precision = None,
    threshold: flags.Threshold = None,
) -> None:
    """Give each row of DATA one of the run's categories."""
    from star_dist import operations
    from star_dist.auditing.accepting import chosen_threshold
    from star_dist.storage import without_secrets

    if no_coarse and coarse is not None:
        raise typer.BadParameter("give either --coarse or --no-coarse.")
    coarse = "" if no_coarse else coarse
    kept = None if keep_all else keep or ()
    source = Source(data, text or (), coarse, id, embedding, encoding, not no_quotes, keep=kept)
    least = chosen_threshold(run, precision, threshold, Progress())
    if sharded:
        runtime = flags.runtime_settings(workers, assignments)
        with resumable("finished files") as progress:
            rows, skipped = operations.predict_sharded(
                run, source, out, runtime, progress, verbose, top, least
            )
    elif workers or assignments:
        raise typer.BadParameter(f"--{'workers' if workers else 'set'} needs --sharded.")
    else:
        with Progress() as progress:
            rows, skipped = operations.predict(run, source, out, progress, top, least)
    print(f"Wrote {rows:,} rows to {without_secrets(out)}.")
    if skipped:
        print(f"Rows with no text, vector or answer, kept with a null category: {skipped:,}.")


def groups(
    run: flags.Run,
    data: flags.Data,
    out: Annotated[str, Option(metavar="FILE", help="A file in any format that predict writes.")],
    ends: Annotated[
        int, Option(metavar="N", min=1, help="How many to mark as most and as least typical.")
    ] = 3,
    text: flags.RunText = None,
    embedding: flags.RunEmbedding = None,
    encoding: flags.Encoding = "utf-8",
    no_quotes: flags.NoQuotes = False,
    id: flags.Id = None,
) -> None:
    """List the texts of DATA by category, from the most typical to the least."""
    from star_dist import operations
    from star_dist.storage import without_secrets

    source = Source(data, text or (), None, id, embedding, encoding, not no_quotes)
    with Progress() as progress:
        rows = operations.groups(run, source, out, ends, progress)
    print(f"Wrote {rows:,} rows to {without_secrets(out)}.")


def evaluate(
    run: flags.Run,
    data: flags.Data,
    fine: flags.Fine = "fine",
    coarse: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Give each row a category of its coarse label there. [default: none is read]",
        ),
    ] = None,
    inference: Annotated[
        Literal["centroid", "clustering"],
        Option(help="Use the run's centroids, or cluster DATA anew with k-means."),
    ] = "centroid",
    as_json: flags.Json = False,
    text: flags.RunText = None,
    embedding: flags.RunEmbedding = None,
    encoding: flags.Encoding = "utf-8",
    no_quotes: flags.NoQuotes = False,
) -> None:
    """Score the run's categories against true fine labels: ACC, ARI, NMI and found."""
    from star_dist import operations
    from star_dist.operations import summaries

    source = Source(data, text or (), coarse, None, embedding, encoding, not no_quotes)
    with Progress() as progress:
        scores = operations.evaluate(run, source, fine, inference, progress)
    print(json.dumps(scores) if as_json else summaries.score_line(scores))
