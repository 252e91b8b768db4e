"""Which categories of a new run are those of an old one, and keep their ids.

A category that the user has taught keeps its texts: the old model says which of the new rows are
its own. Any other goes to the new cluster that is most like it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from star_dist.categories.catalog import Catalog, outlier_threshold
from star_dist.corpus.shard import label_names
from star_dist.discovery.classifier import fit_head
from star_dist.discovery.clustering import centroids_of, fill_labels
from star_dist.discovery.novelty import MOST_COMPARED, is_novel
from star_dist.model.rows import untrained_part
from star_dist.run.embedded import Embedded
from star_dist.taxonomy.carrying import Predecessor
from star_dist.taxonomy.edits import name_key

MATCH_SHARE, SPLIT_SHARE = 1 / 3, 2 / 3  # Of a new category's rows, that fitted the old one
NOVEL_SHARE, FEWEST_NOVEL = 0.2, 5  # So many of a cluster's rows make a new category.
NO_GROUP = -1


class Inheritance(NamedTuple):
    """The new run's found categories. Here they go by their positions."""

    catalog: Catalog
    ids: list[int]
    next_id: int
    names: dict[int, str]  # Those that are inherited or known
    taken: list[str]  # No other category may get one of the old run's names.
    changes: dict[str, Any]


@dataclass(frozen=True)
class Overlap:
    """The same random rows of the new corpus, under the old model and under the new one."""

    old: Predecessor
    old_features: np.ndarray
    features: np.ndarray
    labels: np.ndarray
    dimension: int  # Of the new trained embedding

    def inherited(
        self, found: Catalog, known: Mapping[int, str], coarse: Sequence[str]
    ) -> Inheritance:
        """Match the `found` clusters, of which some have `known` names, with the old categories."""
        old, model = self.old, self.old.model
        before, similarities = model.choose(self.old_features)[:2]
        fitted = similarities >= (model.threshold or -1)
        clusters, count = found.choose(self.features).positions, len(found.ids)
        old_names = old.taxonomy.ids_by_name()
        known = {place: name for place, name in known.items() if name_key(name) not in old_names}
        is_own = np.isin(np.arange(count), list(known))

        is_held = np.isin(model.ids, list(old.taught()))
        is_open = fitted & ~is_held[before] & ~is_own[clusters]
        is_open &= (_shares(clusters, is_held[before], count) <= 1 / 2)[clusters]
        heirs = self._heirs(clusters, before, is_open, count)
        has_heir = np.isin(np.arange(len(is_held)), list(heirs.values()))
        is_held |= np.isin(model.ids, list(old.edited_by_a_person())) & ~has_heir
        if is_held[before[fitted]].any():
            is_new = self._is_novel(before, fitted) & ~np.isin(clusters, list(heirs))
            least = np.maximum(NOVEL_SHARE * np.bincount(clusters, minlength=count), FEWEST_NOVEL)
            is_new &= (np.bincount(clusters, is_new, count) >= least)[clusters]
            # The new head must learn where the old run put each row, which is within its label.
            placed = model.choose(self.old_features, label_names(self.labels, coarse)).positions
            groups = _groups(
                clusters, count, placed, fitted, is_held, is_new | is_own[clusters], heirs
            )
            found, places = self._regrouped(groups, coarse)
            sources = heirs | {count + place: place for place in range(len(model.ids))}
            heirs = {places[group]: own for group, own in sources.items() if group in places}
            known = {places[group]: name for group, name in known.items() if group in places}
            held = {new: model.coarse[own] for new, own in heirs.items() if is_held[own]}
            found = replace(found, coarse=[*map(held.get, found.ids, found.coarse)])
            clusters = found.choose(self.features).positions

        unused = iter(range(old.taxonomy.next_id, old.taxonomy.next_id + len(found.ids) + 1))
        ids = [model.ids[heirs[new]] if new in heirs else next(unused) for new in found.ids]
        names = {new: old.taxonomy.first_names[ids[new]] for new in heirs} | known
        changes = self._changes(found, ids, heirs, clusters, before, fitted)
        return Inheritance(found, ids, next(unused), names, old.taxonomy.names(), changes)

    def _heirs(
        self, clusters: np.ndarray, before: np.ndarray, is_open: np.ndarray, count: int
    ) -> dict[int, int]:
        """Return the old category that each cluster inherits from, by the `is_open` rows."""
        centroids = self.old.model.centroids
        overlap = _overlap(clusters[is_open], before[is_open], count, len(centroids))
        sizes = np.bincount(clusters, minlength=count).clip(min=1)
        # An old category also takes in the texts of a new topic, so overlap alone cannot tell which
        # of two is its heir. That one's texts lie around its centroid.
        means = np.zeros((count, centroids.shape[1]))
        np.add.at(means, clusters, self.old_features[:, : centroids.shape[1]])
        closeness = (1 + means / sizes[:, None] @ centroids.T) * (overlap > 0)
        # A name or a merge must not pass to a cluster that is largely about something else.
        shares = np.where(
            np.isin(self.old.model.ids, list(self.old.edited())), SPLIT_SHARE, MATCH_SHARE
        )
        closeness *= overlap >= shares * sizes[:, None]
        pairs = zip(*linear_sum_assignment(closeness, maximize=True), strict=True)
        return {int(new): int(own) for new, own in pairs if closeness[new, own]}

    def _is_novel(self, before: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Return which rows are of a kind that the old corpus lacked."""
        model, kept = self.old.model, Embedded(self.old.run.embeddings)
        if not kept.folder.files():  # A model alone knows only how far its texts lay.
            return ~fitted
        old = kept.first(MOST_COMPARED)
        width, dimension = old.shape[1], model.centroids.shape[1]
        vectors, old_vectors = (
            untrained_part(own[:, :width], dimension) for own in (self.old_features, old)
        )
        return is_novel(vectors, before, old_vectors, model.choose(old).positions)

    def _regrouped(
        self, groups: np.ndarray, coarse: Sequence[str]
    ) -> tuple[Catalog, dict[int, int]]:
        """Return a model of the rows' `groups`, and the position of each group in it."""
        rows = groups != NO_GROUP
        features, dimension = self.features[rows], self.dimension
        trained = np.ascontiguousarray(features[:, :dimension])
        labels = fill_labels(trained, self.labels[rows])
        (vectors, parents, _), positions = centroids_of(trained, labels, groups[rows])
        catalog = replace(
            Catalog.numbered(vectors, parents, coarse), head=fit_head(features, positions)
        )
        threshold = outlier_threshold(catalog.choose(self.features).similarities)
        places = dict(zip(groups[rows].tolist(), positions.tolist(), strict=True))
        return replace(catalog, threshold=threshold), places

    def _changes(
        self,
        found: Catalog,
        ids: list[int],
        heirs: dict[int, int],
        clusters: np.ndarray,
        before: np.ndarray,
        fitted: np.ndarray,
    ) -> dict[str, list[Any]]:
        """Return the content of changes.json."""
        old, names = self.old.model, self.old.taxonomy.edited(self.old.model).names
        overlap = _overlap(clusters[fitted], before[fitted], len(ids), len(old.ids))
        sizes = np.bincount(clusters, minlength=len(ids)).clip(min=1)
        changes: dict[str, list[Any]] = {"kept": [], "appeared": [], "split": [], "vanished": []}
        for new, shared in enumerate(overlap):
            is_sibling = old.coarse[shared.argmax()] == found.coarse[new]
            if new in heirs:
                changes["kept"].append(ids[new])
            elif is_sibling and shared.max() >= SPLIT_SHARE * sizes[new]:
                origin = {"from": old.ids[shared.argmax()], "from_name": names[shared.argmax()]}
                changes["split"].append({"id": ids[new], **origin})
            else:
                changes["appeared"].append({"id": ids[new]})
        for gone, shared in enumerate(overlap.T):
            if gone not in heirs.values() and old.ids[gone] not in old.emptied:
                into = ids[shared.argmax()] if shared.any() else None
                changes["vanished"].append({"id": old.ids[gone], "into": into})
        return changes


def _groups(
    clusters: np.ndarray,
    count: int,
    before: np.ndarray,
    fitted: np.ndarray,
    is_held: np.ndarray,
    is_new: np.ndarray,
    heirs: dict[int, int],
) -> np.ndarray:
    """Return each row's cluster, or its old category counted on from the last cluster.

    A cluster that is mostly the held categories' dissolves, but for its rows that are new.
    """
    olds = len(is_held)
    stands = _shares(clusters, is_held[before], count) <= 1 / 2
    stands[list(heirs)] = True
    homes = count + np.arange(olds)
    homes[list(heirs.values())] = list(heirs)
    stays = is_new | (stands[clusters] & ~is_held[before])
    groups = np.where(stays, clusters, homes[before])
    # What is left of an old category is no category, unless it is most of it or the user's.
    is_left = (groups >= count) & fitted
    is_kept = _shares(before, is_left, olds) > np.where(is_held, 0, 1 / 2)
    return np.where((groups < count) | is_kept[before], groups, NO_GROUP)


def _shares(groups: np.ndarray, marks: np.ndarray, count: int) -> np.ndarray:
    """Return the share of each group's rows that is marked."""
    return np.bincount(groups, marks, count) / np.bincount(groups, minlength=count).clip(min=1)


def _overlap(rows: np.ndarray, columns: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.bincount(rows * width + columns, minlength=height * width).reshape(height, width)
