"""What the report and the review page both show of a run, with its edits applied."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from star_dist.auditing.judging import USUAL_PRECISION, Audit
from star_dist.auditing.wording import summary_lines
from star_dist.model.description import read_cleaner
from star_dist.model.rows import RunRows, read_assigned
from star_dist.report.figures import map_points
from star_dist.run.texts import Texts
from star_dist.taxonomy.edits import IGNORE, name_key
from star_dist.taxonomy.results import Results
from star_dist.trends.tables import NO_CATEGORY, Trends, breakdown


def shared_part(name: str) -> str:
    """Return the style sheet or the script that both pages have."""
    return (resources.files(__package__) / name).read_text("utf-8")


@dataclass(frozen=True)
class Overview:
    results: Results

    @property
    def rows(self) -> RunRows:
        return self.results.rows

    @functools.cached_property
    def categories(self) -> list[dict[str, Any]]:
        """Return the categories. The parts of a merged one take turns in its examples."""
        parts = {part["id"]: part["examples"] for part in self.results.parts}
        categories = [dict(category) for category in self.results.categories]
        for whole in (category for category in categories if "merged" in category):
            turns = itertools.zip_longest(*(parts[id] for id in (whole["id"], *whole["merged"])))
            whole["examples"] = list(dict.fromkeys(filter(None, itertools.chain(*turns))))
        return categories

    @property
    def ids(self) -> list[int]:
        return [category["id"] for category in self.categories]

    @property
    def ignored(self) -> list[int]:
        return [c["id"] for c in self.categories if name_key(c["name"]) == IGNORE]

    @functools.cached_property
    def places(self) -> np.ndarray:
        """Return the place in `categories` of each row's, or `NO_CATEGORY` if it has no text."""
        places = {id: place for place, id in enumerate(self.ids)}
        shown = [places.get(id, NO_CATEGORY) for id in self.results.catalog.ids]
        return np.array([*shown, NO_CATEGORY], np.int32)[self.results.assigned.positions]

    @functools.cached_property
    def confidences(self) -> np.ndarray | None:
        """Return each row's, as it was last written. A run without embeddings may have none."""
        stored = read_assigned(self.rows.run, [], len(self.places)).confidences
        return None if np.isnan(stored).all() else np.nan_to_num(stored, nan=1)

    @functools.cached_property
    def trends(self) -> Trends | None:
        is_dated = self.rows.record.settings.columns.date and self._texts.files()
        return Trends.count(self._texts, self.places, self.ids) if is_dated else None

    def audit(self) -> dict[str, Any] | None:
        """Return the figures of the audited rows, with `lines` that put them in words."""
        audit = Audit.of(self.results)
        figures = audit.figures(USUAL_PRECISION) if audit else None
        return figures and {**figures, "lines": list(summary_lines(figures))}

    def breakdowns(self) -> list[dict[str, Any]]:
        columns = self.rows.record.settings.columns.by if self._texts.files() else ()
        return [
            {"column": column, **breakdown(self._texts, f"by-{number}", self.places, self.ids)}
            for number, column in enumerate(columns)
        ]

    def points(self) -> dict[str, Any] | None:
        """Return the map's points, each with its row, its category and its text."""
        if points := map_points(self.rows, self.places, self.results.model):
            rows = np.array(points["rows"])
            points["ids"] = np.array(self.ids)[self.places[rows]].tolist()
            texts = self.rows.take(rows)["text"].fill_null("").to_pylist()
            points["texts"] = list(map(self.unwrapped, texts))
        return points

    @functools.cached_property
    def unwrapped(self) -> Callable[[str], str]:
        """Return a function that leaves of a text what is worth reading."""
        return read_cleaner(self.rows.run.finished_model()).unwrapped

    @property
    def _texts(self) -> Texts:
        return Texts(self.rows.run.texts)
