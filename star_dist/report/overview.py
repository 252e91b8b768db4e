"""What the report and the review page both show of a run, with its edits applied."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from star_dist.auditing.judging import USUAL_PRECISION, Audit
from star_dist.auditing.wording import summary_lines
from star_dist.model.description import read_cleaner
from star_dist.model.rows import RunRows, read_assigned
from star_dist.model.totals import UNSURE
from star_dist.report.figures import map_points
from star_dist.run.texts import Texts
from star_dist.taxonomy.edits import IGNORE, name_key
from star_dist.taxonomy.results import Results
from star_dist.trends.tables import NO_CATEGORY, Breakdown, Counted, Trends

TYPICAL_TEXTS, READABLE_CHARACTERS = 10, range(30, 200)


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

    @functools.cached_property
    def ids(self) -> list[int]:
        return [category["id"] for category in self.categories]

    @functools.cached_property
    def ignored(self) -> list[int]:
        return [c["id"] for c in self.categories if name_key(c["name"]) == IGNORE]

    @functools.cached_property
    def by_id(self) -> dict[int, dict[str, Any]]:
        return dict(zip(self.ids, self.categories, strict=True))

    @functools.cached_property
    def by_size(self) -> list[dict[str, Any]]:
        """Return the categories that are not ignored, from the largest."""
        counted = (own for own in self.categories if name_key(own["name"]) != IGNORE)
        return sorted(counted, key=lambda category: -category["size"])

    @functools.cached_property
    def themes(self) -> list[dict[str, Any]]:
        """Return each theme's `name`, `coarse` label, `size` and `ids`, from the largest."""
        members = defaultdict(list)
        for category in (own for own in self.by_size if own.get("theme")):
            members[category["theme"], category["coarse"]].append(category["id"])
        themes = (
            {"name": name, "coarse": label, "ids": ids}
            | {"size": sum(self.by_id[id]["size"] for id in ids)}
            for (name, label), ids in members.items()
        )
        return sorted(themes, key=lambda theme: -theme["size"])

    @functools.cached_property
    def places(self) -> np.ndarray:
        """Return the place in `categories` of each row's, or `NO_CATEGORY` if it has no text."""
        return self._places_of(self.results.assigned.positions)

    @functools.cached_property
    def counted(self) -> Counted:
        """Return what the sizes count: the rows, or their mentions."""
        if mentions := self.results.mentions:
            return Counted(mentions.rows, self._places_of(mentions.positions))
        rows = np.flatnonzero(self.places != NO_CATEGORY)
        return Counted(rows, self.places[rows])

    @property
    def noun(self) -> str:
        """Name what is `counted`."""
        return "mentions" if self.rows.record.data.passages else "texts"

    def _places_of(self, positions: np.ndarray) -> np.ndarray:
        places = {id: place for place, id in enumerate(self.ids)}
        shown = [places.get(id, NO_CATEGORY) for id in self.results.catalog.ids]
        return np.array([*shown, NO_CATEGORY], np.int32)[positions]

    @functools.cached_property
    def confidences(self) -> np.ndarray | None:
        """Return that of each entry of `counted`. A run without embeddings may have none."""
        if mentions := self.results.mentions:
            return mentions.confidences
        stored = read_assigned(self.rows.run, [], len(self.places)).confidences[self.counted.rows]
        return None if np.isnan(stored).all() else np.nan_to_num(stored, nan=1)

    @functools.cached_property
    def unsure(self) -> Counter[int]:
        """Count the entries of each id that have a low confidence."""
        return Counter(np.array(self.ids)[self.counted.places[self._unsure_entries]].tolist())

    def least_sure(self, count: int) -> dict[int, list[str]]:
        """Return for each id the texts of its `count` least sure entries, if they are unsure."""
        unsure, places, texts = self._unsure_entries, self.counted.places, defaultdict(list)
        chosen = np.concatenate([unsure[places[unsure] == n][:count] for n in range(len(self.ids))])
        for place, text in zip(places[chosen], self._readable(chosen), strict=True):
            texts[self.ids[place]].append(text)
        return texts

    def typical_texts(self, ids: list[int], among: np.ndarray | bool = True) -> list[str]:
        """Return typical texts `among` some entries, of the category most central to `ids`."""
        catalog, sizes = self.results.catalog, [self.by_id[id]["size"] for id in ids]
        centroids = catalog.centroids[[self.results.model.ids.index(id) for id in ids]]
        (rows, places), mentions = self.counted, self.results.mentions
        similarities = (
            mentions.similarities if mentions else self.results.assigned.similarities[rows]
        )
        for id in np.array(ids)[np.argsort(-centroids @ (sizes @ centroids))].tolist():
            if len(own := np.flatnonzero((places == self.ids.index(id)) & among)):
                own = own[np.argsort(-similarities[own], kind="stable")][:TYPICAL_TEXTS]
                texts = [*filter(None, self._readable(own))]
                texts = texts or self.by_id[id]["examples"] * (among is True)
                return sorted(texts, key=lambda text: len(text) not in READABLE_CHARACTERS)
        return []

    def quoted(self, entries: np.ndarray) -> list[str]:
        """Return the text of some entries of `counted`, which for a mention is its passage."""
        texts = self.rows.take(self.counted.rows[entries])["text"].fill_null("").to_pylist()
        passages, mentions = self.rows.passages, self.results.mentions
        if passages and mentions:
            return list(map(passages.quote, mentions.passages[entries], texts))
        return texts

    @functools.cached_property
    def trends(self) -> Trends | None:
        is_dated = self.rows.record.settings.columns.date and self._texts.files()
        return Trends.count(self._texts, self.counted, self.ids) if is_dated else None

    @functools.cached_property
    def drawn_trends(self) -> dict[str, Any] | None:
        return self.trends.content(self.ignored) | {"noun": self.noun} if self.trends else None

    @functools.cached_property
    def theme_trends(self) -> dict[str, Any] | None:
        """Return the same for the `themes`, by their places."""
        groups = [theme["ids"] for theme in self.themes]
        if not (self.trends and groups):
            return None
        return self.trends.grouped(groups).content([len(groups)]) | {"noun": self.noun}

    def audit(self) -> dict[str, Any] | None:
        """Return the figures of the audited rows, with `lines` that put them in words."""
        audit = Audit.of(self.results)
        figures = audit.figures(USUAL_PRECISION) if audit else None
        return figures and {**figures, "lines": list(summary_lines(figures))}

    @functools.cached_property
    def by_values(self) -> list[Breakdown]:
        count = len(self.rows.record.settings.columns.by) if self._texts.files() else 0
        return [
            Breakdown.count(self._texts, f"by-{n}", self.counted, self.ids) for n in range(count)
        ]

    def breakdowns(self) -> list[dict[str, Any]]:
        pairs = zip(self.rows.record.settings.columns.by, self.by_values, strict=False)
        return [
            {"column": column, "noun": self.noun, **own.content(self.ignored)}
            for column, own in pairs
        ]

    def points(self) -> dict[str, Any] | None:
        """Return the map's points, each with its row, its category and its text."""
        if not self.rows.run.embeddings.files():
            return None
        places = self._places_of(self.results.of_slots.positions)
        if points := map_points(self.rows, places, self.results.model):
            slots = points.pop("slots")
            points["rows"] = self.rows.first_rows[slots].tolist()
            points["ids"] = np.array(self.ids)[places[slots]].tolist()
            texts = self.rows.quotes(slots)["text"].fill_null("").to_pylist()
            points["texts"] = list(map(self.unwrapped, texts))
        return points

    @functools.cached_property
    def unwrapped(self) -> Callable[[str], str]:
        """Return a function that leaves of a text what is worth reading."""
        return read_cleaner(self.rows.run.finished_model()).unwrapped

    def _readable(self, entries: np.ndarray) -> list[str]:
        if not self._texts.files():
            return [""] * len(entries)
        return list(map(self.unwrapped, self.quoted(entries)))

    @functools.cached_property
    def _unsure_entries(self) -> np.ndarray:
        """Return the entries that have a low confidence, from the lowest."""
        if self.confidences is None:
            return np.empty(0, np.int64)
        entries = np.flatnonzero(self.confidences < UNSURE)
        return entries[np.argsort(self.confidences[entries], kind="stable")]

    @property
    def _texts(self) -> Texts:
        return Texts(self.rows.run.texts)
