"""Reading a column of dates, as programs, spreadsheets and people in any language write them.

The column is read as a whole, since one date rarely shows its language or the order of its fields.
Times are cut off first, which leaves a few thousand distinct values of even a million.
"""

import datetime
import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from star_dist.errors import InputError

# These are the places of the year, the month and the day.
ORDERS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}
EXCEL_EPOCH, UNIX_EPOCH = datetime.date(1899, 12, 30), datetime.date(1970, 1, 1)
EXCEL_DAYS = range(20_000, 80_000)  # From 1954 to 2119
LONGEST_DATE, MOST_WORDINGS = 120, 500
COMMON_LANGUAGES = 60

_COUNTED = re.compile(r"(?:/Date\()?(\d+)(?:[.,]\d+|(?:[+-]\d{4})?\)/)?")
_COMPACT = re.compile(r"((?:19|20)\d\d)([01]\d)([0-3]\d)?(?(3)(?:[T _-]?\d{4}(?:\d\d)?(?:\D.*)?)?)")
_CLOCK = re.compile(r"(?<!\d)\d\d?:\d\d(:\d\d)?([.,]\d+|:\d{3})?(?!:?\d)( ?\w{,3}[+-]\d\d:?\d\d)?")
# Any other way to write a time could be a date too, and is known only by its place after one.
_LATER_CLOCK = re.compile(
    r"(\D*\d++\D+\d++.*?)(?:[\sT_-]\d\d?\.\d\d|[\sT_]\d\d?-\d\d|(?<!\d)\d\d?\s?"
    r"(?:[時时시点]|h(?![a-z])|uhr|[ap]\.?m\b))",
    re.IGNORECASE,
)
_GAP = r"(?:[\W_]+|\s*(?:[年月년월]|thg|tháng|năm)\s*)"
# A letter just before the year names an era, as in "R07/03/04".
_NUMBERS = re.compile(rf"(?:\D*\W)?(\d+){_GAP}(\d+){_GAP}(\d+)\D*")
_MONTH = re.compile(rf"(?=.*\d{{4}})(\d+){_GAP}(\d+)[月월]?")

Readings = dict[str, datetime.date | None]
"""A value's date in each order that its form allows, or None where the calendar has no such day."""


class Dates(NamedTuple):
    order: str
    days: dict[str, datetime.date]  # By the value's `day_part`. A placeholder is left out.
    notes: list[str]


def day_part(value: str) -> str:
    """Return a value without its time and zone. A count of days or seconds becomes an ISO date."""
    value = value[:LONGEST_DATE]
    if found := _COMPACT.fullmatch(value.removesuffix(".0")):
        return f"{found[1]}-{found[2]}-{found[3] or '01'}"
    if found := _COUNTED.fullmatch(value):
        if int(digits := found[1]) in EXCEL_DAYS:
            return str(EXCEL_EPOCH + datetime.timedelta(int(digits)))
        if len(digits) in (10, 13, 16, 19) and digits[0] in "12":  # From seconds to nanoseconds
            return str(UNIX_EPOCH + datetime.timedelta(seconds=int(digits[:10])))
        return value
    with suppress(ValueError):
        return str(datetime.datetime.fromisoformat(value).date())
    if clock := _CLOCK.search(value):
        before, after = value[: clock.start()], value[clock.end() :]
        is_whole = len(re.findall(r"\d+", before)) > 1
        return (before if is_whole else f"{before} {after}").strip() or value
    return found[1] if (found := _LATER_CLOCK.match(value)) else value


def count_days(values: Iterable[str | None]) -> Counter[str]:
    """Count the values that are not empty, by their `day_part`."""
    counts = Counter[str]()
    for value, count in Counter(filter(None, values)).items():
        counts[day_part(value)] += count
    return counts


def read_dates(counts: Mapping[str, int], column: str, stated: str = "auto") -> Dates:
    """Read all of a column from its `count_days`, in the `stated` order or the one that it shows.

    Raises:
        InputError: The column has no date, leaves the order open, or has a value that is neither
            a date nor a placeholder, such as "n/a" or 0000-00-00.
    """
    values = sorted(value for value in counts if re.search(r"[^\D0]", value))
    months = _months({_wording(v) for v in values if not _NUMBERS.fullmatch(v)}, column)
    readings = {value: _readings(value, months) for value in values}
    order = stated if stated != "auto" else _order(readings, column)
    found = {
        value: next(iter(own.values())) if len(own) == 1 else own.get(order)
        for value, own in readings.items()
    }
    # Exports write the year 1, 1900 or 9999, or the start of Unix time, for a missing date.
    days = {v: day for v, day in found.items() if day and 1900 < day.year < 2200}
    days = {value: day for value, day in days.items() if day != UNIX_EPOCH}
    unread = [v for v, day in found.items() if not day or 2200 <= day.year < 2999]
    if not days:
        holds = f"holds values such as {min(counts)!r}" if counts else "is empty"
        raise InputError(f"The column {column!r} {holds}, and no date. Name another with --date.")
    if unread:
        kind = f"{order} date" if len(readings[unread[0]]) > 1 else "date"
        raise InputError(
            f"Values of {column!r} that cannot be read as a {kind}: "
            f"{sum(map(counts.__getitem__, unread)):,}, such as {unread[0]!r}. Empty those cells, "
            "or write them as 2025-03-14."
        )
    undated = sorted(counts.keys() - days.keys())
    notes = [
        f"Values of {column!r} that stand for no date, so that their rows count as having none: "
        f"{sum(map(counts.__getitem__, undated)):,}, such as {value!r}."
        for value in undated[:1]
    ]
    return Dates(order, days, notes)


def _readings(value: str, months: Mapping[str, int]) -> Readings:
    orders = list(ORDERS)
    if found := _NUMBERS.fullmatch(value):
        fields = list(found.groups())
    elif found := _MONTH.fullmatch(value):  # A month stands for its first day.
        fields = [*sorted(found.groups(), key=len, reverse=True), "1"]
    elif (month := months.get(_wording(value))) and len(own := re.findall(r"\d+", value)) < 3:
        if len(own) == 1 and len(own[0]) != 4:  # "Mar 25" has no year, or no day.
            return {}
        fields, orders = [own[0], str(month), (*own, "1")[1]], ["day-first", "year-first"]
        if not value[0].isdigit() and len(own[0]) < 4:
            orders = ["day-first"]  # No one writes the month, then the year, and then the day.
    else:
        return {}
    readings: Readings = {}
    for order in orders:
        year, month_field, day = (fields[place] for place in ORDERS[order])
        if len(year) in (2, 4) and len(month_field) < 3 and len(day) < 3:
            full_year = int(year) if len(year) == 4 else 1970 + (int(year) + 30) % 100
            readings[order] = None
            with suppress(ValueError):
                readings[order] = datetime.date(full_year, int(month_field), int(day))
    if "year-first" in readings and "month-first" not in readings and len(readings) > 1:
        readings["month-first"] = readings["day-first"]  # The month's name leaves no doubt.
    return readings


def _order(readings: Mapping[str, Readings], column: str) -> str:
    """Return the order in which most values are dates, unless another does as well."""
    unsure = {value: own for value, own in readings.items() if len(own) > 1}
    if not unsure:
        return "auto"
    orders = list(ORDERS)
    # Where the year has two digits, it is at the end that takes fewer values.
    short = [re.findall(r"\d+", value) for value, own in unsure.items() if "year-first" in own]
    firsts, lasts = ({int(numbers[end]) for numbers in short} for end in (0, -1))
    # Monthly figures have few days too: the first of each month, or the last.
    are_years = len(lasts) >= max(15, 4 * len(firsts)) and firsts != {1} and not firsts >= {30, 31}
    if len(firsts) > len(lasts) and lasts != {1}:
        orders.remove("year-first")
    elif are_years and all(own.get("year-first") for own in unsure.values()):
        return "year-first"
    read = {o: {v: own[o] for v, own in unsure.items() if own.get(o)} for o in orders}
    best, *others = sorted(orders, key=lambda order: -len(read[order]))
    for other in others:
        differing = [value for value, day in read[other].items() if day != read[best].get(value)]
        only = [value for value in differing if value not in read[best] and other != "year-first"]
        if only or (differing and len(read[other]) == len(read[best])):
            cause = f"{differing[0]!r} and all such dates may be {best} or {other}"
            if only and (rest := read[best].keys() - read[other].keys()):
                cause = f"it has both {min(rest)!r} and {only[0]!r}"
            raise InputError(
                f"The order of day, month and year in {column!r} is ambiguous: {cause}. Say which "
                f"with --set columns.date_order={best}, or {other}."
            )
    return best


def _wording(value: str) -> str:
    """Return the words of a value, without its numbers and its punctuation."""
    return " ".join(re.sub(r"[\d\s,/()'’-]+", " ", value.casefold().replace(".", "")).split())


def _months(wordings: set[str], column: str) -> dict[str, int]:
    """Return the month in each wording, by the language that knows the most of the column.

    So "listopada" is October beside Croatian months, and November beside Polish ones.
    """
    found = []
    for pattern, numbers in _languages() if wordings - {""} else ():
        own = {words: pattern.findall(words) for words in sorted(wordings)[:MOST_WORDINGS]}
        known = sum(len(name) for names in own.values() for name in set(names))
        # A weekday usually comes before the month, but "mar" may be Tuesday on either side.
        last = {words: sorted(names, key="mar".__ne__)[-1] for words, names in own.items() if names}
        found.append((known, {words: numbers[name] for words, name in last.items()}))
    ranks = sorted(range(len(found)), key=lambda place: -found[place][0])
    months: dict[str, int] = {}
    for place in ranks:
        known, named = found[place]
        unclear = [words for words, month in named.items() if months.get(words, month) != month]
        # A tie goes to English, which is first, and never to a rare language.
        if unclear and known == found[ranks[0]][0] and ranks[0] > 0 and place < COMMON_LANGUAGES:
            raise InputError(
                f"The month {unclear[0]!r} in {column!r} is ambiguous: it differs by language. "
                "Write the dates as 2025-03-14."
            )
        months = named | months
    return months


@functools.cache
def _languages() -> list[tuple[re.Pattern[str], dict[str, int]]]:
    """Return the names of the months in each language, the most widely used first."""
    from dateparser.data import language_order
    from dateparser.languages import default_loader

    english = (
        "january february march april may june july august september october november december"
    )
    languages = []
    for locale in default_loader.get_locales(languages=language_order):
        numbers = {
            _wording(name): number
            for number, month in enumerate(english.split(), start=1)
            for name in locale.info[month]
            if not re.search(r"\d|^[a-z]{,2}\.?$", name)  # "De" is December, and often "of".
        }
        names = "|".join(map(re.escape, sorted(numbers, key=len, reverse=True))) or "(?!)"
        languages.append((re.compile(rf"(?<!\S)ב?({names})(?!\S)"), numbers))
    return languages
