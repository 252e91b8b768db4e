"""Finding the rows of a run that some answers are about."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from star_dist.categories.lessons import key_of
from star_dist.corpus.reader import Notice
from star_dist.errors import InputError
from star_dist.model.rows import NO_SLOT, RunRows
from star_dist.teaching.answers import Answer

FEWEST_TO_JUDGE = 3


def matched(answers: Sequence[Answer], rows: RunRows, notice: Notice) -> list[Answer]:
    """Return the answers with the row and the whole text that the run has for each, if it has any.

    An answer with a `row` is matched by it, since a spreadsheet may have cut or changed its text.
    If most texts differ from their rows', the file was made for another run, and the texts count.
    """
    numbered = [answer for answer in answers if answer.row is not None]
    wanted = {row for a in numbered if (row := a.row) is not None and row < len(rows.slots)}
    table = rows.take(np.array([row for row in wanted if rows.slots[row] != NO_SLOT], np.int64))
    texts = dict(zip(table["row"].to_pylist(), table["text"].to_pylist(), strict=True))
    differing = [a for a in numbered if a.text and not _is_alike(a.text, texts.get(a.row))]
    is_foreign = len(differing) >= max(FEWEST_TO_JUDGE, len(numbered) / 2)
    if is_foreign:
        notice("The rows of these answers are not this run's, so they are matched by their texts.")
        answers = [replace(answer, row=None) if answer.text else answer for answer in answers]
    elif differing := [answer for answer in differing if answer.row in texts]:
        notice(
            f"Answers whose text is not that of their row, and which go by the row: "
            f"{len(differing):,}, such as row {differing[0].row}."
        )
    for answer in answers:
        if answer.row is not None and answer.row not in texts:
            raise InputError(
                f"The answer {answer.name!r} is about row {answer.row}, and the run has no text "
                "there. Correct row, or leave it empty to go by the text."
            )
    found = _first_rows({a.identity(rows.key_characters) for a in answers if a.row is None}, rows)
    return [
        replace(answer, row=found.get(answer.identity(rows.key_characters)))
        if answer.row is None
        else replace(answer, text=texts[answer.row] or "")
        for answer in answers
    ]


def _first_rows(keys: set[int | str], rows: RunRows) -> dict[int | str, int]:
    found: dict[int | str, int] = {}
    for table in rows.tables() if keys else ():
        for row, text in zip(table["row"].to_pylist(), table["text"].to_pylist(), strict=True):
            if text and (key := key_of(text, rows.key_characters)) in keys:
                found.setdefault(key, row)
    return found


def _is_alike(text: str, stored: str | None) -> bool:
    """Return whether two texts differ only as a spreadsheet may make them: in marks or by a cut."""
    if text == stored or stored is None:
        return text == stored
    one, other = (re.sub(r"[^a-z\d\u0370-\uffef]|\W", "", own.lower()) for own in (text, stored))
    return one.startswith(other) or other.startswith(one)
