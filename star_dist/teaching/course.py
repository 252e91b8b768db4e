"""The catalog that follows from a run's found categories, its answers and its splits.

It depends on nothing else, and not on the order in which the answers came.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from star_dist.categories.catalog import Catalog
from star_dist.categories.lessons import Lessons, key_of
from star_dist.corpus.shard import NO_LABEL
from star_dist.model.names_file import Edits
from star_dist.model.rows import RunRows
from star_dist.teaching.answers import IGNORE, Answer, name_key
from star_dist.teaching.memory import Memory
from star_dist.teaching.pool import Pool
from star_dist.teaching.splitting import with_split
from star_dist.teaching.spreading import spread

CONTEXT_ROWS, ANSWERED_CATEGORY_ROWS = 4000, 9000
MOST_SPREAD_ANSWERS = 3000  # The others still get their answers, and do not move other texts.

Embed = Callable[[list[str]], tuple[np.ndarray, list[str]]]
"""Gives the features of some texts, and the texts as they are cleaned."""


class Read(NamedTuple):
    """What the model reads of some answered texts."""

    features: np.ndarray
    labels: np.ndarray
    cleaned: list[str]
    keys: list[int]


def read_texts(answers: Sequence[Answer], rows: RunRows, dimension: int, embed: Embed) -> Read:
    """Take the features that the run has kept, and embed the texts that are not in it."""
    inside = np.array([answer.row is not None for answer in answers], bool)
    slots = rows.slots[[answer.row for answer in answers if answer.row is not None]]
    kept, codes = rows.features(slots)
    features = np.empty((len(answers), kept.shape[1]), np.float32)
    labels, cleaned = np.full(len(answers), NO_LABEL), np.empty(len(answers), object)
    features[inside], labels[inside], cleaned[inside] = kept, codes, rows.cleaned(slots)
    if not inside.all():
        new, cleaned[~inside] = embed([answer.text for answer in answers if answer.row is None])
        features[~inside] = new[:, : kept.shape[1]]
    if rows.has_vectors:
        keys = [key_of(vector.tobytes()) for vector in features[:, dimension:]]
    else:
        keys = [key_of(answer.text, rows.key_characters) for answer in answers]
    return Read(features, labels, cleaned.tolist(), keys)


@dataclass(frozen=True)
class Course:
    rows: RunRows
    found: Catalog
    found_positions: np.ndarray  # Of each slot
    edits: Edits  # Over the model as it is now
    memory: Memory

    def ids_of(self, answers: Sequence[Answer], read: Read) -> list[int]:
        """Return the category that each answer names. A new name gets an id for good."""
        shown, own = self.edits.applied(), self.edits.catalog
        current: dict[str, int] = {}
        for id, name in sorted(
            zip(shown.ids, shown.names, strict=True), key=lambda e: e[0] in own.emptied
        ):
            current.setdefault(name_key(name), id)
        original = {name_key(name): id for id, name in zip(own.ids, own.names, strict=True)}
        names = dict(zip(own.ids, map(name_key, shown.names), strict=True))
        ids, used = [], {name_key(answer.name) for answer in answers}
        # A name that only stood for a found category is free again once no answer has it.
        self.memory.ids = {
            key: id
            for key, id in self.memory.ids.items()
            if key in used or id not in self.found.ids
        }
        for answer, position in zip(
            answers, self.found.choose(read.features).positions, strict=True
        ):
            key, before = name_key(answer.name), self.found.ids[position]
            known = (ids[key] for ids in (current, self.memory.ids, original) if key in ids)
            earlier = next(known, None)
            id = self.memory.new_id() if earlier is None else earlier
            if earlier is None or key != IGNORE:  # A category may be ignored only for a while.
                self.memory.ids[key] = id
            # The parts of a merged category share its name, and each keeps its own texts.
            ids.append(before if names[before] == key or self.edits.target(before) == id else id)
        return ids

    def catalog(self, answers: Sequence[Answer], read: Read, ids: list[int]) -> Catalog:
        """Return the found categories with the answers laid over them, and then the splits."""
        found, parents = self.found, self._parents(ids)
        lessons = Lessons(len(found.ids), key_characters=self.rows.key_characters)
        catalog = replace(found, lessons=lessons, next_id=self.memory.next_id, places=None)
        roots = [_root(id, parents) for id in ids]
        names = _new_names(answers, ids, roots, set(found.ids))
        order = _spread_order(read.keys, roots)
        if answers:
            catalog = _extended(catalog, names)
            catalog = self._answered(catalog, self._pool(read, order), [roots[n] for n in order])
        for split in self.memory.splits:
            if split.ids[0] in catalog.ids and split.ids[1] in parents:
                catalog = with_split(catalog, split, self.edits)
        divided = {root for id, root in zip(ids, roots, strict=True) if id != root}
        if about_parts := [n for n in order if roots[n] in divided]:
            pool = self._pool(read, about_parts, catalog)
            catalog = self._answered(catalog, pool, [ids[n] for n in about_parts], are_new=False)
        assert catalog.lessons
        places = {id: place for place, id in enumerate(catalog.ids)}
        pins = {key: places[id] for key, id in zip(read.keys, ids, strict=True)}
        emptied = sorted(set(catalog.emptied) - set(ids))
        return replace(catalog, lessons=replace(catalog.lessons, pins=pins, emptied=emptied))

    def _parents(self, ids: list[int]) -> dict[int, int]:
        """Return the category that each part was split from, for the splits that still apply."""
        parts = {id for split in self.memory.splits for id in split.ids[1:]}
        present, parents = (
            {*self.found.ids, *(id for id in ids if id not in parts)},
            dict[int, int](),
        )
        for split in self.memory.splits:
            if split.ids[0] in present:
                present.update(split.ids)
                parents |= dict.fromkeys(split.ids[1:], split.ids[0])
        return parents

    def _pool(self, read: Read, order: list[int], catalog: Catalog | None = None) -> Pool:
        """Return some of all the slots, more of the answered categories', and then the answers."""
        sources = self.found.choose(read.features[order]).positions
        concerned = np.flatnonzero(np.isin(self.found_positions, sources))[:ANSWERED_CATEGORY_ROWS]
        slots = np.union1d(np.arange(min(CONTEXT_ROWS, len(self.found_positions))), concerned)
        features, labels = self.rows.features(slots)
        texts, answered = self.rows.cleaned(slots), {read.features[n].tobytes() for n in order}
        others = np.flatnonzero([vector.tobytes() not in answered for vector in features])
        return Pool.of(
            self.rows,
            catalog or self.found,
            np.concatenate([features[others], read.features[order]]),
            np.append(labels[others], read.labels[order]),
            [*(texts[n] for n in others), *(read.cleaned[n] for n in order)],
        )

    def _answered(
        self, catalog: Catalog, pool: Pool, ids: list[int], are_new: bool = True
    ) -> Catalog:
        """Add the step for the pool's last rows, and place the categories that they have made."""
        assert catalog.lessons
        places = {id: place for place, id in enumerate(catalog.ids)}
        answered = np.arange(len(pool.texts) - len(ids), len(pool.texts))
        is_made = (np.arange(len(places)) >= catalog.found) & are_new
        is_ignored = np.array([name == IGNORE for name in catalog.names])
        result = spread(pool, answered, np.array([places[id] for id in ids]), is_made & ~is_ignored)
        centroids, coarse = catalog.centroids.copy(), list(catalog.coarse)
        labels = list(self.rows.record.data.coarse)
        for place in np.flatnonzero(is_made):
            members = result.positions == place
            centroids[place] = normalize(pool.features[members, : pool.dimension].sum(axis=0)[None])
            if labels and not is_ignored[place]:
                coarse[place] = labels[Counter(pool.labels[members].tolist()).most_common(1)[0][0]]
        emptied = [*catalog.emptied, *(catalog.ids[place] for place in result.emptied)]
        lessons = replace(
            catalog.lessons, steps=[*catalog.lessons.steps, result.step], emptied=emptied
        )
        return replace(catalog, centroids=centroids, coarse=coarse, lessons=lessons)


def _root(id: int, parents: dict[int, int]) -> int:
    return _root(parents[id], parents) if id in parents else id


def _new_names(
    answers: Sequence[Answer], ids: list[int], roots: list[int], found: set[int]
) -> dict[int, str]:
    """Return the commonest spelling for each category that the answers make, in order of name."""
    spellings: dict[int, Counter[str]] = defaultdict(Counter)
    for answer, id, root in zip(answers, ids, roots, strict=True):
        if id == root and id not in found:
            spellings[id][answer.name] += 1
    names = {id: min(own, key=lambda name: (-own[name], name)) for id, own in spellings.items()}
    return dict(sorted(names.items(), key=lambda entry: name_key(entry[1])))


def _extended(catalog: Catalog, names: dict[int, str]) -> Catalog:
    blank = np.zeros((len(names), catalog.centroids.shape[1]), np.float32)
    return replace(
        catalog,
        centroids=np.concatenate([catalog.centroids, blank]),
        ids=[*catalog.ids, *names],
        names=[*catalog.names, *names.values()],
        coarse=[*catalog.coarse, *[None] * len(names)],
    )


def _spread_order(keys: list[int], ids: list[int]) -> list[int]:
    """Return the answers to spread, by their keys. Each name has a turn before any has two."""
    seen: Counter[int] = Counter()
    turns = []
    for number in sorted(range(len(keys)), key=keys.__getitem__):
        seen[ids[number]] += 1
        turns.append((seen[ids[number]], keys[number], number))
    return [number for *_, number in sorted(turns)[: max(MOST_SPREAD_ANSWERS, len(seen))]]
