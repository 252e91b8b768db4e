"""Finding the rows of a run that some answers are about."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from star_dist.categories.taught import OPENING_CHARACTERS, key_of
from star_dist.corpus.reader import Notice
from star_dist.errors import InputError
from star_dist.model.rows import NO_SLOT, RunRows
from star_dist.taxonomy.answer_files import NamedAnswer

SHORTEST_CUT = 250  # Old spreadsheets and databases cut a cell at 255 characters.
SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[?!]?|Err:\d+")


def matched(answers: Sequence[NamedAnswer], rows: RunRows, notice: Notice) -> list[NamedAnswer]:
    """Return the answers with the row and the whole text that the run has for each, if it has any.

    An answer goes by its `row` only if its text is that row's or one of its passages, or what a
    spreadsheet makes of that.
    """
    if not (answers and rows.run.texts.files() and rows.run.embeddings.files()):
        return list(answers)
    wanted = {row for a in answers if (row := a.row) is not None and row < len(rows.slots)}
    table = rows.take(np.array([row for row in wanted if rows.slots[row] != NO_SLOT], np.int64))
    texts = dict(zip(table["row"].to_pylist(), table["text"].to_pylist(), strict=True))
    placed, strays = [], []
    for answer in answers:
        whole = texts.get(answer.row) or ""
        own = [whole, *rows.passages_of(answer.row or 0, whole)] if answer.row in texts else []
        own.sort(key=lambda text: key_of(text) != key_of(answer.text))
        if alike := [text for text in own if _is_alike(answer.text, text)]:
            placed.append(replace(answer, text=alike[0]))
        elif answer.text or not answer.name:
            strays += [answer.row] * (answer.row is not None)
            placed.append(replace(answer, row=None))
        else:
            raise InputError(
                f"The answer {answer.name!r} is about row {answer.row}, and the run has no text "
                "there. Correct row, or give the text."
            )
    if strays:
        notice(
            "Answers whose row holds another text in this run, and which go by their own text: "
            f"{len(strays):,}, such as row {strays[0]}."
        )
    found = first_rows([answer.text for answer in placed if answer.row is None], rows)
    return [replace(a, row=found.get(a.text)) if a.row is None else a for a in placed]


def first_rows(texts: Collection[str], rows: RunRows) -> dict[str, int]:
    """Return the first row that has each text: whole, as its opening, or as a passage."""
    keys, found = {text: key_of(text) for text in texts if text}, dict[int, int]()
    wanted = set(keys.values())
    for table in rows.tables() if wanted else ():
        for row, text in zip(table["row"].to_pylist(), table["text"].to_pylist(), strict=True):
            parts = {text, text[:OPENING_CHARACTERS], *rows.passages_of(row, text)} if text else ()
            for own in parts:
                if (key := key_of(own)) in wanted:
                    found.setdefault(key, row)
    return {text: found[key] for text, key in keys.items() if key in found}


def _is_alike(text: str, stored: str) -> bool:
    """Return whether `text` is left out, or is `stored` after a spreadsheet has saved it."""
    own, other = (re.sub(r"[\W_]", "", one.casefold()) for one in (text, stored))
    if not (text and stored) or own == other or SPREADSHEET_ERROR.fullmatch(text):
        return True
    if min(len(text), len(stored)) >= SHORTEST_CUT and other[: len(own)] == own[: len(other)]:
        return True
    if not re.search(r"[^\W\d]", text):  # A formula, a number or a date has become a value.
        is_value = stored[0] in "=+-@" or not re.search(r"[^\W\d]", stored)
        return is_value or ("?" in text and not stored.isascii())
    # The wrong encoding leaves only the ASCII letters, between question marks or Latin ones.
    is_garbled = not stored.isascii() and not re.search("[\u0370-\U0010ffff]", own)
    return is_garbled and own.encode("ascii", "ignore") == other.encode("ascii", "ignore")
