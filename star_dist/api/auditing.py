"""`audit` for Python programs."""

import os
from typing import Any

import pyarrow as pa

from star_dist import operations
from star_dist.api.data import Data, PathLike
from star_dist.api.messages import PythonProgress, rewording_errors
from star_dist.api.teaching import answer_source
from star_dist.corpus.source import DEFAULT_ENCODING


@rewording_errors()
def draw_audit(run: PathLike, count: int | None = None, *, quiet: bool = False) -> pa.Table:
    """Return random rows that have neither been taught nor audited, for a person to name.

    Args:
        run: The path or URI of a folder that `fit` or `tune` wrote.
        count: How many. The default is 200.
        quiet: Whether to hide the progress.

    Returns:
        The columns row, text and an empty answer.

    Raises:
        InputError: The folder is no whole run, or it has not kept its embeddings.

    Example:
        >>> rows = star_dist.draw_audit("run", 300).to_pandas()
    """
    with PythonProgress(quiet) as progress:
        return operations.draw_audit(os.fspath(run), None, count, progress)


@rewording_errors()
def audit(
    run: PathLike,
    answers: Data = None,
    *,
    precision: float | None = None,
    forget: bool = False,
    encoding: str = DEFAULT_ENCODING,
    quiet: bool = False,
) -> dict[str, Any]:
    """Add `answers` to the run's audit, and return the figures of all its audited rows.

    Args:
        run: The path or URI of a folder that `fit` or `tune` wrote.
        answers: The rows from `draw_audit`, filled in, as a table or as files. They never teach.
        precision: A share such as 0.95, for which to find the threshold of confidence.
        forget: Whether to take back the earlier audited rows first.
        encoding: The encoding of text files.
        quiet: Whether to hide the progress.

    Returns:
        What `star-dist audit --json` prints, such as accuracy, low, high, threshold and coverage.
        With `forget` and no `answers` it is empty.

    Raises:
        InputError: The answers cannot be used, or the run has no audited rows.

    Example:
        >>> star_dist.audit("run", rows, precision=0.95)["threshold"]
    """
    with answer_source(answers, encoding) as source, PythonProgress(quiet) as progress:
        return operations.audit(os.fspath(run), source, precision, progress, forget)
