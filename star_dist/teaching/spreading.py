"""From some answers to a step that gives every text of the answered categories its name.

A Gaussian process spreads the answers over the pool, against a prior for each text's present
category. Where the answers have replaced that category, a few passes by centroids and words then
tidy the result. A linear head learns it, so that prediction does not need the pool, and the
process's weights for single words are added to that head's scores.
"""

import math
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from star_dist.categories.linear import SHARPNESS, Calibration, Head
from star_dist.categories.taught import BARRED, Step
from star_dist.discovery.classifier import fit_head_with_offsets
from star_dist.discovery.evidence import WordModel, centroid_cosines, whitening
from star_dist.teaching.pool import Pool

# Against this prior, one answer moves only texts that are much like it.
STRONG_PRIOR, WEAK_PRIOR = 1.5, 0.75
PRIOR_NAMES = 3
# A category that no answer names goes if its prior is weak, or if it keeps less than this.
LEFT_OVER_SHARE = 0.25
SUBTOPIC_LIKENESS, SUBTOPIC_QUANTILE = 1.08, 0.25
SURVEY_SHARE, FEWEST_SURVEYED = 0.75, 8
FEWEST_PAIRS, MOST_COMPARED = 6, 500
PASSES, SPREAD_WEIGHT, SIZE_WEIGHT = 3, 20.0, 0.5
ANSWER_WEIGHT, WORD_WEIGHT = 5.0, 8.0
MOST_IN_PROCESS = 3000  # Its cost is cubic. Further answers teach through the tidying and the head.
# An answer is doubted if the others give some name this vote, and its own this share of that.
CLEAR_VOTE, DOUBTED_SHARE, FEWEST_TRUSTED = 0.3, 0.1, 2
COPY_NEIGHBORS = 5
# These were fitted to the right and wrong predictions on HWU64 and MTOP.
TYPICAL_LEAD, LEAD_GROWTH = 3.3, 0.4
NONE_GAP, NONE_GAP_LOSS, CEILING_LOSS = 8.5, 4.3, 0.09
LEAST_TYPICAL_SCORE = 0.05  # A head with a single target scores every text 0.


class Spread(NamedTuple):
    step: Step
    positions: np.ndarray  # Of each row of the pool, after the step
    emptied: np.ndarray  # Positions


def spread(pool: Pool, answered: np.ndarray, answers: np.ndarray, is_new: np.ndarray) -> Spread:
    """Learn that the `answered` rows of the pool are in the categories at the positions `answers`.

    `is_new` says for each position whether an answer made that category.
    """
    is_trusted = ~_is_doubted(pool, answered, answers)
    answered, answers = answered[is_trusted], answers[is_trusted]
    sources = np.unique(pool.positions[answered])
    rows = np.flatnonzero(np.isin(pool.positions, sources))
    targets, is_answered = np.union1d(sources, answers), np.isin(rows, answered)
    origins = np.searchsorted(sources, pool.positions[rows])
    most = max(FEWEST_SURVEYED, SURVEY_SHARE * len(np.unique(pool.positions)))
    priors = _priors(sources, pool.positions[answered], answers, is_new, len(sources) >= most)
    # A user who replaces nearly every category means none of the answers as a subtopic.
    is_weak, bars = priors < WEAK_PRIOR, np.zeros(len(sources))
    is_survey = is_weak.sum() >= most
    for own in np.flatnonzero(~(is_weak & is_survey)):
        bars[own] = _subtopic_prior(pool, sources[own], answered, answers, is_weak[own])
    is_weak, priors = is_weak & (bars == 0), np.maximum(priors, bars)

    expected = np.zeros((len(rows), len(targets)), np.float32)
    expected[np.arange(len(rows)), np.searchsorted(targets, sources)[origins]] = priors[origins]
    places, given = np.searchsorted(rows, answered), np.searchsorted(targets, answers)
    first, precision = answered[:MOST_IN_PROCESS], pool.precision(answered[:MOST_IN_PROCESS])
    votes = precision @ np.eye(len(targets), dtype=np.float32)[given[: len(first)]]
    surprises = votes - precision @ expected[places[: len(first)]]
    scores = expected + pool.kernel_sums(rows, first, surprises)

    is_named = np.isin(targets, answers)
    is_open = is_named | (targets == sources[:, None])  # No text enters an unnamed category.
    scores[~is_open[origins]] = BARRED
    stays = (targets[scores.argmax(axis=1)] == sources[origins]) & ~is_answered
    sizes = np.bincount(origins, ~is_answered, len(sources))
    is_left_over = is_weak | (np.bincount(origins, stays, len(sources)) <= LEFT_OVER_SHARE * sizes)
    emptied = sources[is_left_over & ~np.isin(sources, answers)]
    scores[:, np.isin(targets, emptied)] = BARRED
    chosen = scores.argmax(axis=1)
    chosen[places] = given
    chosen = _tidied(pool, rows, chosen, scores, is_weak[origins] & ~is_answered)

    # Out of a category that still stands, texts go only where some of the pool's have gone.
    is_reached = np.zeros_like(is_open)
    is_reached[origins[~is_answered], chosen[~is_answered]] = True
    is_gone = np.isin(sources, emptied)
    is_open &= is_reached | is_gone[:, None] | (targets == sources[:, None])
    result = _as_step(pool, rows, targets[chosen], answered, targets, is_open)
    # The words take no prior, or an answer that agrees with a strong one would count against it.
    weights = votes[:, np.isin(targets, result.step.targets)] * WORD_WEIGHT / SHARPNESS
    step = result.step._replace(
        word_head=pool.word_head(first, weights) if pool.words.nnz else None
    )
    fitted = step.scores(pool.features[rows], origins, pool.hashes[rows])
    calibration = _calibration(len(answered) / len(sources), fitted)
    return result._replace(step=step._replace(calibration=calibration))


def follow(pool: Pool, answered: np.ndarray, wanted: np.ndarray, new: np.ndarray) -> Spread:
    """Move texts to their `wanted` positions, but only where the `new` answered rows lead.

    A text may leave only a category that one of those is in, and only for a category of theirs.
    """
    sources, names = np.unique(pool.positions[new]), wanted[new]
    rows, targets = np.flatnonzero(np.isin(pool.positions, sources)), np.union1d(sources, names)
    chosen = np.where(np.isin(wanted[rows], names), wanted[rows], pool.positions[rows])
    is_open, is_free = targets == sources[:, None], ~np.isin(rows, answered)
    origins = np.searchsorted(sources, pool.positions[rows])
    is_open[origins[is_free], np.searchsorted(targets, chosen[is_free])] = True
    is_open[~np.isin(sources, chosen)] |= np.isin(targets, names)
    return _as_step(pool, rows, chosen, np.intersect1d(answered, rows), targets, is_open)


def _as_step(
    pool: Pool,
    rows: np.ndarray,
    chosen: np.ndarray,
    answered: np.ndarray,
    targets: np.ndarray,
    is_open: np.ndarray,
) -> Spread:
    """Fit the head that gives some `rows` their `chosen` positions, of the open `targets`."""
    sources, origins = np.unique(pool.positions[rows], return_inverse=True)
    places, is_answered = np.searchsorted(rows, answered), np.isin(rows, answered)
    used, chosen = np.unique(np.searchsorted(targets, chosen), return_inverse=True)
    weights = np.where(is_answered, ANSWER_WEIGHT, 1)
    head, offsets = fit_head_with_offsets(pool.features[rows], chosen, origins, weights)
    offsets[~is_open[:, used]] = BARRED

    predicted = (head.scores(pool.features[answered]) + offsets[origins[places]]).argmax(axis=1)
    missed = np.flatnonzero(predicted != chosen[places])
    exceptions = _near_copies(pool, answered[missed])
    step = Step(sources, targets[used], head, offsets, True, exceptions, chosen[places][missed])
    positions = pool.positions.copy()
    positions[rows] = targets[used][chosen]
    return Spread(step, positions, np.setdiff1d(sources, targets[used]))


def _is_doubted(pool: Pool, answered: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Return which answers the others contradict. Those keep their own texts, and teach nothing.

    A name with few answers has nothing else to speak for it, so those are never doubted.
    """
    names, first = np.unique(answers, return_inverse=True)[1], slice(MOST_IN_PROCESS)
    precision, own = pool.precision(answered[first]), np.eye(names.max() + 1, dtype="f4")[names]
    weights = precision @ own[first]
    left_out = own[first] - weights / precision.diagonal()[:, None]
    further = pool.kernel_sums(answered[MOST_IN_PROCESS:], answered[first], weights)
    votes = np.vstack([left_out, further])
    best = votes.max(axis=1)
    is_doubted = (best > CLEAR_VOTE) & (votes[own > 0] < DOUBTED_SHARE * best)
    has_others = np.bincount(names, ~is_doubted) >= FEWEST_TRUSTED
    return is_doubted & has_others[names]


def _calibration(answers_per_category: float, scores: np.ndarray) -> Calibration:
    """Return how far to trust a head that has learned the answers' spread, and not the truth.

    The head's penalty shrinks the `scores` of its rows, the more so the more targets share them.
    So they are scaled until a typical text has a set lead over all the other targets together.
    Few answers leave borders loose and some kinds of text with no name, which the head cannot see.
    """
    scarcity, typical = min(1, answers_per_category**-0.5), float(np.median(scores.max(axis=1)))
    lead = TYPICAL_LEAD + LEAD_GROWTH * math.log(answers_per_category)
    sharpness = (lead + math.log(scores.shape[1])) / max(typical, LEAST_TYPICAL_SCORE)
    none = sharpness * typical - (NONE_GAP - NONE_GAP_LOSS * scarcity)
    return Calibration(sharpness, none, 1 - CEILING_LOSS * scarcity**2)


def _priors(
    sources: np.ndarray, before: np.ndarray, answers: np.ndarray, is_new: np.ndarray, is_whole: bool
) -> np.ndarray:
    """Return how firmly each source keeps its texts.

    A user who answers with the names that were found is correcting single texts. One who brings
    many new names is replacing the categories, and a typical text then speaks for all of its own.
    If the round `is_whole`, with answers in most categories, a found name that is confirmed counts
    as the user's own.
    """
    names = np.unique(answers)
    is_own = is_new[names] | (is_whole & np.isin(names, answers[answers == before]))
    renaming = is_own.sum() / (len(names) + PRIOR_NAMES)
    is_replaced = np.isin(sources, before[is_new[answers]]) & ~np.isin(sources, answers)
    return STRONG_PRIOR * (1 - renaming * is_replaced)


def _subtopic_prior(
    pool: Pool, source: int, answered: np.ndarray, answers: np.ndarray, is_weak: bool
) -> float:
    """Return the prior that keeps the rest of a category, if its answers are about a part of it.

    Enough answers outweigh any fixed prior. But if those of each name are more like each other
    than like the category, a text follows them only if it is as near to them as they are. Where
    the categories are being replaced, that must hold of all its answers, whatever their names.
    """
    is_own = (pool.positions[answered] == source) & (answers != source)
    own, names = answered[is_own][:MOST_COMPARED], answers[is_own][:MOST_COMPARED]
    rest = np.setdiff1d(np.flatnonzero(pool.positions == source), answered)[:MOST_COMPARED]
    is_pair = ((names[:, None] == names) | is_weak) & ~np.eye(len(own), dtype=bool)
    if is_pair.sum() < FEWEST_PAIRS or not len(rest):
        return 0
    inner, has_mate = pool.kernel(own, own), is_pair.any(axis=1)
    if inner[is_pair].mean() < SUBTOPIC_LIKENESS * pool.kernel(own[has_mate], rest).mean():
        return 0
    precision = pool.precision(own)
    left_out = 1 - precision.sum(axis=1) / precision.diagonal()
    bar = min(np.quantile(left_out[has_mate], SUBTOPIC_QUANTILE), 0.95)
    return float(bar / (1 - bar))


def _tidied(
    pool: Pool, rows: np.ndarray, chosen: np.ndarray, scores: np.ndarray, is_free: np.ndarray
) -> np.ndarray:
    """Move the free rows by their centroids and their words, as well as by the `scores`."""
    if not is_free.any():
        return chosen
    used, clusters = np.unique(chosen, return_inverse=True)
    space, words = pool.space[rows], pool.words[rows]
    whitened, model = normalize(space @ whitening(space, clusters)), WordModel(words, len(used))
    labels = np.unique(pool.labels[rows], return_inverse=True)[1]
    is_met = np.zeros((labels.max() + 1, len(used)), bool)
    is_met[labels, clusters] = True
    fixed = np.where(is_met[labels], SPREAD_WEIGHT * scores[:, used], -np.inf)
    for _ in range(PASSES):
        fits = SHARPNESS * centroid_cosines(whitened, clusters) + model.scores(words, clusters)
        fits += SIZE_WEIGHT * np.log(np.bincount(clusters))
        moved = np.where(is_free, (fits + fixed).argmax(axis=1), clusters)
        while (is_empty := np.bincount(moved, minlength=len(used)) == 0).any():
            moved = np.where(is_empty[clusters], clusters, moved)
        clusters = moved
    return used[clusters]


def _near_copies(pool: Pool, rows: np.ndarray) -> Head:
    """Return a head that is positive for texts much nearer to a row than its neighbours are."""
    cosines = np.sort(pool.untrained[rows] @ pool.untrained.T, axis=1)
    reach = (1 + cosines[:, -min(COPY_NEIGHBORS + 1, cosines.shape[1])]) / 2
    weights = np.zeros((len(rows), pool.features.shape[1]), np.float32)
    weights[:, -pool.untrained.shape[1] :] = pool.untrained[rows]
    return Head(weights, -reach.clip(max=0.999))
