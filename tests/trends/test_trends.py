"""Dates, periods, rises and breakdowns."""

import csv
import datetime
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet as pq

import star_dist
from star_dist.errors import InputError
from star_dist.trends.dates import choose_order, evidence_of, parse_date
from star_dist.trends.periods import Periods
from star_dist.trends.rising import find_rises
from tests.helpers import edit_names, write_vectors


@pytest.mark.parametrize(
    "value",
    [
        "2025-03-04",
        "2025-03-04T23:30:00-08:00",
        "2025-03-04 00:00:00.000000",
        "2025/3/4",
        "20250304",
        "04/03/2025 9:15",
        "4-3-25",
        "04.03.2025",
        "Tue 04/03/2025",
        "10:30 04 03 2025",
        "2025年3月4日",
        "45720",
        "45720.75",
        "1741089600",
        "1741089600000",
        "4 March 2025",
        "Mar 4, 2025 3:07 PM",
        "04/Mar/25 3:07 PM",
        "Tue, 04 Mar 2025 15:07:00 +0100",
    ],
)
def test_a_date_is_read_as_users_save_it(value):
    assert parse_date(value, "day-first") == datetime.date(2025, 3, 4)


@pytest.mark.parametrize(
    "value", ["n/a", "12", "March", "31/02/2025", "1900-01-01", "9" * 70, "1:2"]
)
def test_what_is_no_date_is_none(value):
    assert parse_date(value, "day-first") is None


def order_of(*values, stated="auto"):
    return choose_order(evidence_of(values), "created", stated)


def test_the_other_dates_settle_the_order_of_day_and_month():
    assert order_of("03/04/2025", "03/25/2025") == ("month-first", [])
    assert order_of("03/04/2025", "25/03/2025", None) == ("day-first", [])
    assert order_of("03.04.2025", "03.25.2025") == ("month-first", [])
    assert (
        parse_date("2025-03", "auto") == parse_date("Mar 2025", "auto") == datetime.date(2025, 3, 1)
    )
    assert order_of("03/04/2025", stated="month-first") == ("month-first", [])
    assert "1, such as 'soon'" in order_of("2025-03-04", "soon")[1][0]
    for values in [("03/04/2025", "05/06/2025"), ("03/25/2025", "25/03/2025")]:
        with pytest.raises(InputError, match=r"ambiguous.*columns.date_order=day-first"):
            order_of(*values)
    with pytest.raises(InputError, match="such as 'red', and no date"):
        order_of("red")


@pytest.mark.parametrize(
    ("last", "unit", "parts"),
    [
        ("2025-01-20", "day", 0),
        ("2025-04-08", "week", 2),
        ("2025-10-05", "month", 1),
        ("2031-12-31", "quarter", 0),
    ],
)
def test_periods_suit_the_span_and_a_stray_date_does_not_stretch_it(last, unit, parts):
    days = np.arange("2025-01-01", np.datetime64(last) + 1, dtype="datetime64[D]").repeat(10)
    periods = Periods.covering(np.append(days, np.datetime64("1970-01-01")))
    assert (periods.unit, periods.is_part.sum()) == (unit, parts)
    assert periods.starts[0] <= days[0] < periods.starts[1]


def test_shuffled_dates_rarely_flag_anything_and_a_tripling_is_flagged():
    random, rates = np.random.default_rng(0), np.tile(np.geomspace(30, 1, 20), (8, 1))
    rates[-1] *= 0.3  # A part period
    assert sum(bool(find_rises(random.poisson(rates))) for _ in range(20)) <= 1
    rates[-3:, 6] *= 3
    rates[:-2, 9] = 0
    rises = {rise.category: rise for rise in find_rises(random.poisson(rates))}
    assert {category: rise.is_new for category, rise in rises.items()} == {6: False, 9: True}


def test_trends_csv_counts_the_assignments_and_dates_never_affect_training(tmp_path):
    table, options = pq.read_table(write_vectors(tmp_path / "a.parquet")), {"embedding": "vec"}
    days = [None if n % 10 == 0 else datetime.date(2025, 1 + n % 9, 1 + n % 28) for n in range(240)]
    table = table.append_column("day", pa.array(days)).append_column("shop", [["a", "A", "b"] * 80])
    options |= {"settings": {"training.epochs": 1}, "quiet": True}
    star_dist.fit(table, plain := tmp_path / "plain", 6, **options)
    star_dist.fit(table, run := tmp_path / "run", 6, date="day", by="shop", **options)
    assert pq.read_table(run / "assignments").equals(pq.read_table(plain / "assignments"))
    assert not (plain / "trends.csv").exists()

    edit_names(run, {1: {"merge_into": 0}})
    star_dist.teach(run, quiet=True)
    pairs = zip(days, pq.read_table(run / "assignments")["category"].to_pylist(), strict=True)
    expected = Counter((str(day.replace(day=1)), str(id)) for day, id in pairs if day)
    with (run / "trends.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["period", "category", "name", "count", "share"]
    assert Counter({(r["period"], r["category"]): int(r["count"]) for r in rows}) == expected
    assert sum(float(row["share"]) for row in rows) == pytest.approx(9, abs=1e-3)
    page = (run / "report.html").read_text()
    assert '"undated":24' in page
    assert '"labels":["a","b"],"totals":[160,80]' in page
