"""What an export puts around its rows: further header rows, repeated ones, and a footer."""

import itertools
import re
from collections import deque
from collections.abc import Iterator, Sequence

from star_dist.cleaning.non_answers import is_non_answer
from star_dist.corpus.columns import ColumnRequest, column_key

BOM = "\ufeff"
FOOTER_LINES = HEADER_ROWS = 20
_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']""")
_CODE = re.compile(r"\S*\d\S*( \d.*)?")  # A number, an id, or a date and its time
_TOTAL = re.compile(
    r"\(?[\d,.]+ (rows?|records?|results?)( \w+)?\)?\.?"
    r"|((grand |sub-?)?totals?|number of|(row|record) count|gesamt(summe|ergebnis)?|summe|totaal"
    r"|total g[eé]n[eé]ral|totale|итого|合[计計])( \w+:(?= ?\d))?([\W\d]|rows?|records?|count)*",
    re.IGNORECASE,
)
_IMPRINT = re.compile(
    r"©|\b(copyright|confidential|internal use|(generated|exported|printed|run) (by|on|at|from)"
    r"|all rights reserved|do not distribute"
    r"|(report|export) (generated|date)|applied filters|filtered by|page \d+ of"
    r"|end of (report|export|file))\b",
    re.IGNORECASE,
)


def without_margins(
    header: list[str], rows: Iterator[list[str]], source: object, wanted: ColumnRequest
) -> Iterator[list[str]]:
    """Yield the rows that are neither further header rows nor a footer."""
    held = deque(itertools.islice(rows, HEADER_ROWS + FOOTER_LINES))
    if count := _further_headers(header, list(held)[:HEADER_ROWS]):
        wanted.note(f"Further header rows of {source}, not read: {count}.")
        held = deque(list(held)[count:])
    for row in rows:
        held.append(row)
        yield held.popleft()
    last = list(held)
    is_empty = [not any(map(str.strip, row)) for row in last]
    for start in range(max(1, len(last) - FOOTER_LINES), len(last)):
        if is_footer(last[start:], is_empty[start], header, source, wanted):
            del last[start:]
            break
    yield from last


def is_footer(
    rows: Sequence[list[str]],
    follows_gap: bool,
    header: list[str],
    source: object,
    wanted: ColumnRequest,
) -> bool:
    """Return whether a table's last rows are its totals or its imprint, and if so note it.

    Lines in the column of texts could be texts, so they must also read like a footer.
    """
    lines = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    lines = [cells for cells in lines if cells]
    totals = [
        bool(_TOTAL.fullmatch(own[0])) and all(map(_CODE.fullmatch, own[1:])) for own in lines
    ]
    if not (wanted.is_export and lines and len(header) > 1):
        return False
    is_dated = _IMPRINT.match(lines[0][0]) and re.search(r"\d{4}", " ".join(lines[0]))
    if not (follows_gap or totals[0] or is_dated):
        return False
    for cells, is_total in zip(lines, totals, strict=True):
        is_caption = len(cells) < len(header) and (_IMPRINT.match(cells[0]) or cells[0][-1] == ":")
        if not (len(cells) == 1 or is_total or is_caption):
            return False
    texts = [place for place, name in enumerate(header) if column_key(name) in wanted.texts]
    has_text = any(cell.strip() for row in rows for at in texts for cell in row[at : at + 1])
    if has_text and not (all(totals) or any(_is_imprint(cells[0]) for cells in lines)):
        return False
    wanted.note(
        f"Lines in the footer of {source}, from {lines[0][0][:60]!r}, not read: {len(lines)}."
    )
    return True


def _is_imprint(line: str) -> bool:
    """Tell "Copyright 2025 Acme" from a text such as "Copyright strike on my video"."""
    plain = re.findall(r"(?<!\S)[a-z]{4,}(?![\w.@]\w)", _IMPRINT.sub("", line))
    return bool(_IMPRINT.search(line)) and len(plain) < 2 and not re.search(r"\b(I|[Mm]y)\b", line)


def without_repeats(
    header: list[str], rows: Iterator[list[str]], source: object, wanted: ColumnRequest
) -> Iterator[list[str]]:
    """Skip the headers of joined exports. If one has another order, the rows below follow it."""
    keys, read = list(map(_key, header)), [at for at, name in enumerate(header) if wanted(name)]
    # Looking one cell up among these spellings rules out nearly every row.
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    names = {case(name) for name in {*header, *map(str.strip, header)} - {""} for case in cases}
    spellings = {own for name in names for own in (name, BOM + name, f'{BOM}"{name}"')}
    order, has_noted, place = None, False, read[0]
    for number, row in enumerate(rows):
        if row[place] in spellings:
            own = list(map(_key, row))
            if len(row) == 1:  # Here a text may well be the column's name in another case.
                is_same = row[0].removeprefix(BOM).strip('"') == header[0]
            else:
                is_same = own == keys or (len(read) > 1 and all(own[n] == keys[n] for n in read))
            if is_same or (own != keys and sorted(own) == sorted(keys)):
                old, new = (sorted(range(len(row)), key=by.__getitem__) for by in (keys, own))
                order = None if is_same else [at for _, at in sorted(zip(old, new, strict=True))]
                if not has_noted:
                    wanted.note(
                        f"Repeated headers are skipped: {source} has one after row {number:,}."
                    )
                has_noted = True
                continue
        yield [row[at] for at in order] if order else row


def _key(name: str) -> str:
    """Return a name's key. A joined file's BOM keeps its first name from being unquoted."""
    return column_key(name.removeprefix(BOM).strip('"'))


def _further_headers(header: list[str], rows: list[list[str]]) -> int:
    """Return how many of the first rows describe the columns, as survey tools write them."""
    for count, row in enumerate(rows[:2], start=1):
        if all(_IMPORT_ID.match(cell) for cell in row if cell) and any(row):  # Qualtrics
            return count
    if not rows:
        return 0
    first = rows[0]
    has_no_id = re.match(r"respondent.id$", column_key(header[0])) and any(first) and not first[0]
    if has_no_id or "Open-Ended Response" in first:  # SurveyMonkey
        return 1
    for count in (2, 1):
        below = [row for row in rows[count:] if any(row)]
        if below and all(_are_captions(header, row, below) for row in rows[:count]):
            return count
    return 0


def _are_captions(header: list[str], first: list[str], below: list[list[str]]) -> bool:
    """Return whether a row has a different caption for each column, even above ids and dates."""
    signs = 0
    for name, caption, *cells in zip(header, first, *below, strict=True):
        is_coded = len(cells) > 2 and all(map(_CODE.fullmatch, cells))
        # A real row may have a word where others have a number, but it also shares some value.
        is_value = caption in cells or (is_coded and _CODE.fullmatch(caption))
        if name and (is_value or not caption or (is_non_answer(caption) and _letters(caption))):
            return False
        is_question = caption.endswith("?") and not any("?" in cell for cell in cells)
        signs += (
            is_coded or is_question or (caption != name and _letters(caption) == _letters(name))
        )
    is_repeat = sorted(map(_letters, first)) == sorted(map(_letters, header))
    return signs > 1 and len(set(first)) == len(first) and not is_repeat


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
