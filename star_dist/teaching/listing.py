"""Giving a list of names and descriptions its texts, with no examples.

A name alone says less about a text than the text's neighbours do. So the names are matched to whole
categories, and only a name that is left over takes single texts, through a few answers.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

from star_dist.discovery.ward import cluster_sums
from star_dist.model.predictor import Predictor
from star_dist.model.rows import RunRows, untrained_part
from star_dist.naming.spellings import spaced
from star_dist.progress import Progress
from star_dist.taxonomy.answer_files import NamedAnswer
from star_dist.taxonomy.category_files import Listed
from star_dist.taxonomy.edits import Change, Create, Edit, name_key
from star_dist.taxonomy.record import EditRecord
from star_dist.taxonomy.results import Results

SAMPLE_SLOTS, NEIGHBORS = 12_000, 20
# These are cosines, once the corpus's mean is taken from both sides.
LEAST_FOR_A_CATEGORY, LEAST_FOR_A_TEXT, LEAD = 0.3, 0.45, 0.05
SECOND_CATEGORY = 0.75  # A name takes another category that has this share of its best cosine.
FEWEST_SEEDS, MOST_SEEDS = 3, 10
UNLISTED, SHOWN = -1, 10


class Sample(NamedTuple):
    """The first slots of a run, and the list's names in the same space."""

    vectors: np.ndarray  # Untrained and centred: [texts, D]
    names: np.ndarray  # [names, D]
    trained: np.ndarray
    ids: list[int]  # The categories that these texts are in
    places: np.ndarray  # Of each text's category in `ids`

    @classmethod
    def of(cls, results: Results, listed: Sequence[Listed]) -> Self:
        rows, dimension = results.rows, results.model.centroids.shape[1]
        slots = np.arange(min(SAMPLE_SLOTS, len(rows.first_rows)))
        features = rows.features(slots)[0]
        phrases = [spaced(name) + f": {about}" * bool(about) for name, about in listed]
        read = Predictor.load(rows.run.finished_model(), results.model).features(phrases)
        both = [untrained_part(own[:, : features.shape[1]], dimension) for own in (features, read)]
        vectors, names = (normalize(own - both[0].mean(axis=0)) for own in both)
        ids, places = np.unique(results.slot_ids[slots], return_inverse=True)
        return cls(vectors, names, features[:, :dimension], ids.tolist(), places)


def add_list(
    rows: RunRows, edits: EditRecord, listed: Sequence[Listed], by: str, progress: Progress
) -> None:
    """Add the edits that give the `listed` categories their texts. The user's own names stay."""
    progress.stage("Matching the list to the texts")
    taxonomy = edits.taxonomy
    sample = Sample.of(Results(rows, edits.model, taxonomy), listed)
    known, present = taxonomy.ids_by_name(), taxonomy.present()
    earlier = [known.get(name_key(name)) for name, _ in listed]
    homes = {n: taxonomy.target(id, present) for n, id in enumerate(earlier) if id in present}
    is_free = [not taxonomy.has_users_name(id) and id not in homes.values() for id in sample.ids]
    is_open = np.outer(is_free, [number not in homes for number in range(len(listed))])

    # A first name that is on the list becomes the user's, unless the list is the run's own names.
    changes: list[Edit] = [
        Change(id=id, field="name", value=listed[number].name)
        for number, id in homes.items()
        if id == earlier[number] and not taxonomy.has_users_name(id) and len(homes) < len(listed)
    ]
    for number, (home, *others) in _matched(sample, is_open).items():
        homes[number] = home
        changes.append(Change(id=home, field="name", value=listed[number].name))
        changes += [Change(id=id, field="merge_into", value=home) for id in others]
    new_ids = itertools.count(taxonomy.next_id)
    for number, (name, description) in enumerate(listed):
        if (id := homes.get(number, earlier[number])) is None:
            id = next(new_ids)
        if number not in homes and id not in taxonomy.listed:
            changes.append(Create(id=id, name=name, is_listed=True))
        if description and description != taxonomy.fields["description"].get(id):
            changes.append(Change(id=id, field="description", value=description))
    edits.add(by, changes)

    ids = [taxonomy.target(id, present) for id in sample.ids]
    numbers = {id: number for number, id in homes.items()}
    seeds = _seeds(sample, np.array([numbers.get(id, UNLISTED) for id in ids]), set(homes))
    answers = []
    for slot, source in zip(
        seeds, rows.quotes(np.array([*seeds], np.int64)).to_pylist(), strict=True
    ):
        stays = seeds[slot] == UNLISTED
        name = taxonomy.name(ids[sample.places[slot]]) if stays else listed[seeds[slot]].name
        answers.append(NamedAnswer(source["row"], source["text"], name, origin="list"))
    edits.add_guesses(by, answers)

    known, present = taxonomy.ids_by_name(), taxonomy.present()
    lacking = [name for name, _ in listed if known[name_key(name)] not in present]
    progress.notice(f"Names on the list that have texts: {len(listed) - len(lacking):,}.")
    if lacking:
        progress.notice("\n  ".join([f"Names that got no texts: {len(lacking):,}.", *lacking]))
    largest = (ids[place] for place in np.argsort(-np.bincount(sample.places), kind="stable"))
    if missed := [f"{id:>5}  {taxonomy.name(id)}" for id in largest if id not in numbers]:
        title = f"Categories that the list misses: {len(missed):,}. The largest:"
        progress.notice("\n  ".join([title, *missed[:SHOWN]]))


def _matched(sample: Sample, is_open: np.ndarray) -> dict[int, list[int]]:
    """Return the categories that each name takes, of the pairs that are open: [categories, names].

    They are first paired one to one. A category that is left joins a name that is nearly as close.
    """
    cosines = normalize(cluster_sums(sample.vectors, sample.places)) @ sample.names.T
    gains = np.where(is_open & (cosines >= LEAST_FOR_A_CATEGORY), cosines, 0) ** 2
    pairs = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
    taken = {int(name): [sample.ids[place]] for place, name in pairs if gains[place, name]}
    paired, best = {id for [id] in taken.values()}, cosines.max(axis=0)
    for place, name in enumerate(cosines.argmax(axis=1).tolist()):
        is_close = gains[place, name] and cosines[place, name] >= SECOND_CATEGORY * best[name]
        if sample.ids[place] not in paired and name in taken and is_close:
            taken[name].append(sample.ids[place])
    return taken


def _seeds(sample: Sample, owners: np.ndarray, placed: set[int]) -> dict[int, int]:
    """Return, by slot, the texts that stand for the names which are not `placed` yet.

    Those are clearly nearer to such a name than to their own, counted with their neighbours. Some
    other texts of their categories keep their own name, or the whole category would follow.
    `owners` has each category's name, or `UNLISTED`.
    """
    if len(placed) == len(sample.names):
        return {}
    count = int(np.clip(len(sample.places) // len(sample.names) // 4, 1, NEIGHBORS))
    graph = kneighbors_graph(sample.trained, count, include_self=True)
    cosines = normalize(graph @ sample.vectors).astype(np.float32) @ sample.names.T
    nearest, best, own = cosines.argmax(axis=1), cosines.max(axis=1), owners[sample.places]
    present = np.where(own == UNLISTED, 0, cosines[np.arange(len(own)), own])
    is_drawn = best >= np.maximum(LEAST_FOR_A_TEXT, present + LEAD)
    order, seeds = np.argsort(-best, kind="stable"), dict[int, int]()
    for name in sorted({*range(len(sample.names))} - placed):
        slots = order[(is_drawn & (nearest == name))[order]][:MOST_SEEDS].tolist()
        seeds |= dict.fromkeys(slots if len(slots) >= FEWEST_SEEDS else [], name)
    order = np.argsort(np.where(own == UNLISTED, best, -present), kind="stable")
    for place in np.unique(sample.places[[*seeds]]):
        slots = order[(~is_drawn & (sample.places == place))[order]][:MOST_SEEDS].tolist()
        seeds |= dict.fromkeys(slots, int(owners[place]))
    return seeds
