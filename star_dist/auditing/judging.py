"""A model's names for the audited rows, against the names that a person gave them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from star_dist.auditing.bounds import lowest_threshold, rows_needed, share, total
from star_dist.auditing.sample import answered_share, taken_share, unseen_rows
from star_dist.errors import InputError
from star_dist.model.inputs import opening_words
from star_dist.model.rows import NO_SLOT, read_assigned
from star_dist.taxonomy.edits import Audited, name_key
from star_dist.taxonomy.results import Results

FEWEST_ROWS = 5  # A category with fewer audited rows gets no figures of its own.
USUAL_PRECISION = 0.95


def require_precision(precision: float | None) -> None:
    if precision is not None and not 0.5 <= precision < 1:
        raise InputError(
            f"--precision takes a number from 0.5 to below 1, such as 0.95, not {precision:g}."
        )


@dataclass(frozen=True)
class Audit:
    """Each array has an entry for each audited row. Names are held as their `name_key`."""

    results: Results
    spelled: list[str]  # The given names themselves
    given: np.ndarray
    predicted: np.ndarray
    confidences: np.ndarray
    without_labels: Self | None = None  # The same rows, judged as if none had its coarse label

    @classmethod
    def of(cls, results: Results) -> Self | None:
        """Judge the model as if the audited texts were new, or return None if there are none."""
        rows, taxonomy = results.rows, results.taxonomy
        sample = [own for own in taxonomy.audited.values() if rows.can_read(own.row)]
        if not (sample and rows.run.embeddings.files()):
            return None
        catalog = results.catalog
        main, texts = rows.main_slots(catalog), [own.text for own in sample]
        slots = np.array([NO_SLOT if own.row is None else main[own.row] for own in sample])
        features = rows.features_of(slots, texts)[0]
        words = opening_words(rows.cleaned_of(slots, texts))
        ids, standing = taxonomy.ids_by_name(), set(results.model.ids) - set(catalog.emptied)

        def present_name(audited: Audited) -> str:
            """Follow the category through renames and merges. If it is gone, go by the name."""
            for id in (audited.id, ids.get(name_key(audited.name))):
                if id is not None and (whole := taxonomy.target(id, results.model.ids)) in standing:
                    return taxonomy.shown_name(whole)
            return audited.name

        given, labels = list(map(present_name, sample)), [own.coarse for own in sample]
        names = _keys(catalog.names)
        held, free = (
            cls(results, given, _keys(given), names[choice.positions], choice.confidences)
            for choice in (catalog.choose(features, own, words=words) for own in (labels, None))
        )
        return replace(held, without_labels=free)

    @property
    def is_right(self) -> np.ndarray:
        return self.given == self.predicted

    @property
    def accuracy(self) -> dict[str, Any]:
        value, low, high = share(int(self.is_right.sum()), len(self.given))
        return {"accuracy": value, "low": low, "high": high, "rows": len(self.given)}

    @property
    def unknown_names(self) -> Counter[str]:
        """Count the rows of each given name that no category has."""
        known = set(_keys(self.results.catalog.names))
        return Counter(name for name in self.spelled if name_key(name) not in known)

    def threshold(self, precision: float) -> float | None:
        return lowest_threshold(self.confidences, self.is_right, precision)

    def threshold_without_labels(self, precision: float) -> float | None:
        """Return the threshold for texts that come with no coarse label."""
        return (self.without_labels or self).threshold(precision)

    def figures(self, precision: float | None = None) -> dict[str, Any]:
        """Return what `audit --json` prints. The run's assignments/ must be up to date."""
        rows, taxonomy = self.results.rows, self.results.taxonomy
        return {
            **self.accuracy,
            "unknown_names": self.unknown_names.total(),
            "answered": answered_share(rows, taxonomy),
            "taken": taken_share(rows, taxonomy, len(taxonomy.audited_rows)),
            **(self._routing(precision) if precision else {}),
            "categories": self._categories(),
        }

    def _routing(self, precision: float) -> dict[str, Any]:
        threshold, coverage, more = self.threshold(precision), None, None
        if threshold is None:
            more = rows_needed(self.confidences, self.is_right, precision)
        else:
            stored = read_assigned(self.results.rows.run, [], 0).confidences.astype(np.float64)
            coverage = float(np.mean(stored[~np.isnan(stored)] >= threshold))
        return {
            "precision": precision,
            "threshold": threshold,
            "threshold_without_labels": self.threshold_without_labels(precision),
            "coverage": coverage,
            "more_rows": more,
        }

    def _categories(self) -> list[dict[str, Any]]:
        """Return each large category's precision, and how many texts truly belong in it.

        Those are its answered texts, a share of its others, and a share of all the rest.
        """
        results, entries = self.results, []
        is_unseen = unseen_rows(results.rows, results.taxonomy)
        # With several categories to a text, only the main one is audited and counted.
        sizes, unseen = Counter(results.ids.tolist()), Counter(results.ids[is_unseen].tolist())
        namesakes = defaultdict(list)
        for category in results.categories:
            namesakes[name_key(category["name"])].append(category)
        for key, own in namesakes.items():
            is_given, is_predicted = self.given == key, self.predicted == key
            if is_predicted.sum() < FEWEST_ROWS:
                continue
            size, inside = (sum(counts[c["id"]] for c in own) for counts in (sizes, unseen))
            precision, missed = (
                share(int(is_given[side].sum()), int(side.sum()))
                for side in (is_predicted, ~is_predicted)
            )
            count = total((inside, precision), (unseen.total() - inside, missed))
            entry = {"id": own[0]["id"], "name": own[0]["name"], "size": size}
            entry |= {"rows": int(is_predicted.sum()), **_named("precision", precision)}
            entries.append(entry | _named("count", [round(size - inside + n) for n in count]))
        return sorted(entries, key=lambda entry: -entry["size"])


def compared_with(before: Audit | None, now: Audit | None) -> dict[str, Any] | None:
    """Return the accuracy `now`, with the one `before` if it is of as many rows."""
    is_same = before and now and len(before.given) == len(now.given)
    earlier = before.accuracy["accuracy"] if before and is_same else None
    return {**now.accuracy, "before": earlier} if now else None


def _keys(names: list[str]) -> np.ndarray:
    return np.array([name_key(name) for name in names])


def _named(name: str, estimate: Sequence[float]) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))
