"""Which slot each answer speaks for, which under `--several` is one of its text's passages."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.categories.taught import key_of
from star_dist.model.rows import NO_SLOT, RunRows
from star_dist.taxonomy.edits import Answer


def answered_slots(rows: RunRows, found: Catalog, answers: Sequence[Answer]) -> np.ndarray:
    """Return each answer's slot, or `NO_SLOT` if its text is not in the run.

    An answer about a whole text speaks for the passage that is most like the category, as the run
    found it and as the other answers show it. If nothing shows it, that is the main passage.
    """
    slots = np.array([NO_SLOT if a.row is None else rows.slots[a.row] for a in answers], np.int64)
    inside = [(n, answer.row) for n, answer in enumerate(answers) if answer.row is not None]
    if not (rows.passages and inside):
        return slots
    texts, options = rows.take(np.array([row for _, row in inside]))["text"].to_pylist(), []
    for (number, row), text in zip(inside, texts, strict=True):
        own = rows.passages.slots[rows.passages.within(row, row + 1)]
        is_quoted = np.equal(
            [*map(key_of, rows.passages_of(row, text))], key_of(answers[number].text)
        )
        options.append(own[is_quoted] if is_quoted.any() else own)
    features = rows.features(np.concatenate(options))[0][:, : found.centroids.shape[1]]
    vectors = np.split(features, np.cumsum([len(own) for own in options[:-1]], dtype=int))
    centres = defaultdict[int | None, np.ndarray](
        lambda: np.zeros(features.shape[1]), zip(found.ids, found.centroids, strict=True)
    )
    for (number, _), own in zip(inside, vectors, strict=True):
        centres[answers[number].id] = centres[answers[number].id] + own.mean(axis=0)
    for (number, _), candidates, own in zip(inside, options, vectors, strict=True):
        likeness = own @ (centres[answers[number].id] - own.mean(axis=0))
        slots[number] = candidates[(likeness + 1e-4 * (candidates == slots[number])).argmax()]
    return slots
