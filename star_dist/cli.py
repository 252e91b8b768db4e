"""The star-dist command. Each command imports what it needs, so that --help is quick."""

import json
import sys
from enum import StrEnum
from importlib import metadata, resources
from typing import Annotated, Any

import typer
from typer import Argument, Option

from star_dist.errors import StarDistError

app = typer.Typer(
    help="Find the fine categories inside coarsely labelled texts, and label new texts with them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[
    list[str],
    Argument(
        metavar="DATA...",
        help="Parquet, Arrow, CSV, TSV or JSON Lines: files, folders of them, or URIs.",
    ),
]
Run = Annotated[str, Argument(metavar="RUN", help="A run folder that fit wrote.")]
RunOut = Annotated[
    str, Option("--out", metavar="RUN", help="The run folder to write, or to resume.")
]
RunText = Annotated[
    list[str] | None,
    Option(
        "--text", metavar="COLUMN", help="The text column; repeat to join. [default: the run's]"
    ),
]
Id = Annotated[
    str | None, Option("--id", metavar="COLUMN", help="A column to carry into the outputs.")
]
Verbose = Annotated[bool, Option("--verbose", help="Show Ray's logs.")]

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
def demo(out: RunOut, verbose: Verbose = False) -> None:
    """Train on 480 built-in support messages, and show what was found."""
    from star_dist import api, display
    from star_dist.config import load_recipe
    from star_dist.progress import Progress

    settings = load_recipe("fast").updated(DEMO_SETTINGS)
    with resources.as_file(resources.files("star_dist") / "demo/messages.csv") as sample:
        with Progress() as progress:
            result = api.fit([str(sample)], out, settings, progress, verbose)
        print("\nThese model-written messages were labelled only by team. Inside the teams:\n")
        print(*display.tree_lines(result), *display.summary_lines(result, out), sep="\n")


@app.command()
def fit(
    data: Data,
    out: RunOut,
    categories: Annotated[
        int | None, Option(metavar="K", min=1, help="How many categories to find, in all.")
    ] = None,
    recipe: Annotated[
        str, Option(metavar="NAME|FILE", help="fast, finetune, or a YAML file of settings.")
    ] = "fast",
    workers: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Training processes. [default: one a GPU, or else 1]"),
    ] = None,
    seed: Annotated[int | None, Option(metavar="S", help="The random seed. [default: 0]")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a setting, as in training.epochs=5."),
    ] = None,
    text: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The text column; repeat to join. [default: text]"),
    ] = None,
    coarse: Annotated[
        str | None, Option(metavar="COLUMN", help="The coarse label's column. [default: coarse]")
    ] = None,
    no_coarse: Annotated[bool, Option("--no-coarse", help="Train without labels.")] = False,
    id: Id = None,
    verbose: Verbose = False,
) -> None:
    """Find categories in DATA. Repeat the command to resume it."""
    from star_dist import api, display
    from star_dist.config import load_recipe, parse_assignments
    from star_dist.progress import Progress

    if no_coarse and coarse is not None:
        raise typer.BadParameter("give either --coarse or --no-coarse.")
    flags = {
        "categories.count": categories,
        "runtime.workers": workers,
        "seed": seed,
        "columns.text": text,
        "columns.coarse": coarse,
        "columns.id": id,
    }
    changes: dict[str, Any] = {key: value for key, value in flags.items() if value is not None}
    if no_coarse:
        changes["columns.coarse"] = None
    changes.update(parse_assignments(assignments or []))
    base = load_recipe(recipe)
    settings = base.updated(changes)
    other_count = base.categories.count not in (None, settings.categories.count)
    if other_count and base.neighbors.k and "neighbors.k" not in changes:
        print(
            f"The recipe keeps neighbors.k at {base.neighbors.k}, which it chose for another K. "
            "--set neighbors.k=null would derive it anew.",
            file=sys.stderr,
        )
    try:
        with Progress() as progress:
            result = api.fit(data, out, settings, progress, verbose)
    except KeyboardInterrupt:
        print(
            "Interrupted. Repeat the command to go on: finished epochs are kept.", file=sys.stderr
        )
        raise typer.Exit(130) from None
    print(*display.summary_lines(result, out), sep="\n")


@app.command()
def predict(
    run: Run,
    data: Data,
    out: Annotated[
        str,
        Option(metavar="PATH", help="A .parquet, .csv, .tsv, .jsonl, .arrow or .feather file."),
    ],
    text: RunText = None,
    id: Id = None,
) -> None:
    """Give each row of DATA one of the run's categories."""
    from star_dist import api
    from star_dist.progress import Progress

    with Progress() as progress:
        rows, skipped = api.predict(run, data, out, text or [], id, progress)
    print(f"Wrote {rows:,} rows to {out}.")
    if skipped:
        print(f"Rows with no text, kept with a null category: {skipped:,}.")


@app.command()
def evaluate(
    run: Run,
    data: Data,
    fine: Annotated[str, Option(metavar="COLUMN", help="The true fine label's column.")] = "fine",
    inference: Annotated[
        Inference, Option(help="Use the run's centroids, or cluster DATA anew with k-means.")
    ] = Inference.centroid,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    text: RunText = None,
) -> None:
    """Score the run's categories against true fine labels: ACC, ARI and NMI."""
    from star_dist import api, display
    from star_dist.progress import Progress

    with Progress() as progress:
        scores = api.evaluate(run, data, text or [], fine, inference.value, progress)
    print(json.dumps(scores) if as_json else display.score_line(scores))


def main() -> None:
    try:
        app(prog_name="star-dist")
    except (StarDistError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
