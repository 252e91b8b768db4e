"""The commands that make a run."""

from importlib import resources
from typing import Annotated

from typer import Option

from star_dist.cli import flags
from star_dist.cli.interrupts import resumable
from star_dist.corpus.source import Source
from star_dist.progress import Progress

DEMO_SETTINGS = {"categories.count": 12}


def demo(out: flags.RunOut, verbose: flags.Verbose = False) -> None:
    """Train on 480 built-in support messages, and show what was found."""
    from star_dist import operations
    from star_dist.operations import summaries
    from star_dist.recipes import load_recipe

    settings = load_recipe("fast").updated(DEMO_SETTINGS)
    with resources.as_file(resources.files("star_dist") / "demo/messages.csv") as sample:
        with Progress() as progress:
            result = operations.fit(Source([str(sample)]), out, settings, progress, verbose)
        print("\nThese model-written messages were labelled only by team. Inside the teams:\n")
        print(*summaries.tree_lines(result), *summaries.summary_lines(result, out), sep="\n")


def fit(
    data: flags.Data,
    out: flags.RunOut,
    categories: flags.Categories = None,
    themes: flags.Themes = None,
    recipe: flags.Recipe = None,
    old: Annotated[
        str | None,
        Option(
            "--from",
            metavar="OLD_RUN",
            help="Start from its model and settings, and keep its categories' ids and names.",
        ),
    ] = None,
    workers: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Training processes. [default: one a GPU, or else 1]"),
    ] = None,
    seed: flags.Seed = None,
    assignments: flags.Assignments = None,
    several: flags.Several = False,
    text: flags.Text = None,
    embedding: flags.Embedding = None,
    encoding: flags.Encoding = "utf-8",
    no_quotes: flags.NoQuotes = False,
    coarse: flags.Coarse = None,
    no_coarse: flags.NoCoarse = False,
    id: flags.Id = None,
    answers: flags.Answers = None,
    known: flags.Known = None,
    date: flags.Date = None,
    by: flags.By = None,
    track: flags.Track = None,
    verbose: flags.Verbose = False,
) -> None:
    """Find categories in DATA. Repeat the command to resume it."""
    from star_dist import operations
    from star_dist.operations import summaries

    columns = flags.column_changes(
        text, embedding, coarse, no_coarse, id, known=known, date=date, by=by
    )
    settings = flags.chosen_settings(
        recipe,
        categories,
        workers,
        seed,
        assignments,
        track,
        columns,
        old,
        answers,
        themes,
        several,
    )
    source = Source(data, encoding=encoding, quotes=not no_quotes)
    with resumable("finished epochs") as progress:
        result = operations.fit(source, out, settings, progress, verbose)
    print(*summaries.summary_lines(result, out), sep="\n")


def tune(
    data: flags.Data,
    out: flags.RunOut,
    trials: Annotated[
        int, Option(metavar="N", min=1, help="How many trials in all. The first is the defaults.")
    ],
    categories: flags.Categories = None,
    themes: flags.Themes = None,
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
    recipe: flags.Recipe = None,
    workers: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Training processes for each trial. [default: 1]"),
    ] = None,
    seed: flags.Seed = None,
    assignments: flags.Assignments = None,
    several: flags.Several = False,
    text: flags.Text = None,
    embedding: flags.Embedding = None,
    encoding: flags.Encoding = "utf-8",
    no_quotes: flags.NoQuotes = False,
    coarse: flags.Coarse = None,
    no_coarse: flags.NoCoarse = False,
    id: flags.Id = None,
    answers: flags.Answers = None,
    known: flags.Known = None,
    date: flags.Date = None,
    by: flags.By = None,
    track: flags.Track = None,
    verbose: flags.Verbose = False,
) -> None:
    """Search for the best settings, and leave their run. Repeat the command to continue it."""
    from star_dist import operations
    from star_dist.operations import summaries
    from star_dist.tuning.options import SearchOptions, parse_duration

    columns = flags.column_changes(
        text, embedding, coarse, no_coarse, id, known=known, date=date, by=by
    )
    settings = flags.chosen_settings(
        recipe,
        categories,
        workers,
        seed,
        assignments,
        track,
        columns,
        None,
        answers,
        themes,
        several,
    )
    seconds = None if time_budget is None else parse_duration(time_budget)
    options = SearchOptions(
        trials, space, sample, labelled or (), fine, seconds, seeds, concurrency, not no_prune
    )
    source = Source(data, encoding=encoding, quotes=not no_quotes)
    with resumable("finished trials and epochs") as progress:
        result, search = operations.tune(source, out, settings, options, progress, verbose)
    print(*summaries.search_lines(search), sep="\n")
    print(*summaries.summary_lines(result, out, with_score=False), sep="\n")


def recut(
    run: flags.Run,
    out: Annotated[str, Option(metavar="RUN", help="The new run folder.")],
    categories: Annotated[
        str | None,
        Option(metavar="K|auto", help="How many categories it gets. [default: the same]"),
    ] = None,
    themes: flags.Themes = None,
) -> None:
    """Cut a finished run into another number of categories or themes, without training."""
    from star_dist import operations
    from star_dist.operations import summaries

    count = None if categories is None else flags.category_count(categories)
    with Progress() as progress:
        result = operations.recut(run, out, count, progress, themes)
    print(*summaries.summary_lines(result, out, with_score=False), sep="\n")
