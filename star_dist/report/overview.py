"""What the report and the review page both show of a run, with the edits in names.csv applied."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from star_dist.model.description import read_cleaner
from star_dist.model.names_file import Edits
from star_dist.model.results import unedited_categories
from star_dist.model.rows import RunRows, stored_places
from star_dist.report.figures import map_points
from star_dist.run.texts import Texts
from star_dist.teaching.answers import IGNORE, name_key
from star_dist.trends.tables import NO_CATEGORY, Trends, breakdown


def shared_part(name: str) -> str:
    """Return the style sheet or the script that both pages have."""
    return (resources.files(__package__) / name).read_text("utf-8")


@dataclass(frozen=True)
class Overview:
    rows: RunRows
    edits: Edits

    @functools.cached_property
    def categories(self) -> list[dict[str, Any]]:
        """Return the categories. The parts of a merged one take turns in its examples."""
        unedited = unedited_categories(self.rows.run)
        parts, categories = (
            {c["id"]: c["examples"] for c in unedited},
            self.edits.described(unedited),
        )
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
        run, own = self.rows.run, self.edits.catalog.ids
        stored = stored_places(run.unedited if run.unedited.categories.is_file() else run, own)[0]
        places = {id: place for place, id in enumerate(self.ids)}
        shown = [places.get(self.edits.target(id), NO_CATEGORY) for id in own]
        return np.array([*shown, NO_CATEGORY], np.int32)[stored]

    @functools.cached_property
    def confidences(self) -> np.ndarray | None:
        """Return each row's. A run that stored none needs its embeddings for them."""
        stored = stored_places(self.rows.run, [])[1]
        if stored is None and self.rows.run.embeddings.files():
            return self.rows.assigned(self.edits.applied())[1].confidences
        return stored

    @functools.cached_property
    def trends(self) -> Trends | None:
        is_dated = self.rows.record.settings.columns.date and self._texts.files()
        return Trends.count(self._texts, self.places, self.ids) if is_dated else None

    def breakdowns(self) -> list[dict[str, Any]]:
        columns = self.rows.record.settings.columns.by if self._texts.files() else ()
        return [
            {"column": column, **breakdown(self._texts, f"by-{number}", self.places, self.ids)}
            for number, column in enumerate(columns)
        ]

    def points(self) -> dict[str, Any] | None:
        """Return the map's points, each with its row, its category and its text."""
        if points := map_points(self.rows, self.places, self.edits.catalog.found):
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
