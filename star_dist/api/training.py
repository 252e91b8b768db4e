"""`fit`, `tune` and `recut` for Python programs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

from star_dist import operations
from star_dist.api.data import PREFIX, Data, PathLike, as_files, converted, is_column, is_vectors
from star_dist.api.messages import PythonProgress, rewording_errors
from star_dist.api.model import Model
from star_dist.config import Settings, flatten
from star_dist.corpus.source import DEFAULT_ENCODING, Source
from star_dist.errors import InputError
from star_dist.operations import summaries
from star_dist.operations.outputs import output_folder
from star_dist.operations.previous import base_settings
from star_dist.storage import Location
from star_dist.tuning.options import SearchOptions

RECIPES: Any = "the recipe's"


@rewording_errors()
def fit(
    data: Data,
    out: PathLike,
    categories: int | Literal["auto"] | None = None,
    *,
    themes: int | None = None,
    several: bool | None = None,
    text: str | Sequence[str] | None = None,
    coarse: str | Sequence[Any] | None = RECIPES,
    id: str | None = None,
    embedding: str | None = None,
    answers: Data = None,
    known: str | Sequence[Any] | None = None,
    date: str | None = None,
    by: str | Sequence[str] | None = None,
    recipe: PathLike | None = None,
    start_from: PathLike | None = None,
    workers: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    encoding: str = DEFAULT_ENCODING,
    quotes: bool = True,
    quiet: bool = False,
    verbose: bool = False,
) -> Model:
    """Find categories in `data`, and write the run folder `out`. Calling it again resumes.

    Args:
        data: A path or URI, a list of `Path` objects, a table, or a column of texts or vectors.
        out: The path or URI of the run folder.
        categories: How many to find over all coarse labels, or "auto" to estimate that.
        themes: How many themes to group them into.
        several: Whether to read each text whole, and find every category that it mentions.
        text: The text column, or several to join.
        coarse: The coarse label's column, or beside a single column a label for each row.
            None trains without labels.
        id: A column to carry into the assignments.
        embedding: A column of vectors to train on, in place of an encoder's.
        answers: A table or a file with the columns text and answer, or name and description, for
            categories known already.
        known: A column with the category's name for some rows, or beside a single column a name
            or None for each row.
        date: A column of dates, to show the categories over time.
        by: A column to show the categories by, or several.
        recipe: The name of a shipped recipe, or a YAML file.
        start_from: A run whose model and settings to start from. Its categories keep their ids.
        workers: The number of training processes.
        seed: The random seed.
        settings: Changes to the recipe, such as {"training.epochs": 5}.
        encoding: The encoding of text files.
        quotes: Whether a quotation mark in a CSV or TSV file opens a quoted cell.
        quiet: Whether to hide the progress and the summary.
        verbose: Whether to show Ray's logs.

    Raises:
        InputError: The data or the settings cannot be used, or `out` holds something else.
        StarDistError: Training diverged or kept failing, the disk is full, or the lock was lost.

    Example:
        >>> model = star_dist.fit(tickets, "run", categories=40, text="body", coarse="team")
    """
    progress = PythonProgress(quiet)
    base = base_settings(_path(recipe), _path(start_from))
    given = _given(categories, themes, several, text, id, embedding, date, by, workers, seed)
    with _opened(data, out, base, given, coarse, known, answers, settings) as (paths, chosen):
        source = Source(paths, encoding=encoding, quotes=quotes)
        with progress:
            result = operations.fit(source, os.fspath(out), chosen, progress, verbose)
        progress.notice("\n".join(summaries.summary_lines(result, os.fspath(out))))
    return Model(out)


@rewording_errors()
def tune(
    data: Data,
    out: PathLike,
    categories: int | None = None,
    *,
    trials: int,
    themes: int | None = None,
    several: bool | None = None,
    space: PathLike | None = None,
    sample: int | None = None,
    labelled: Data = None,
    fine: str = "fine",
    time_budget: float | None = None,
    seeds: int = 3,
    concurrency: int | None = None,
    prune: bool = True,
    text: str | Sequence[str] | None = None,
    coarse: str | Sequence[Any] | None = RECIPES,
    id: str | None = None,
    embedding: str | None = None,
    answers: Data = None,
    known: str | Sequence[Any] | None = None,
    date: str | None = None,
    by: str | Sequence[str] | None = None,
    recipe: PathLike | None = None,
    workers: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    encoding: str = DEFAULT_ENCODING,
    quotes: bool = True,
    quiet: bool = False,
    verbose: bool = False,
) -> Model:
    """Search for settings, and return the best trial's model. Calling it again continues.

    Args:
        trials: How many trials to run in all. The first has the recipe's settings.
        space: A YAML file of the settings to search.
        sample: Search on this many texts, and then fit the winner on them all.
        labelled: A table or files with fine labels, to judge the trials by their ACC.
        fine: The fine label's column in `labelled`.
        time_budget: The seconds after which the trials stop.
        seeds: How many seeds to train the winner with, to show the spread.
        concurrency: The most trials to run at once.
        prune: Whether to stop poor trials early.

    The other arguments are those of `fit`.

    Raises:
        InputError: The data, settings or space cannot be used, or `out` holds something else.
        StarDistError: No trial completed, the disk is full, or the lock was lost.

    Example:
        >>> model = star_dist.tune("tickets.csv", "run", categories=40, trials=20)
    """
    for name, value in {"trials": trials, "seeds": seeds, "concurrency": concurrency}.items():
        if value is not None and value < 1:
            raise InputError(f"{name} must be 1 or more, not {value}.")
    progress = PythonProgress(quiet)
    base = base_settings(_path(recipe), None)
    given = _given(categories, themes, several, text, id, embedding, date, by, workers, seed)
    with ExitStack() as stack:
        opening = _opened(data, out, base, given, coarse, known, answers, settings)
        paths, chosen = stack.enter_context(opening)
        judged: list[str] = []
        if labelled is not None:
            columns = [*chosen.columns.text, chosen.columns.embedding, fine]
            judged = stack.enter_context(as_files(labelled, columns, _folder(out)))
        options = SearchOptions(
            trials, _path(space), sample, judged, fine, time_budget, seeds, concurrency, prune
        )
        source = Source(paths, encoding=encoding, quotes=quotes)
        with progress:
            _, search = operations.tune(source, os.fspath(out), chosen, options, progress, verbose)
        progress.notice("\n".join(summaries.search_lines(search)))
    return Model(out)


@rewording_errors()
def recut(
    run: PathLike,
    out: PathLike,
    categories: int | Literal["auto"] | None = None,
    *,
    themes: int | None = None,
    quiet: bool = False,
) -> Model:
    """Cut a finished run into another number of categories or themes, without training.

    Args:
        run: The path or URI of a folder that `fit` or `tune` wrote. It is left as it is.
        out: The path or URI of the new run folder.
        categories: How many it gets. Without this, no text changes its category.
        themes: How many themes to group them into.
        quiet: Whether to hide the progress and the summary.

    Raises:
        InputError: The run has no embeddings, a number cannot be used, or `out` is in use.

    Example:
        >>> model = star_dist.recut("run", "run-6", themes=6)
    """
    with PythonProgress(quiet) as progress:
        result = operations.recut(os.fspath(run), os.fspath(out), categories, progress, themes)
    progress.notice("\n".join(summaries.summary_lines(result, os.fspath(out), with_score=False)))
    return Model(out)


def _path(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)


def _given(*values: Any) -> dict[str, Any]:
    columns = (f"columns.{name}" for name in ("text", "id", "embedding", "date", "by"))
    keys = (
        "categories.count",
        "categories.themes",
        "texts.several",
        *columns,
        "runtime.workers",
        "seed",
    )
    return {key: value for key, value in zip(keys, values, strict=True) if value is not None}


def _folder(out: PathLike) -> Location:
    """Return where rows from memory are put, since every node can reach it."""
    folder = output_folder(os.fspath(out), [])
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder as out.")
    return folder


@contextmanager
def _opened(
    data: Data,
    out: PathLike,
    base: Settings,
    given: dict[str, Any],
    coarse: Any,
    known: Any,
    answers: Data,
    changes: Mapping[str, Any] | None,
) -> Iterator[tuple[list[str], Settings]]:
    """Yield the paths to train on, and the settings."""
    if is_column(data := converted(data)):
        if isinstance(coarse, str):
            raise InputError("With a list of texts, give coarse a label for each, or None.")
        column = "vector" if is_vectors(data) else "text"
        given = {**given, "columns.text": "text", "columns.id": None}
        given["columns.embedding"] = "vector" if column == "vector" else None
        others = {"coarse": coarse, "known": known}
        data = {column: data, **{name: own for name, own in others.items() if own is not None}}
        coarse, known = (None if own is None else name for name, own in others.items())
    elif not isinstance(coarse, str | None):
        raise InputError("With a table or a file, coarse is the name of a column, or None.")
    elif not isinstance(known, str | None):
        raise InputError("With a table or a file, known is the name of a column, or None.")
    if known is not None:
        given = {**given, "columns.known": known}
    if coarse is not RECIPES:
        given = {**given, "columns.coarse": coarse}
    settings, folder = base.updated({**given, **flatten(changes or {})}), _folder(out)
    own = settings.columns
    columns = [*own.text, own.coarse, own.id, own.embedding, own.known, own.date, *own.by]
    with ExitStack() as stack:
        paths = stack.enter_context(as_files(data, columns, folder))
        if answers is not None:
            # The settings name this file, so it has the same name whenever the call is repeated.
            files = stack.enter_context(
                as_files(answers, ["text", "answer", "name", "description"], folder, "answers")
            )
            if len(files) > 1:
                raise InputError("answers takes one file. Join these, or teach the others later.")
            settings = settings.updated({"answers": files[0]})
        yield paths, settings
    for file in folder.children():
        if file.name.startswith(PREFIX):  # Left by a call that was killed.
            file.delete()
