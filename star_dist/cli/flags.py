"""The arguments that several commands share, and the settings that they make."""

import sys
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from star_dist.config import Settings
    from star_dist.sections import RuntimeSettings

Data = Annotated[
    list[str],
    Argument(
        metavar="DATA...",
        help="CSV, Excel, Parquet, Arrow, JSON Lines or text: files, folders of them, or URIs.",
    ),
]
Run = Annotated[str, Argument(metavar="RUN", help="A run folder that fit or tune wrote.")]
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
Encoding = Annotated[
    str, Option(metavar="NAME", help="Of the text files in DATA, such as cp1252 or utf-16.")
]
NoQuotes = Annotated[
    bool,
    Option("--no-quotes", help="Read quotation marks in CSV and TSV files as ordinary characters."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Precision = Annotated[
    float | None,
    Option(metavar="P", help="Add accepted: true where the audit vouches for this precision."),
]
Threshold = Annotated[
    float | None, Option(metavar="T", help="Add accepted: true from this confidence on.")
]
Verbose = Annotated[bool, Option("--verbose", help="Show Ray's logs.")]
Categories = Annotated[
    str | None,
    Option(metavar="K|auto", help="How many categories to find in all, or auto to estimate it."),
]
Themes = Annotated[
    int | None, Option(metavar="N", min=1, help="Group the categories into N themes.")
]
Several = Annotated[
    bool, Option("--several", help="Read each text whole, and find every category it mentions.")
]
Recipe = Annotated[
    str | None,
    Option(metavar="NAME|FILE", help="fast, finetune, paper, dec, or a YAML file. [default: fast]"),
]
Seed = Annotated[int | None, Option(metavar="S", help="The random seed. [default: 0]")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, as in training.epochs=5."),
]
Text = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="The text column; repeat to join. [default: text]"),
]
Embedding = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Train on your own vectors, in place of an encoder's."),
]
RunEmbedding = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="The vectors' column, for a run trained on vectors. [default: the run's]",
    ),
]
Coarse = Annotated[
    str | None, Option(metavar="COLUMN", help="The coarse label's column. [default: coarse]")
]
Answers = Annotated[
    str | None,
    Option(metavar="FILE", help="Texts with the names of their categories: text and answer."),
]
Known = Annotated[
    str | None, Option(metavar="COLUMN", help="The category's name, for the rows that have one.")
]
Date = Annotated[str | None, Option(metavar="COLUMN", help="Show the categories over time.")]
By = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Show the categories by this column; repeat for more."),
]
NoCoarse = Annotated[bool, Option("--no-coarse", help="Train without labels.")]
Fine = Annotated[str, Option(metavar="COLUMN", help="The true fine label's column.")]
Track = Annotated[
    Literal["mlflow", "wandb", "tensorboard"] | None,
    Option(help="Also log the settings and each epoch's metrics there."),
]


def category_count(given: str) -> int | str:
    if given == "auto":
        return given
    if not given.strip().isdecimal() or not int(given):
        raise typer.BadParameter(f"--categories takes a number from 1, or auto, not {given!r}.")
    return int(given)


def runtime_settings(workers: int | None, assignments: list[str] | None) -> "RuntimeSettings":
    """Return the settings of a command that runs a model and trains nothing."""
    from star_dist.config import Settings
    from star_dist.recipes import parse_assignments

    changes = {"runtime.workers": workers, **parse_assignments(assignments or [])}
    for key in (key for key in changes if not key.startswith("runtime.")):
        raise typer.BadParameter(f"--set takes only runtime settings here, not {key}.")
    return Settings().updated(changes).runtime


def column_changes(
    text: list[str] | None,
    embedding: str | None,
    coarse: str | None,
    no_coarse: bool,
    id: str | None,
    **others: str | list[str] | None,
) -> dict[str, Any]:
    """Return the settings that the column flags change, by dotted name."""
    if no_coarse and coarse is not None:
        raise typer.BadParameter("give either --coarse or --no-coarse.")
    given = {"text": text, "coarse": coarse, "id": id, "embedding": embedding, **others}
    changes = {f"columns.{key}": value for key, value in given.items() if value is not None}
    return {**changes, "columns.coarse": None} if no_coarse else changes


def chosen_settings(
    recipe: str | None,
    categories: str | None,
    workers: int | None,
    seed: int | None,
    assignments: list[str] | None,
    track: str | None,
    columns: dict[str, Any],
    old: str | None = None,
    answers: str | None = None,
    themes: int | None = None,
    several: bool = False,
) -> "Settings":
    """Return the recipe, with the flags laid over it and --set over those."""
    from star_dist.operations.previous import base_settings
    from star_dist.recipes import parse_assignments

    flags = {
        "categories.count": None if categories is None else category_count(categories),
        "categories.themes": themes,
        "texts.several": several or None,
        "runtime.workers": workers,
        "seed": seed,
        "runtime.tracker": track,
        "answers": answers,
    }
    changes: dict[str, Any] = {key: value for key, value in flags.items() if value is not None}
    changes.update(columns)
    changes.update(parse_assignments(assignments or []))
    base = base_settings(recipe, old)
    settings = base.updated(changes)
    other_count = base.categories.count not in (None, settings.categories.count)
    if other_count and base.neighbors.k and "neighbors.k" not in changes:
        print(
            f"The recipe keeps neighbors.k at {base.neighbors.k}, which it chose for another K. "
            "--set neighbors.k=null would derive it anew.",
            file=sys.stderr,
        )
    return settings
