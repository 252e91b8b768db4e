"""The edits that group a run's categories into named themes, and that find a new one its theme."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from star_dist.corpus.reader import Notice
from star_dist.model.describing import KEYWORD_TEXTS
from star_dist.model.rows import untrained_part
from star_dist.naming.keywords import Sample, distinct_names
from star_dist.naming.masking import masked
from star_dist.naming.phrases import find_phrases
from star_dist.taxonomy.edits import IGNORE, Change, Edit, Group, NameTheme, name_key
from star_dist.taxonomy.results import Results

Category = dict[str, Any]


def grouped(results: Results, count: int, notice: Notice) -> list[Edit]:
    """Return the edits that make `count` themes, in place of any that the run has.

    A category that the user has moved stays with its nearest neighbour there. A theme's given name
    passes to the new theme that is mostly made of it.
    """
    from star_dist.discovery.themes import find_themes

    taxonomy, model = results.taxonomy, results.model
    if not (categories := _counted(results)):
        return []
    ids, coarse = [own["id"] for own in categories], [own["coarse"] for own in categories]
    centroids = _centroids(results, ids)
    groups = find_themes(centroids, coarse, count, _leaders(results, categories, centroids))
    members = [[categories[n] for n in np.flatnonzero(groups == own)] for own in np.unique(groups)]
    if len(members) != count:
        notice(f"The categories and their coarse labels make {len(members):,} themes.")

    first, given = len(taxonomy.first_theme_names), _inherited_names(results, members, notice)
    themes = dict(zip(ids, (first + groups).tolist(), strict=True))
    for id in (id for id in model.ids if id not in themes):  # These are merged, ignored or empty.
        if (nearest := _nearest(results, id, ids)) is not None:
            themes[id] = themes[nearest]
    names = _first_names(results, members, list(given.values()))
    return [
        Group(themes=themes, names=dict(enumerate(names, first)), replaces=True),
        *(NameTheme(theme=first + group, name=name) for group, name in given.items()),
        *(Change(id=id, field="theme", value=themes.get(id)) for id in taxonomy.fields["theme"]),
    ]


def placed(results: Results) -> Iterator[Group]:
    """Give each new category the theme of the one that it was split from, or of the nearest."""
    taxonomy, model = results.taxonomy, results.model
    new = [id for id in model.ids if id not in taxonomy.found_themes]
    if not (taxonomy.found_themes and new):
        return
    coarse = dict(zip(model.ids, model.coarse, strict=True))
    wholes = {id: split.ids[0] for split, _ in taxonomy.divisions for id in split.ids[1:]}
    known = {id: own for id in model.ids if (own := taxonomy.theme(id)) is not None}
    counted, names = {category["id"] for category in _counted(results)}, dict[int, str]()
    for id in (id for id in new if id not in known):
        source = wholes[id] if wholes.get(id) in known else _nearest(results, id, list(known))
        if source is not None:
            known[id] = known[source]
        elif id in counted:  # Its coarse label is new.
            known[id] = len(taxonomy.first_theme_names) + len(names)
            names[known[id]] = masked(coarse[id] or "") or taxonomy.name(id)
    if themes := {id: known[id] for id in new if id in known}:
        yield Group(themes=themes, names=names)


def _counted(results: Results) -> list[Category]:
    return [own for own in results.categories if name_key(own["name"]) != IGNORE]


def _nearest(results: Results, id: int, among: list[int]) -> int | None:
    """Return the nearest category `among` some that has the same coarse label, if any has."""
    model, place = results.model, results.model.ids.index(id)
    is_sibling = np.isin(model.ids, among) & [own == model.coarse[place] for own in model.coarse]
    cosines = np.where(is_sibling, model.centroids @ model.centroids[place], -2)
    return model.ids[cosines.argmax()] if is_sibling.any() else None


def _centroids(results: Results, ids: list[int]) -> np.ndarray:
    """Return the categories' untrained centroids, since training pushes siblings apart."""
    from star_dist.discovery.ward import cluster_sums

    rows, model = results.rows, results.model
    is_part = np.equal.outer(ids, results.catalog.ids).astype(np.float32)
    if not rows.run.embeddings.files():
        return is_part @ model.centroids
    positions, first, sums = results.of_slots.positions, 0, np.float32(0)
    for features, _ in rows.embedded.features():
        vectors = untrained_part(features, model.centroids.shape[1])
        sums += cluster_sums(vectors, positions[first:][: len(vectors)], len(model.ids))
        first += len(vectors)
    return is_part @ sums


def _leaders(results: Results, categories: list[Category], centroids: np.ndarray) -> np.ndarray:
    """Return for each moved category the place of one that it was put beside, else its own."""
    themes = np.array([own.get("theme") or "" for own in categories])
    is_moved = np.array([own["id"] in results.taxonomy.fields["theme"] for own in categories])
    leaders, lengths = np.arange(len(themes)), np.linalg.norm(centroids, axis=1).clip(min=1e-9)
    for place in np.flatnonzero(is_moved):
        others = np.flatnonzero(themes == themes[place])
        cosines = centroids[others] @ centroids[place] / (lengths[others] * lengths[place])
        leaders[place] = others[np.where(is_moved[others], -2, cosines).argmax()]
    return leaders


def _inherited_names(
    results: Results, members: list[list[Category]], notice: Notice
) -> dict[int, str]:
    """Return the given names that pass on, by their new theme, and tell of the others."""
    taxonomy, shared = results.taxonomy, Counter[tuple[str, int]]()
    for group, categories in enumerate(members):
        for own in (own for own in categories if taxonomy.theme(own["id"]) in taxonomy.theme_names):
            shared[own["theme"], group] += own["size"]
    heirs: dict[str, int] = {}
    for (name, group), size in shared.most_common():
        if 2 * size > sum(own["size"] for own in members[group]):
            heirs.setdefault(name, group)
    if lost := sorted({name for name, _ in shared} - heirs.keys()):
        notice(
            f"Names that fit none of the new themes, and stay in the old run: {'; '.join(lost)}."
        )
    return {group: name for name, group in heirs.items()}


def _first_names(results: Results, members: list[list[Category]], taken: list[str]) -> list[str]:
    """Name a theme after its coarse label or its category if it is all of that, or by a phrase."""
    rows, labels = results.rows, [categories[0]["coarse"] for categories in members]
    samples = examples = [[text for c in own for text in c["examples"]] for own in members]
    if rows.run.embeddings.files():
        of_slots = results.slot_ids  # The slots are shuffled.
        is_member = (np.isin(of_slots, [c["id"] for c in own]) for own in members)
        slots = [np.flatnonzero(own)[:KEYWORD_TEXTS] for own in is_member]
        texts = iter(rows.cleaned(np.concatenate(slots)))
        samples = [[next(texts) for _ in own] for own in slots]
    sample = Sample.of(samples, [text for own in examples for text in own])
    whole = [
        masked(label) if label and labels.count(label) == 1 else own[0]["name"] * (len(own) == 1)
        for label, own in zip(labels, members, strict=True)
    ]
    numbered = [f"theme {number + 1}" for number in range(len(members))]
    phrases, used = find_phrases(sample, range(len(members))), {"", *map(name_key, taken)}
    names = distinct_names(phrases, numbered, [*taken, *whole])
    for place, name in enumerate(whole):
        if name_key(name) not in used:
            names[place] = name
            used.add(name_key(name))
    return names
