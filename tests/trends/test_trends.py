"""Dates, periods, rises and breakdowns."""

import csv
import datetime
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet as pq

import star_dist
from star_dist.trends.periods import Periods
from star_dist.trends.rising import find_rises, find_shifts
from star_dist.trends.standing_out import find_standouts
from tests.helpers import edit_names, write_vectors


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


def test_chance_rarely_makes_a_shift_or_a_standout_and_real_ones_are_found():
    random, rates = (
        np.random.default_rng(0),
        np.outer(np.geomspace(9, 1, 12), np.geomspace(40, 1, 30)),
    )
    draws = [random.poisson(rates) for _ in range(200)]
    assert sum(bool(find_shifts(counts, [0, 1, 2])) for counts in draws) <= 5
    assert sum(bool(find_standouts(counts.T)) for counts in draws) <= 5
    rates[6:, 0] *= 0.6
    rates[3, 9] *= 2
    counts = random.poisson(rates)
    (shift,) = find_shifts(counts, [0, 1, 2])
    assert (shift.category, shift.since) == (0, 6) and shift.share < shift.earlier_share
    assert [own[:2] for own in find_standouts(counts.T)] == [(9, 3)]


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
