"""Each category's rows by period and by the user's columns, counted from a finished run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from star_dist.corpus.columns import column_key
from star_dist.corpus.writer import write_tables
from star_dist.run.texts import Texts
from star_dist.storage import Location
from star_dist.trends.periods import Periods, period_starts
from star_dist.trends.rising import Rise, find_rises, find_shifts
from star_dist.trends.standing_out import FEWEST_TEXTS, find_standouts

USUAL_VALUES, MOST_VALUES = 10, 60  # Past the first number, a rare value is not shown.
WATCHED = 3  # This many of the largest categories are tested for a shift.
OTHER, EMPTY = "(other)", "(empty)"
NO_CATEGORY = -1


class Counted(NamedTuple):
    """An entry for each row that has a text, or under `--several` for each mention, in order."""

    rows: np.ndarray
    places: np.ndarray  # That of its category, among the ids

    def rows_in(self, table: pa.Table) -> np.ndarray:
        """Return where the entries stand in a table of consecutive rows."""
        first = table["row"][0].as_py()
        return self.rows[slice(*np.searchsorted(self.rows, [first, first + len(table)]))] - first


@dataclass(frozen=True)
class Trends:
    ids: list[int]
    periods: Periods
    starts: np.ndarray  # Those of the periods, and of any others that have a stray date
    counts: np.ndarray  # [starts, ids]
    undated: np.ndarray  # [ids]
    days: np.ndarray  # Of each row

    @classmethod
    def count(cls, texts: Texts, counted: Counted, ids: list[int]) -> Self | None:
        of_rows = np.concatenate([table["date"].to_numpy() for table in texts.tables(["date"])])
        days, places = of_rows[counted.rows], counted.places
        is_dated = ~np.isnat(days)
        if not is_dated.any():
            return None
        periods = Periods.covering(days[is_dated])
        own = period_starts(days[is_dated], periods.unit)
        starts = np.union1d(periods.starts, own)
        counts = np.zeros((len(starts), len(ids)), np.int64)
        np.add.at(counts, (np.searchsorted(starts, own), places[is_dated]), 1)
        undated = np.bincount(places[~is_dated], minlength=len(ids))
        return cls(ids, periods, starts, counts, undated, of_rows)

    def grouped(self, groups: Sequence[Sequence[int]]) -> Self:
        """Return the trends of some groups of ids, by their places. A last one has the rest."""
        is_in = np.array([np.isin(self.ids, own) for own in groups])
        is_in = np.vstack([is_in, ~is_in.any(axis=0)]).T
        ids = list(range(len(groups) + 1))
        return replace(self, ids=ids, counts=self.counts @ is_in, undated=self.undated @ is_in)

    def write(self, file: Location, categories: Sequence[Mapping[str, Any]]) -> None:
        """Write trends.csv. A share is of all the dated texts, or mentions, of its period."""
        shares = self.counts / self.counts.sum(axis=1, keepdims=True).clip(min=1)
        table = pa.table(
            {
                "period": np.repeat(self.starts.astype(str), len(self.ids)),
                "category": self.ids * len(self.starts),
                "name": [category["name"] for category in categories] * len(self.starts),
                "count": self.counts.ravel(),
                "share": shares.ravel().round(6),
            }
        )
        if themes := [category["theme"] for category in categories if "theme" in category]:
            table = table.append_column("theme", pa.array(themes * len(self.starts), pa.string()))
        write_tables(file, table.schema, [table])

    def content(self, ignored: Sequence[int] = ()) -> dict[str, Any]:
        """Return what the report and the review page draw. The `ignored` ids are never flagged."""
        counts = self.counts[np.isin(self.starts, self.periods.starts)]
        starts, names = self.periods.starts.astype(str).tolist(), self.periods.names()
        by_size = np.argsort(-self.counts.sum(axis=0) - self.undated, kind="stable").tolist()
        largest = [place for place in by_size if self.ids[place] not in ignored]

        def described(changes: list[Rise]) -> list[dict[str, Any]]:
            return [
                own._asdict()
                | {"id": self.ids[own.category], "is_new": own.is_new}
                | {"since": starts[own.since], "period": names[own.since]}
                for own in changes
                if self.ids[own.category] not in ignored
            ]

        return {
            "unit": self.periods.unit,
            "periods": names,
            "is_part": self.periods.is_part.tolist(),
            "totals": counts.sum(axis=1).tolist(),
            "counts": dict(zip(self.ids, counts.T.tolist(), strict=True)),
            "undated": int(self.undated.sum()),
            "undated_by_category": dict(zip(self.ids, self.undated.tolist(), strict=True)),
            "stray": int(self.counts.sum() - counts.sum()),
            "rises": described(find_rises(counts)),
            "shifts": described(find_shifts(counts, largest[:WATCHED])),
        }


@dataclass(frozen=True)
class Breakdown:
    ids: list[int]
    labels: list[str]  # The commonest values, and then `OTHER` and `EMPTY` if any row has those
    counts: np.ndarray  # [ids, labels]
    of_rows: np.ndarray  # The place of each row's value in `labels`

    @classmethod
    def count(cls, texts: Texts, column: str, counted: Counted, ids: list[int]) -> Self:
        """Count the rows. Values that differ only in case are one, in their commonest spelling."""
        spellings: Counter[str] = Counter()
        for table in texts.tables(["row", column]):
            values = table[column].take(counted.rows_in(table))
            spellings.update(
                {e["values"]: e["counts"] for e in values.drop_null().value_counts().to_pylist()}
            )
        sizes, names = Counter[str](), dict[str, str]()
        for value, count in spellings.most_common():
            sizes[column_key(value)] += count
            names.setdefault(column_key(value), value)
        shown = {
            key: place
            for place, (key, size) in enumerate(sizes.most_common(MOST_VALUES))
            if place < USUAL_VALUES or size >= FEWEST_TEXTS
        }
        cells = (value for table in texts.tables([column]) for value in table[column].to_pylist())
        found = np.fromiter(
            (len(shown) + 1 if v is None else shown.get(column_key(v), len(shown)) for v in cells),
            np.int8,
        )
        counts = np.zeros((len(ids), len(shown) + 2), np.int64)
        np.add.at(counts, (counted.places, found[counted.rows]), 1)
        labels, is_used = [*(names[key] for key in shown), OTHER, EMPTY], counts.sum(axis=0) > 0
        labels = [label for label, used in zip(labels, is_used, strict=True) if used]
        return cls(ids, labels, counts[:, is_used], (is_used.cumsum(dtype=np.int8) - 1)[found])

    def content(self, ignored: Sequence[int] = ()) -> dict[str, Any]:
        """Return what the two pages show. The `ignored` ids never stand out."""
        return {
            "labels": self.labels,
            "totals": self.counts.sum(axis=0).tolist(),
            "counts": dict(zip(self.ids, self.counts.tolist(), strict=True)),
            "standouts": [
                {**own._asdict(), "id": self.ids[own.category]}
                for own in find_standouts(self.counts)
                if self.ids[own.category] not in ignored
                and self.labels[own.value] not in (OTHER, EMPTY)
            ],
        }
