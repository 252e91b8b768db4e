"""Choosing the texts whose answers would help most."""

from collections.abc import Sequence

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.categories.taught import key_of
from star_dist.corpus.shard import NO_LABEL
from star_dist.model.rows import RunRows, read_assigned
from star_dist.taxonomy.edits import Answer
from star_dist.teaching.answered import answered_slots
from star_dist.teaching.pool import NOISE, Pool

POOL_ROWS, POOL_ROWS_PER_CATEGORY = 3000, 5
MOST_QUESTIONS, FEWEST_BY_DEFAULT = 1000, 20
LATEST_ANSWERS = 3000
DOUBT = 3.0
OUTSIDERS, OUTSIDER_WEIGHT = 20, 0.5


def choose_slots(
    rows: RunRows,
    found: Catalog,
    answers: Sequence[Answer],
    asked: Sequence[int],
    audited: Sequence[int],
    count: int,
) -> np.ndarray:
    """Return up to `count` slots: a typical one of each unanswered category, then doubtful ones.

    No two are copies, and none is a copy of one that was `asked`, is `audited` or has an answer.
    """
    answers = [answer for answer in answers if answer.row is not None and answer.id is not None]
    answered = answered_slots(rows, found, answers)
    used = np.union1d(answered, rows.slots_in(asked))
    assigned = read_assigned(rows.run.found, found.ids, rows.record.data.rows)
    regions = rows.by_slot(assigned, found).positions
    slots = _candidates(rows, regions, np.union1d(used, rows.slots_in(audited)))
    if not len(slots):
        return slots
    known = np.append(slots, answered[-LATEST_ANSWERS:])
    pool = Pool.of(rows, found, *rows.features(known), rows.cleaned(known))
    names = np.unique([a.id or 0 for a in answers[-LATEST_ANSWERS:]], return_inverse=True)[1]

    sizes = np.bincount(regions[regions != NO_LABEL], minlength=len(found.ids))
    unasked = [
        region for region in np.argsort(-sizes, kind="stable") if region not in regions[used]
    ]
    chosen = _most_informative(pool, len(slots), names, regions[slots], unasked, count)
    return slots[chosen]


def _candidates(rows: RunRows, regions: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Return a new random sample for each round, with a few slots of even the rarest category."""
    order = np.random.default_rng(len(used)).permutation(
        np.setdiff1d(np.arange(len(regions)), used)
    )
    by_region = order[np.argsort(regions[order], kind="stable")]
    places = np.arange(len(order)) - np.searchsorted(regions[by_region], regions[by_region])
    slots = np.union1d(order[:POOL_ROWS], by_region[places < POOL_ROWS_PER_CATEGORY][:POOL_ROWS])
    # Two slots may have the same text under two labels, or in another case.
    texts = rows.cleaned(np.append(used, slots))
    keys = [key_of(text.casefold()) if text else -number for number, text in enumerate(texts)]
    firsts = np.sort(np.unique(keys, return_index=True)[1])
    return slots[firsts[firsts >= len(used)] - len(used)]


def _most_informative(
    pool: Pool, size: int, names: np.ndarray, regions: np.ndarray, unasked: list[int], count: int
) -> list[int]:
    """Pick greedily, among the first `size` rows, the one that most lowers the variance of all.

    Each row's variance counts as much as the answers so far leave it in doubt. That keeps the
    questions apart, and turns to whatever is like no answered text. Each `unasked` region comes
    first, with a typical row.
    """
    own, answered = slice(size), np.arange(size, len(pool.features))
    covariance, doubts = pool.kernel(own, own), np.ones(size, np.float32)
    if len(answered):
        influences = pool.influences(own, answered)
        covariance -= influences @ pool.kernel(answered, own)
        votes = np.sort(influences @ np.eye(names.max() + 2, dtype=np.float32)[names], axis=1)
        doubts = np.exp(-DOUBT * (votes[:, -1] - votes[:, -2]))
    variances, gains = covariance.diagonal().copy(), np.square(covariance) @ doubts
    factors = np.zeros((min(count, size), size), np.float32)  # Of what the picks have explained
    is_left, chosen = np.ones(size, bool), list[int]()
    waiting = iter(region for region in unasked if region in regions)
    for number in range(len(factors)):
        region = next(waiting, None)
        if region is None:
            best = int(np.where(is_left, gains / (variances + NOISE), -np.inf).argmax())
        else:
            best = _most_typical(covariance, regions == region)
        earlier = factors[:number]
        factor = (covariance[best] - earlier[:, best] @ earlier) / np.sqrt(variances[best] + NOISE)
        weighted = doubts * factor
        left = covariance @ weighted - earlier.T @ (earlier @ weighted)
        gains += factor * (factor * (weighted @ factor) - 2 * left)
        variances -= factor**2
        factors[number], is_left[best] = factor, False
        chosen.append(best)
    return chosen


def _most_typical(covariance: np.ndarray, is_member: np.ndarray) -> int:
    """Return the member that is most like the others, and least like its nearest outsiders.

    Its answer will speak for the whole region, so it must not lie on the border with another.
    """
    members = np.flatnonzero(is_member)
    rows = covariance[members]
    outside = np.sort(rows[:, ~is_member], axis=1)[:, -OUTSIDERS:].sum(axis=1) / OUTSIDERS
    return int(members[(rows[:, members].mean(axis=1) - OUTSIDER_WEIGHT * outside).argmax()])
