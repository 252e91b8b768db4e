"""`ask`, `teach` and `split` for Python programs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from star_dist import operations
from star_dist.api.data import Data, PathLike, as_files
from star_dist.api.messages import PythonProgress, rewording_errors
from star_dist.api.model import Model
from star_dist.corpus.source import DEFAULT_ENCODING, Source
from star_dist.operations import summaries
from star_dist.operations.answering import Labeller
from star_dist.storage import Location, temporary_folder
from star_dist.taxonomy.answer_files import COLUMNS, ORIGIN


@rewording_errors()
def ask(run: PathLike, count: int | None = None, *, quiet: bool = False) -> pa.Table:
    """Return the texts whose answers would help most. None is ever returned twice.

    Args:
        run: The path or URI of a folder that `fit` or `tune` wrote.
        count: How many. The default is one for each category that was found.
        quiet: Whether to hide the progress.

    Returns:
        The columns row, text, coarse, suggestion and an empty answer.

    Raises:
        InputError: The folder is no whole run, or it has not kept its embeddings.

    Example:
        >>> questions = star_dist.ask("run", 50).to_pandas()
    """
    with PythonProgress(quiet) as progress:
        return operations.ask(os.fspath(run), None, count, progress)


@rewording_errors()
def teach(
    run: PathLike,
    answers: Data = None,
    *,
    llm: str | None = None,
    llm_url: str | None = None,
    goal: str | None = None,
    count: int | None = None,
    forget_llm: bool = False,
    encoding: str = DEFAULT_ENCODING,
    quiet: bool = False,
) -> Model:
    """Add `answers` to the run's answers.csv, apply them all, and return the taught model.

    Args:
        run: The path or URI of a folder that `fit` or `tune` wrote.
        answers: A table or files with the columns text and answer, and perhaps row. Or a list of
            categories, with the columns name and description.
        llm: A language model that then answers questions, round after round: a Hugging Face chat
            model, or the name of one at `llm_url`.
        llm_url: An OpenAI-compatible endpoint. The texts are sent to it, masked.
        goal: What its categories should be about, such as "what went wrong, not which product".
        count: The most questions. The default is 1,000, or five a category if that is more.
        forget_llm: Whether to first take back all the answers that a language model has given.
        encoding: The encoding of text files.
        quiet: Whether to hide the progress and the summary.

    Raises:
        InputError: The answers cannot be used, or the run cannot be taught.
        StarDistError: The language model has failed. Repeat the call to go on.

    Example:
        >>> model = star_dist.teach("run", {"text": ["I paid twice"], "answer": ["Double charge"]})
    """
    with answer_source(answers, encoding) as source, PythonProgress(quiet) as progress:
        labeller = Labeller(llm, llm_url, goal, count, forget_llm)
        outcome = operations.teach(os.fspath(run), source, progress, labeller)
    progress.notice("\n".join(summaries.teaching_lines(outcome)))
    return Model(run)


@contextmanager
def answer_source(answers: Data, encoding: str) -> Iterator[Source | None]:
    """Yield the files of some answers, which are temporary if the answers are in memory."""
    if answers is None:
        yield None
        return
    columns = [*COLUMNS, ORIGIN, "suggestion", "name", "description"]
    with temporary_folder() as local, as_files(answers, columns, Location.parse(local)) as paths:
        yield Source(paths, encoding=encoding)


@rewording_errors()
def split(run: PathLike, id: int, into: int, *, quiet: bool = False) -> Model:
    """Divide one category, and return the model. No text outside the category moves.

    Args:
        run: The path or URI of a folder that `fit` or `tune` wrote.
        id: The category. Its largest part keeps this id.
        into: How many parts. 1 takes its splits back.
        quiet: Whether to hide the progress and the summary.

    Raises:
        InputError: The run has no such category, or too few texts in it.

    Example:
        >>> model = star_dist.split("run", 7, into=3)
    """
    with PythonProgress(quiet) as progress:
        outcome = operations.split(os.fspath(run), id, into, progress)
    progress.notice("\n".join(summaries.move_lines(outcome)))
    return Model(run)
