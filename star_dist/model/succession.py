"""Which categories of a new run are those of an old one, and what they inherit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from star_dist.model.names_file import Edits
from star_dist.naming.keywords import keyword_names

MATCH_SHARE, SPLIT_SHARE = 1 / 3, 2 / 3  # Of a new category's rows, that fitted the old one


@dataclass(frozen=True)
class Succession:
    """The match between old and new categories, which go by their positions here."""

    old: Edits
    overlap: np.ndarray  # Rows that fit an old category, and lie in a new one: [new, old]
    sizes: np.ndarray  # All the rows of each new one
    matches: dict[int, int]  # The old one, by the new

    @classmethod
    def find(cls, old: Edits, features: np.ndarray, positions: np.ndarray, count: int) -> Self:
        """Match by the old model's `features` of some rows, and their new `positions`."""
        centroids = old.catalog.centroids
        before, similarities = old.catalog.choose(features)[:2]
        embeddings = features[:, : centroids.shape[1]]
        fitted = similarities >= (old.catalog.threshold or -1)
        overlap = np.zeros((count, len(centroids)))
        np.add.at(overlap, (positions[fitted], before[fitted]), 1)
        sizes = np.bincount(positions, minlength=count).clip(min=1)
        # An old category also takes in the texts of a new topic, so overlap alone cannot tell which
        # of two is its heir. That one's texts lie around its centroid.
        means = np.zeros((count, centroids.shape[1]))
        np.add.at(means, positions, embeddings)
        closeness = (1 + means / sizes[:, None] @ centroids.T) * (overlap > 0)
        closeness *= overlap >= MATCH_SHARE * sizes[:, None]
        pairs = zip(*linear_sum_assignment(closeness, maximize=True), strict=True)
        return cls(old, overlap, sizes, {int(n): int(o) for n, o in pairs if closeness[n, o]})

    @property
    def next_id(self) -> int:
        return self.old.catalog.next_id + len(self.sizes) - len(self.matches)

    @property
    def ids(self) -> list[int]:
        old = self.old.catalog
        unused = iter(range(old.next_id, self.next_id))
        return [
            old.ids[self.matches[new]] if new in self.matches else next(unused)
            for new in range(len(self.sizes))
        ]

    def inherited(
        self, categories: Sequence[dict[str, Any]], known: Mapping[int, str] = {}
    ) -> list[dict[str, Any]]:
        """Return the new `categories` with their final ids, and their `known` or old names."""
        names = {new: self.old.catalog.names[old] for new, old in self.matches.items()}
        names = {new: name for new, name in names.items() if name not in known.values()} | {**known}
        others = {new: entry for new, entry in enumerate(categories) if new not in names}
        keywords, own = ([entry[key] for entry in others.values()] for key in ("keywords", "name"))
        taken = [*names.values(), *self.old.applied().names]
        names.update(zip(others, keyword_names(keywords, own, taken), strict=True))
        return [
            {**entry, "id": id, "name": names[new]}
            for new, (id, entry) in enumerate(zip(self.ids, categories, strict=True))
        ]

    def edited_rows(self, known: Mapping[int, str] = {}) -> dict[int, dict[str, str]]:
        """Return the rows of names.csv. If a merge's target is gone, another part replaces it."""
        old, rows, heads = self.old, {}, dict[int, int]()
        names = dict(zip(old.catalog.ids, old.applied().names, strict=True))
        kept = sorted(set(self.ids) & names.keys())
        for id in kept:
            target = old.target(id)
            head = heads.setdefault(target, target if target in kept else id)
            rows[id] = {**old.rows.get(id, {}), "merge_into": "" if head == id else str(head)}
            if head == id:
                rows[id] |= {"name": names[id], "description": old.cell(target, "description")}
        for new in known:
            rows.get(self.ids[new], {}).pop("name", None)
        return rows

    def changes(self, coarse: Sequence[str | None]) -> dict[str, list[Any]]:
        """Return the content of changes.json, given the new categories' labels."""
        ids, old, names = self.ids, self.old.catalog, self.old.applied().names
        changes: dict[str, list[Any]] = {"kept": [], "appeared": [], "split": [], "vanished": []}
        for new, shared in enumerate(self.overlap):
            is_sibling = old.coarse[shared.argmax()] == coarse[new]
            if new in self.matches:
                changes["kept"].append(ids[new])
            elif is_sibling and shared.max() >= SPLIT_SHARE * self.sizes[new]:
                origin = {"from": old.ids[shared.argmax()], "from_name": names[shared.argmax()]}
                changes["split"].append({"id": ids[new], **origin})
            else:
                changes["appeared"].append({"id": ids[new]})
        alive = set(map(self.old.target, changes["kept"]))
        for gone in sorted(set(range(len(old.ids))) - set(self.matches.values())):
            if old.ids[gone] in old.emptied:
                continue
            shared = self.overlap[:, gone]
            into = ids[shared.argmax()] if shared.any() else None
            # A merged category's name lives on with its other parts.
            name = (old.names if self.old.target(old.ids[gone]) in alive else names)[gone]
            changes["vanished"].append({"id": old.ids[gone], "name": name, "into": into})
        return changes
