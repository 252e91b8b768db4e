"""Dates as users save them: as text in any usual order, as Excel's numbers, or as Unix time."""

import datetime
import functools
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from star_dist.errors import InputError

DAY_FIRST, MONTH_FIRST, EITHER, UNREAD, READ = (
    "day-first",
    "month-first",
    "either",
    "unread",
    "read",
)
EXCEL_EPOCH = datetime.date(1899, 12, 30)
EXCEL_DAYS = range(20_000, 80_000)  # From 1954 to 2119
LONGEST_DATE = 80
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4}) ?[-/.年년] ?(\d\d?) ?[-/.月월] ?(\d\d?)(?!\d)")
_COMPACT = re.compile(r"((?:19|20)\d\d)([01]\d)([0-3]\d)(?:$|[T ]?\d{4}(?:\d\d)?(?!\d))")
_YEAR_LAST = re.compile(r"(?<![\d:])(\d\d?)([-/. ]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_MONTH = re.compile(r"(\d{4})[-/](\d\d?)")
_NUMBER = re.compile(r"(\d+)(?:[.,]\d+)?")

Evidence = Counter[tuple[str, str]]
"""How many values are of each kind, with an example of that kind."""


def evidence_of(values: Iterable[str | None]) -> Evidence:
    """Count the values by the order of day and month that they need."""
    kinds, examples = Counter[str](), dict[str, str]()
    for value, count in Counter(filter(None, values)).items():
        by_day, by_month = parse_date(value, DAY_FIRST), parse_date(value, MONTH_FIRST)
        if by_day and by_month:
            kind = READ if by_day == by_month else EITHER
        else:
            kind = DAY_FIRST if by_day else MONTH_FIRST if by_month else UNREAD
        kinds[kind] += count
        examples.setdefault(kind, value[:LONGEST_DATE])
    return Counter({(kind, examples[kind]): count for kind, count in kinds.items()})


def choose_order(evidence: Evidence, column: str, stated: str) -> tuple[str, list[str]]:
    """Return the order of day and month, and what the user should know about the dates.

    Raises:
        InputError: The column has no dates, or does not show the order.
    """
    kinds, examples = Counter[str](), dict(sorted(evidence))
    for (kind, _), count in evidence.items():
        kinds[kind] += count
    if kinds.total() == kinds[UNREAD]:
        holds = f"holds values such as {examples[UNREAD]!r}" if kinds else "is empty"
        raise InputError(f"The column {column!r} {holds}, and no date. Name another with --date.")
    is_mixed = kinds[DAY_FIRST] and kinds[MONTH_FIRST]
    if stated == "auto" and (is_mixed or not (kinds[DAY_FIRST] or kinds[MONTH_FIRST])):
        fix = "Say which with --set columns.date_order=day-first, or month-first."
        if is_mixed:
            raise InputError(
                f"The order of day and month in {column!r} is ambiguous: it has both "
                f"{examples[DAY_FIRST]!r} and {examples[MONTH_FIRST]!r}. {fix}"
            )
        if kinds[EITHER]:
            raise InputError(
                f"The order of day and month in {column!r} is ambiguous: in {examples[EITHER]!r} "
                f"and all such dates, either may come first. {fix}"
            )
    order = stated if stated != "auto" else MONTH_FIRST if kinds[MONTH_FIRST] else DAY_FIRST
    unread = [kind for kind in (UNREAD, DAY_FIRST, MONTH_FIRST) if kind != order and kinds[kind]]
    notes = [
        f"Values of {column!r} that are no {order + ' ' if kind != UNREAD else ''}date, so that "
        f"their rows count as having none: {kinds[kind]:,}, such as {examples[kind]!r}."
        for kind in unread
    ]
    return order, notes


def parse_date(value: str | None, order: str) -> datetime.date | None:
    """Return the day as it is written, whatever the time zone, or None if there is none."""
    if not value or len(value) > LONGEST_DATE:
        return None
    with suppress(ValueError, OverflowError, OSError):
        if found := _YEAR_FIRST.search(value) or _COMPACT.match(value):
            return _plausible(*map(int, found.groups()))
        if found := _MONTH.fullmatch(value):
            return _plausible(int(found[1]), int(found[2]), 1)
        if found := _YEAR_LAST.search(value):
            first, second, year = int(found[1]), int(found[3]), int(found[4])
            day, month = (first, second) if order == DAY_FIRST else (second, first)
            return _plausible(year if year > 99 else 1970 + (year + 30) % 100, month, day)
        if found := _NUMBER.fullmatch(value):
            return _from_number(found[1])
        return _from_words(re.sub(r"\d\d?:\d\d(:\d\d)?", "1:00", value))
    return None


def _plausible(year: int, month: int, day: int) -> datetime.date | None:
    """Exports write the year 1, 1900 or 9999 for a missing date."""
    return datetime.date(year, month, day) if 1900 < year < 2200 else None


def _from_number(digits: str) -> datetime.date | None:
    if int(digits) in EXCEL_DAYS:
        return EXCEL_EPOCH + datetime.timedelta(int(digits))
    if len(digits) in (10, 13, 16, 19) and digits[0] in "12":  # From seconds to nanoseconds
        return datetime.datetime.fromtimestamp(int(digits[:10]), datetime.UTC).date()
    return None


@functools.lru_cache(2**14)
def _from_words(value: str) -> datetime.date | None:
    """Read an English name of a month. dateutil fills gaps, so two defaults must agree.

    A month with no day stands for its first.
    """
    from dateutil import parser

    defaults = datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 1)
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        one, other = (parser.parse(value, default=own, ignoretz=True).date() for own in defaults)
        return _plausible(one.year, one.month, one.day) if one == other else None
    return None
