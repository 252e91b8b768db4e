"""A column of dates is read whole and rightly, or refused."""

import datetime

import pytest
from babel.dates import format_datetime

from star_dist.errors import InputError
from star_dist.trends.dates import count_days, day_part, read_dates

LOCALES = "en_US en_GB de fr es it pt nl sv fi pl cs hr hu ru el tr he ar ja zh ko vi"
YEAR = [
    datetime.datetime(2025, 1, 2, 9, 5) + datetime.timedelta(3 * n, 3700 * n) for n in range(110)
]


def days_of(values, order="auto"):
    days = read_dates(count_days(values), "created", order).days
    return [days.get(day_part(value or "")) for value in values]


@pytest.mark.parametrize(
    "value",
    [
        "2025-03-04",
        "2025-03-04T23:30:00-08:00",
        "2025-03-04T23:30:00+01:00[Europe/Paris]",
        "2025-03-04 10:11:12.123 +0100 CET m=+0.001",
        "2025-03-04-10.11.12.000000",
        "2025-03-04_10-11-12",
        "2025-W10-2",
        "2025/3/4",
        "20250304",
        "20250304.0",
        "2025_03_04",
        "20250304T101112Z",
        "04/03/2025 9:15",
        "4-3-25",
        "04.03.2025 10.11",
        "mar 04/03/2025 10h11",
        "10:30 04 03 2025",
        "2025年3月4日 15時07分",
        "45720",
        "45720.75",
        "1741089600.000200",
        "1741089600000",
        "/Date(1741089600000+0100)/",
        "4th March 2025",
        "Mar 4, 2025 10.11.12",
        "Mar  4 2025 10:11:12:123AM",
        "March 4, 2025 at 3 PM",
        "3:07 PM · Mar 4, 2025",
        "04/Mrz/25 3:07 PM",
        "04/Mar/2025:10:11:12 +0000",
        "04-MAR-25 10.11.12.000000 AM",
        "04MAR25:10:11:12",
        "Tue, 04 Mar 2025 15:07:00 +0100",
        "Tue Mar  4 10:11:12 CET 2025",
        "Tue Mar 04 10:11:12 +0000 2025",
        "Tue Mar 04 2025 09:15:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_a_date_is_read_as_programs_write_it(value):
    assert days_of([value], "day-first") == [datetime.date(2025, 3, 4)]


@pytest.mark.parametrize("style", ["short", "medium", "long", "full"])
@pytest.mark.parametrize("locale", LOCALES.split())
def test_a_year_is_read_in_any_language(locale, style):
    values = [format_datetime(time, style, locale=locale) for time in YEAR]
    assert days_of(values) == [time.date() for time in YEAR]


@pytest.mark.parametrize("form", ["%y-%m-%d", "%d-%m-%y", "%m.%d.%y", "%d/%b/%y", "%y %b %d"])
def test_the_column_shows_where_a_short_year_stands(form):
    assert days_of([time.strftime(form) for time in YEAR]) == [time.date() for time in YEAR]


@pytest.mark.parametrize("form", ["EEE d MMM y", "d MMM y EEE"])
@pytest.mark.parametrize("locale", ["es", "it", "fr"])
def test_tuesday_is_not_march(locale, form):
    values = [format_datetime(time, form, locale=locale) for time in YEAR]
    assert days_of(values) == [time.date() for time in YEAR]


def test_a_month_stands_for_its_first_day():
    values = ["2025-03", "03/2025", "202503", "Mar 2025", "2025年3月"]
    assert days_of(values) == [datetime.date(2025, 3, 1)] * 5


@pytest.mark.parametrize(
    "values",
    [
        ["03/04/2025", "05/06/2025"],
        ["03/25/2025", "25/03/2025", "26/03/2025"],
        ["25-01-13", "25-01-14", "25-01-15"],
        ["3 listopada 2025"],
        ["24-11-01", "24-12-01", "25-01-01"],
        [f"01-Jan-{year:02}" for year in range(8, 26)],
    ],
)
def test_an_ambiguous_column_is_refused(values):
    with pytest.raises(InputError, match="'created' is ambiguous"):
        days_of(values)


def test_a_stated_order_settles_it():
    assert days_of(["03/04/2025"], "month-first") == [datetime.date(2025, 3, 4)]
    assert days_of(["25-01-13"], "year-first") == [datetime.date(2025, 1, 13)]
    with pytest.raises(InputError, match="as a month-first date: 1, such as '25/03/2025'"):
        days_of(["03/04/2025", "25/03/2025"], "month-first")


@pytest.mark.parametrize(
    "value",
    ["31/02/2025", "R07/03/04", "12", "4 Xyz 2025", "Mar 25", "2025-Q2", "2 days ago", "9" * 200],
)
def test_no_column_is_read_in_part(value):
    with pytest.raises(InputError, match=f"cannot be read as a .*: 1, such as '{value[:20]}"):
        days_of(["25/03/2025", "26/03/2025", value])


def test_placeholders_count_as_no_date():
    values = ["n/a", "-", "0000-00-00 00:00:00", "1900-01-01", "1970-01-01", "9999-12-31", None]
    dates = read_dates(count_days(["2025-03-04", *values]), "created")
    assert list(dates.days) == ["2025-03-04"] and "having none: 6" in dates.notes[0]
    with pytest.raises(InputError, match="such as 'red', and no date"):
        days_of(["red"])
