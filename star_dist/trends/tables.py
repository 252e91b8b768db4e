"""Each category's rows by period and by the user's columns, counted from a finished run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from star_dist.corpus.columns import column_key
from star_dist.corpus.writer import write_tables
from star_dist.run.texts import Texts
from star_dist.storage import Location
from star_dist.trends.periods import Periods, period_starts
from star_dist.trends.rising import find_rises

SHOWN_VALUES = 10
OTHER, EMPTY = "(other)", "(empty)"
NO_CATEGORY = -1


@dataclass(frozen=True)
class Trends:
    ids: list[int]
    periods: Periods
    starts: np.ndarray  # Those of the periods, and of any others that have a stray date
    counts: np.ndarray  # [starts, ids]
    undated: np.ndarray  # [ids]

    @classmethod
    def count(cls, texts: Texts, places: np.ndarray, ids: list[int]) -> Self | None:
        """Count the rows. `places` has each one's place in `ids`, or `NO_CATEGORY`."""
        parts = [table["date"].to_numpy() for table in texts.tables(["date"])]
        days, places = np.concatenate(parts)[places != NO_CATEGORY], places[places != NO_CATEGORY]
        is_dated = ~np.isnat(days)
        if not is_dated.any():
            return None
        periods = Periods.covering(days[is_dated])
        own = period_starts(days[is_dated], periods.unit)
        starts = np.union1d(periods.starts, own)
        counts = np.zeros((len(starts), len(ids)), np.int64)
        np.add.at(counts, (np.searchsorted(starts, own), places[is_dated]), 1)
        return cls(ids, periods, starts, counts, np.bincount(places[~is_dated], minlength=len(ids)))

    def write(self, file: Location, categories: Sequence[Mapping[str, Any]]) -> None:
        """Write trends.csv. A share is of all the dated texts of its period."""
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
        starts = self.periods.starts.astype(str).tolist()
        return {
            "unit": self.periods.unit,
            "periods": starts,
            "is_part": self.periods.is_part.tolist(),
            "totals": counts.sum(axis=1).tolist(),
            "counts": dict(zip(self.ids, counts.T.tolist(), strict=True)),
            "undated": int(self.undated.sum()),
            "undated_by_category": dict(zip(self.ids, self.undated.tolist(), strict=True)),
            "stray": int(self.counts.sum() - counts.sum()),
            "rises": [
                {
                    **rise._asdict(),
                    "id": self.ids[rise.category],
                    "since": starts[rise.since],
                    "is_new": rise.is_new,
                }
                for rise in find_rises(counts)
                if self.ids[rise.category] not in ignored
            ],
        }


def breakdown(texts: Texts, column: str, places: np.ndarray, ids: list[int]) -> dict[str, Any]:
    """Count each category's rows for the commonest values of a `column`, and for all the others.

    Values that differ only in case are one, in their commonest spelling.
    """
    spellings: Counter[str] = Counter()
    for table in texts.tables(["row", column]):
        values = table[column].filter(places[table["row"].to_numpy()] != NO_CATEGORY)
        spellings.update(
            {e["values"]: e["counts"] for e in values.drop_null().value_counts().to_pylist()}
        )
    sizes, names = Counter[str](), dict[str, str]()
    for value, count in spellings.most_common():
        sizes[column_key(value)] += count
        names.setdefault(column_key(value), value)
    shown = {key: place for place, (key, _) in enumerate(sizes.most_common(SHOWN_VALUES))}
    counts = np.zeros((len(ids), len(shown) + 2), np.int64)
    for table in texts.tables(["row", column]):
        own = places[table["row"].to_numpy()]
        found = np.array(
            [
                len(shown) + 1 if value is None else shown.get(column_key(value), len(shown))
                for value in table[column].to_pylist()
            ]
        )
        np.add.at(counts, (own[own != NO_CATEGORY], found[own != NO_CATEGORY]), 1)
    labels, is_used = [*(names[key] for key in shown), OTHER, EMPTY], counts.sum(axis=0) > 0
    return {
        "labels": [label for label, used in zip(labels, is_used, strict=True) if used],
        "totals": counts.sum(axis=0)[is_used].tolist(),
        "counts": dict(zip(ids, counts[:, is_used].tolist(), strict=True)),
    }
