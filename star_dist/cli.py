"""The star-dist command. Each command imports what it needs, so that --help is quick."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from importlib import metadata, resources
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from star_dist import flags
from star_dist.errors import StarDistError

if TYPE_CHECKING:
    from star_dist.progress import Progress

app = typer.Typer(
    help="Find the fine categories inside coarsely labelled texts, and label new texts with them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DEMO_SETTINGS = {"categories.count": 12, "training.batch_size": 32}


class Inference(StrEnum):
    centroid = "centroid"
    clustering = "clustering"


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


@app.command()
def demo(out: flags.RunOut, verbose: flags.Verbose = False) -> None:
    """Train on 480 built-in support messages, and show what was found."""
    from star_dist import api, display
    from star_dist.progress import Progress
    from star_dist.recipes import load_recipe

    settings = load_recipe("fast").updated(DEMO_SETTINGS)
    with resources.as_file(resources.files("star_dist") / "demo/messages.csv") as sample:
        with Progress() as progress:
            result = api.fit([str(sample)], out, settings, progress, verbose)
        print("\nThese model-written messages were labelled only by team. Inside the teams:\n")
        print(*display.tree_lines(result), *display.summary_lines(result, out), sep="\n")


@app.command()
def fit(
    data: flags.Data,
    out: flags.RunOut,
    categories: flags.Categories = None,
    recipe: flags.Recipe = "fast",
    workers: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Training processes. [default: one a GPU, or else 1]"),
    ] = None,
    seed: flags.Seed = None,
    assignments: flags.Assignments = None,
    text: flags.Text = None,
    embedding: flags.Embedding = None,
    coarse: flags.Coarse = None,
    no_coarse: flags.NoCoarse = False,
    id: flags.Id = None,
    track: flags.Track = None,
    verbose: flags.Verbose = False,
) -> None:
    """Find categories in DATA. Repeat the command to resume it."""
    from star_dist import api, display

    settings = flags.chosen_settings(
        recipe,
        categories,
        workers,
        seed,
        assignments,
        text,
        coarse,
        no_coarse,
        id,
        track,
        embedding,
    )
    with _resumable("finished epochs") as progress:
        result = api.fit(data, out, settings, progress, verbose)
    print(*display.summary_lines(result, out), sep="\n")


@app.command()
def tune(
    data: flags.Data,
    out: flags.RunOut,
    trials: Annotated[
        int, Option(metavar="N", min=1, help="How many trials in all. The first is the defaults.")
    ],
    categories: flags.Categories = None,
    space: Annotated[
        str | None,
        Option(metavar="FILE", help="A YAML file of settings to search. [default: B, γ, τ and k]"),
    ] = None,
    sample: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Search on N texts, then refit the winner on them all."),
    ] = None,
    labelled: Annotated[
        list[str] | None,
        Option(metavar="DATA", help="Rows with fine labels, to judge the trials by their ACC."),
    ] = None,
    fine: flags.Fine = "fine",
    time_budget: Annotated[
        str | None, Option(metavar="TIME", help="Stop the trials after 90s, 45m, 2.5h or the like.")
    ] = None,
    seeds: Annotated[
        int, Option(metavar="N", min=1, help="Seeds to train the winner with, to show the spread.")
    ] = 3,
    concurrency: Annotated[
        int | None,
        Option(metavar="N", min=1, help="The most trials at once. [default: all that fit]"),
    ] = None,
    no_prune: Annotated[bool, Option("--no-prune", help="Train every trial to its end.")] = False,
    recipe: flags.Recipe = "fast",
    workers: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Training processes for each trial. [default: 1]"),
    ] = None,
    seed: flags.Seed = None,
    assignments: flags.Assignments = None,
    text: flags.Text = None,
    embedding: flags.Embedding = None,
    coarse: flags.Coarse = None,
    no_coarse: flags.NoCoarse = False,
    id: flags.Id = None,
    track: flags.Track = None,
    verbose: flags.Verbose = False,
) -> None:
    """Search for the best settings, and leave their run. Repeat the command to continue it."""
    from star_dist import api, display
    from star_dist.tuning.options import SearchOptions, parse_duration

    settings = flags.chosen_settings(
        recipe,
        categories,
        workers,
        seed,
        assignments,
        text,
        coarse,
        no_coarse,
        id,
        track,
        embedding,
    )
    seconds = None if time_budget is None else parse_duration(time_budget)
    options = SearchOptions(
        trials, space, sample, labelled or (), fine, seconds, seeds, concurrency, not no_prune
    )
    with _resumable("finished trials and epochs") as progress:
        result, search = api.tune(data, out, settings, options, progress, verbose)
    print(*display.search_lines(search), sep="\n")
    print(*display.summary_lines(result, out, with_score=False), sep="\n")


@app.command()
def recut(
    run: flags.Run,
    out: Annotated[str, Option(metavar="RUN", help="The new run folder.")],
    categories: Annotated[str, Option(metavar="K|auto", help="How many categories it gets.")],
) -> None:
    """Cut a finished run into another number of categories, without training."""
    from star_dist import api, display
    from star_dist.progress import Progress

    with Progress() as progress:
        result = api.recut(run, out, flags.category_count(categories), progress)
    print(*display.summary_lines(result, out, with_score=False), sep="\n")


@app.command()
def predict(
    run: flags.Run,
    data: flags.Data,
    out: Annotated[
        str,
        Option(
            metavar="PATH",
            help="A .parquet, .csv, .tsv, .jsonl, .arrow or .feather file, or a --sharded folder.",
        ),
    ],
    text: flags.RunText = None,
    embedding: flags.RunEmbedding = None,
    id: flags.Id = None,
    sharded: Annotated[
        bool, Option("--sharded", help="Run on Ray, into Parquet files. Repeat it to resume.")
    ] = False,
    workers: Annotated[
        int | None,
        Option(
            metavar="N", min=1, help="With --sharded, the most processes. [default: all that fit]"
        ),
    ] = None,
    verbose: flags.Verbose = False,
) -> None:
    """Give each row of DATA one of the run's categories."""
    from star_dist import api
    from star_dist.progress import Progress
    from star_dist.storage import without_secrets

    if sharded:
        with _resumable("finished files") as progress:
            rows, skipped = api.predict_sharded(
                run, data, out, text or [], id, workers, progress, verbose, embedding
            )
    elif workers:
        raise typer.BadParameter("--workers needs --sharded.")
    else:
        with Progress() as progress:
            rows, skipped = api.predict(run, data, out, text or [], id, progress, embedding)
    print(f"Wrote {rows:,} rows to {without_secrets(out)}.")
    if skipped:
        print(f"Rows with no text or vector, kept with a null category: {skipped:,}.")


@app.command()
def groups(
    run: flags.Run,
    data: flags.Data,
    out: Annotated[str, Option(metavar="FILE", help="A file in any format that predict writes.")],
    ends: Annotated[
        int, Option(metavar="N", min=1, help="How many to mark as most and as least typical.")
    ] = 3,
    text: flags.RunText = None,
    embedding: flags.RunEmbedding = None,
    id: flags.Id = None,
) -> None:
    """List the texts of DATA by category, from the most typical to the least."""
    from star_dist import api
    from star_dist.progress import Progress
    from star_dist.storage import without_secrets

    with Progress() as progress:
        rows = api.groups(run, data, out, text or [], id, ends, progress, embedding)
    print(f"Wrote {rows:,} rows to {without_secrets(out)}.")


@app.command()
def evaluate(
    run: flags.Run,
    data: flags.Data,
    fine: flags.Fine = "fine",
    inference: Annotated[
        Inference, Option(help="Use the run's centroids, or cluster DATA anew with k-means.")
    ] = Inference.centroid,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    text: flags.RunText = None,
    embedding: flags.RunEmbedding = None,
) -> None:
    """Score the run's categories against true fine labels: ACC, ARI and NMI."""
    from star_dist import api, display
    from star_dist.progress import Progress

    with Progress() as progress:
        scores = api.evaluate(run, data, text or [], fine, inference.value, progress, embedding)
    print(json.dumps(scores) if as_json else display.score_line(scores))


@app.command()
def datasets(
    name: Annotated[
        str, Argument(metavar="NAME", help="hwu64, clinc, wos, agnews or stackoverflow.")
    ],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the Parquet files.")],
    copies: Annotated[
        str | None,
        Option("--from", metavar="DIR", help="Convert the published files in this folder."),
    ] = None,
) -> None:
    """Download a public benchmark, and write it as Parquet."""
    from star_dist.corpus.public import write_benchmark

    for line in write_benchmark(name.lower(), out, copies):
        print(line)


@contextmanager
def _resumable(kept: str) -> Iterator["Progress"]:
    from star_dist.progress import Progress

    try:
        with Progress() as progress:
            yield progress
    except KeyboardInterrupt:
        print(f"Interrupted. Repeat the command to go on: {kept} are kept.", file=sys.stderr)
        raise typer.Exit(130) from None


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="star-dist")
    except (StarDistError, OSError) as error:
        from star_dist.storage import without_secrets

        print(f"Error: {without_secrets(str(error))}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
