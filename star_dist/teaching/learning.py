"""The taught model that follows from a run's found categories, its answers and its splits."""

import functools
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from star_dist.categories.catalog import Catalog
from star_dist.categories.taught import TaughtSteps, key_of
from star_dist.corpus.shard import NO_LABEL
from star_dist.errors import InputError
from star_dist.model.description import read_found
from star_dist.model.inputs import opening_words
from star_dist.model.rows import RunRows
from star_dist.taxonomy.edits import IGNORE, TextKey, name_key
from star_dist.taxonomy.state import Taxonomy
from star_dist.teaching.answered import answered_slots
from star_dist.teaching.pool import Pool
from star_dist.teaching.rounds import Stage, joined
from star_dist.teaching.splitting import with_split
from star_dist.teaching.spreading import Spread, follow, spread

CONTEXT_ROWS, ANSWERED_CATEGORY_ROWS, SEARCHED_ROWS = 4000, 9000, 200_000
ONE_LABEL_SHARE = 0.8  # A new category with less of its texts under one label is open to all.


class AnsweredTexts(NamedTuple):
    """What the model reads of some answered texts."""

    numbers: dict[TextKey, int]  # Each one's place in the other fields
    features: np.ndarray
    labels: np.ndarray
    cleaned: list[str]
    pins: list[int]  # The keys by which the model knows them


@dataclass(frozen=True)
class Learner:
    rows: RunRows
    taxonomy: Taxonomy

    def learned(self, stages: list[Stage], done: int, model: Catalog) -> Catalog:
        """Return the model after all the `stages`, given the `model` after the first `done`."""
        for number, stage in list(enumerate(stages))[done:]:
            if not number:
                model = self._anew(stage)
            elif stage.splits:
                model = functools.reduce(with_split, stage.splits, model)
            else:
                model = self._corrected(model, stage, joined(stages[: number + 1]))
                model = self._extended(model, self._ids(stage.audited))
        ids = self._ids(self.taxonomy.certain)
        assert model.taught
        places = {id: place for place, id in enumerate(model.ids)}
        pins = {self._texts.pins[number]: places[id] for number, id in ids.items()}
        emptied = sorted(set(model.emptied) - set(ids.values()))
        taught = replace(model.taught, pins=pins, emptied=emptied)
        return replace(model, taught=taught, next_id=self.taxonomy.next_id)

    def _ids(self, answers: dict[TextKey, int]) -> dict[int, int]:
        """Return the category of each answer that the model can read, by the answer's number."""
        numbers = self._texts.numbers
        return {numbers[key]: id for key, id in answers.items() if key in numbers}

    def _anew(self, stage: Stage) -> Catalog:
        """Learn some answers and splits from the found categories, whatever their order was.

        An answer about a part first speaks for the category that was split, and then for the part.
        """
        model = replace(self._found, taught=TaughtSteps(len(self._found.ids)), places=None)
        ids, roots = self._ids(stage.answers), dict[int, int]()
        for split in stage.splits:
            roots |= dict.fromkeys(split.ids[1:], roots.get(split.ids[0], split.ids[0]))
        rooted = {number: roots.get(id, id) for number, id in ids.items()}
        model = self._spread(model, rooted)
        audited = self._ids(stage.audited)  # One of them may have made a category that was split.
        model = self._extended(model, {n: id for n, id in audited.items() if id not in roots})
        model = functools.reduce(with_split, stage.splits, model)
        divided = {roots[id] for id in ids.values() if id in roots}
        return self._spread(model, {n: id for n, id in ids.items() if rooted[n] in divided})

    def _spread(self, model: Catalog, ids: dict[int, int]) -> Catalog:
        """Add the step that spreads some answers, and the categories that they make."""
        if not ids:
            return model
        order, known = np.array(_spread_order(ids, self._texts.pins)), len(model.ids)
        model = self._extended(model, ids)
        places = {id: place for place, id in enumerate(model.ids)}
        pool, answered = self._pool(model, order, order)
        is_new = [place >= known and name != IGNORE for place, name in enumerate(model.names)]
        answers = np.array([places[ids[number]] for number in order])
        return self._with_step(
            model, known, pool, spread(pool, answered, answers, np.array(is_new))
        )

    def _corrected(self, model: Catalog, stage: Stage, everything: Stage) -> Catalog:
        """Add what learning `everything` anew would change, where the answers of `stage` lead."""
        if not (new := self._ids(stage.answers)):
            return model
        whole, ids, known = self._anew(everything), self._ids(everything.answers), len(model.ids)
        model = self._extended(model, new)
        places = {id: place for place, id in enumerate(model.ids)}
        latest = _spread_order(new, self._texts.pins)
        order = np.array(
            [*latest, *(n for n in _spread_order(ids, self._texts.pins) if n not in new)]
        )
        pool, answered = self._pool(model, order, np.array(latest))
        chosen = whole.choose(pool.features, words=pool.hashes).positions
        wanted = np.array([places[whole.ids[position]] for position in chosen])
        wanted[answered] = [places[ids[number]] for number in order]
        result = follow(pool, answered, wanted, answered[: len(latest)])
        return self._with_step(model, known, pool, result)

    def _with_step(self, model: Catalog, known: int, pool: Pool, result: Spread) -> Catalog:
        """Add a step, and place the categories after the `known` ones among their texts."""
        assert model.taught
        centroids, coarse = model.centroids.copy(), list(model.coarse)
        labels = list(self.rows.record.data.coarse)
        for place in range(known, len(model.ids)):
            members = result.positions == place
            centroids[place] = normalize(pool.features[members, : pool.dimension].sum(axis=0)[None])
            ((code, count),) = Counter(pool.labels[members].tolist()).most_common(1)
            has_one = code != NO_LABEL and count >= ONE_LABEL_SHARE * members.sum()
            coarse[place] = labels[code] if has_one and model.names[place] != IGNORE else None
        emptied = [id for id in model.emptied if model.ids.index(id) not in result.step.targets]
        emptied += [model.ids[place] for place in result.emptied]
        taught = replace(model.taught, steps=[*model.taught.steps, result.step], emptied=emptied)
        return replace(model, centroids=centroids, coarse=coarse, taught=taught)

    def _extended(self, model: Catalog, ids: dict[int, int]) -> Catalog:
        """Add the answers' categories that have no place yet, by name, each at one of its texts."""
        names, numbers = self.taxonomy.first_names, {id: number for number, id in ids.items()}
        made = sorted(numbers.keys() - model.ids, key=lambda id: (name_key(names[id]), id))
        centroids = self._texts.features[[numbers[id] for id in made], : model.centroids.shape[1]]
        return replace(
            model,
            centroids=np.concatenate([model.centroids, centroids]),
            ids=[*model.ids, *made],
            names=[*model.names, *(names[id] for id in made)],
            coarse=[*model.coarse, *[None] * len(made)],
        )

    def _pool(
        self, model: Catalog, answers: np.ndarray, leading: np.ndarray
    ) -> tuple[Pool, np.ndarray]:
        """Return a pool, and the places of the `answers` in it.

        It has some of all the slots, and more of the categories that the `leading` answers are in.
        """
        rows, texts, is_source = self.rows, self._texts, np.zeros(0, bool)
        words = opening_words(texts.cleaned[number] for number in leading)
        sources = model.choose(texts.features[leading], words=words).positions
        for features, _ in rows.embedded.features():
            is_source = np.append(is_source, np.isin(model.choose(features).positions, sources))
            is_enough = is_source.sum() >= ANSWERED_CATEGORY_ROWS or len(is_source) >= SEARCHED_ROWS
            if is_enough:
                break
        concerned = np.flatnonzero(is_source)[:ANSWERED_CATEGORY_ROWS]
        slots = np.union1d(np.arange(min(CONTEXT_ROWS, len(is_source))), concerned)
        features, labels = rows.features(slots)
        cleaned, answered = rows.cleaned(slots), {texts.features[n].tobytes() for n in answers}
        others = np.flatnonzero([vector.tobytes() not in answered for vector in features])
        pool = Pool.of(
            rows,
            model,
            np.concatenate([features[others], texts.features[answers]]),
            np.append(labels[others], texts.labels[answers]),
            [*(cleaned[n] for n in others), *(texts.cleaned[n] for n in answers)],
        )
        return pool, len(others) + np.arange(len(answers))

    @functools.cached_property
    def _found(self) -> Catalog:
        return read_found(self.rows.run.finished_model())

    @functools.cached_property
    def _texts(self) -> AnsweredTexts:
        """Take the features that the run has kept, and embed the texts that are not in it."""
        rows, dimension = self.rows, self._found.centroids.shape[1]
        usable = {
            key: answer
            for key, answer in self.taxonomy.answers.items()
            if answer.id is not None and rows.can_read(answer.row)
        }
        answers = list(usable.values())
        texts = answered_slots(rows, self._found, answers), [answer.text for answer in answers]
        (features, labels), cleaned = rows.features_of(*texts), rows.cleaned_of(*texts)
        if rows.has_vectors and features.shape[1] == dimension:
            raise InputError(
                f"{rows.run.root} did not keep the vectors that it was trained on, which teaching "
                f"needs. Fit its input, {rows.record.data.files[0]}, again with a new --out."
            )
        if rows.has_vectors:
            pins = [key_of(vector.tobytes()) for vector in features[:, dimension:]]
        else:
            pins = [key_of(answer.text) for answer in answers]
        numbers = {key: number for number, key in enumerate(usable)}
        return AnsweredTexts(numbers, features, labels, cleaned, pins)


def _spread_order(ids: dict[int, int], keys: list[int]) -> list[int]:
    """Return the answers in order of key, but each name has a turn before any has two."""
    seen: Counter[int] = Counter()
    turns = []
    for number in sorted(ids, key=keys.__getitem__):
        seen[ids[number]] += 1
        turns.append((seen[ids[number]], keys[number], number))
    return [number for *_, number in sorted(turns)]
