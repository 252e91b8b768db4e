"""`fit` and `tune` for Python programs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

from star_dist import operations
from star_dist.api.data import PREFIX, Data, PathLike, as_files, is_vectors, values_of
from star_dist.api.model import Model
from star_dist.config import Settings, flatten
from star_dist.corpus.source import DEFAULT_ENCODING, Source
from star_dist.environment import persistent_location
from star_dist.errors import InputError
from star_dist.operations import summaries
from star_dist.operations.previous import base_settings
from star_dist.progress import Progress
from star_dist.storage import Location
from star_dist.tuning.options import SearchOptions

RECIPES: Any = "the recipe's"


def fit(
    data: Data,
    out: PathLike,
    categories: int | Literal["auto"] | None = None,
    *,
    text: str | Sequence[str] | None = None,
    coarse: str | Sequence[Any] | None = RECIPES,
    id: str | None = None,
    embedding: str | None = None,
    recipe: PathLike | None = None,
    start_from: PathLike | None = None,
    workers: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    encoding: str = DEFAULT_ENCODING,
    quiet: bool = False,
) -> Model:
    """Find `categories` in `data`, and write the run folder `out`. Calling it again resumes.

    `coarse` is a column's name, or beside a list of texts a list of labels, or None for no labels.
    `settings` is as --set, such as {"training.epochs": 5}. The rest are the command's flags.
    """
    base = base_settings(_path(recipe), _path(start_from))
    given = _given(categories, text, id, embedding, workers, seed)
    with _opened(data, out, base, given, coarse, settings) as (paths, chosen):
        with Progress(quiet) as progress:
            result = operations.fit(
                Source(paths, encoding=encoding), os.fspath(out), chosen, progress
            )
        progress.notice("\n".join(summaries.summary_lines(result, os.fspath(out))))
    return Model(out)


def tune(
    data: Data,
    out: PathLike,
    categories: int | None = None,
    *,
    trials: int,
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
    recipe: PathLike | None = None,
    workers: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    encoding: str = DEFAULT_ENCODING,
    quiet: bool = False,
) -> Model:
    """Search for settings as `star-dist tune` does, and return the best trial's model.

    `time_budget` is in seconds. The other arguments are `fit`'s, or the command's flags.
    """
    for name, value in {"trials": trials, "seeds": seeds, "concurrency": concurrency}.items():
        if value is not None and value < 1:
            raise InputError(f"{name} must be 1 or more, not {value}.")
    base = base_settings(_path(recipe), None)
    given = _given(categories, text, id, embedding, workers, seed)
    with ExitStack() as stack:
        paths, chosen = stack.enter_context(_opened(data, out, base, given, coarse, settings))
        judged: list[str] = []
        if labelled is not None:
            columns = [*chosen.columns.text, chosen.columns.embedding, fine]
            judged = stack.enter_context(as_files(labelled, columns, _folder(out)))
        options = SearchOptions(
            trials, _path(space), sample, judged, fine, time_budget, seeds, concurrency, prune
        )
        with Progress(quiet) as progress:
            _, search = operations.tune(
                Source(paths, encoding=encoding), os.fspath(out), chosen, options, progress
            )
        progress.notice("\n".join(summaries.search_lines(search)))
    return Model(out)


def _path(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)


def _given(*values: Any) -> dict[str, Any]:
    keys = "categories.count columns.text columns.id columns.embedding runtime.workers seed"
    return {key: v for key, v in zip(keys.split(), values, strict=True) if v is not None}


def _folder(out: PathLike) -> Location:
    """Where rows from memory are put, since every node can reach it."""
    folder = persistent_location(os.fspath(out))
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
    changes: Mapping[str, Any] | None,
) -> Iterator[tuple[list[str], Settings]]:
    """The paths to train on, and the settings."""
    if (values := values_of(data)) is not None:
        if isinstance(coarse, str):
            raise InputError("With a list of texts, give coarse a label for each, or None.")
        column = "vector" if is_vectors(values) else "text"
        given = {**given, "columns.text": "text", "columns.id": None}
        given["columns.embedding"] = "vector" if column == "vector" else None
        data = {column: values, **({} if coarse is None else {"coarse": coarse})}
        coarse = None if coarse is None else "coarse"
    elif not isinstance(coarse, str | None):
        raise InputError("With a table or a file, coarse is the name of a column, or None.")
    if coarse is not RECIPES:
        given = {**given, "columns.coarse": coarse}
    settings, folder = base.updated({**given, **flatten(changes or {})}), _folder(out)
    own = settings.columns
    with as_files(data, [*own.text, own.coarse, own.id, own.embedding], folder) as paths:
        yield paths, settings
    for file in folder.children():
        if file.name.startswith(PREFIX):  # Left by a call that was killed.
            file.delete()
