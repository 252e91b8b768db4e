"""Drawing the rows of an audit, and keeping the names that a person gives them."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from star_dist.auditing.bounds import MOST_ROWS
from star_dist.corpus.reader import Notice
from star_dist.errors import InputError
from star_dist.model.rows import NO_SLOT, RunRows
from star_dist.taxonomy.answer_files import NamedAnswer, require_names
from star_dist.taxonomy.edits import Audited, name_key, text_key
from star_dist.taxonomy.state import Taxonomy

RESERVED_ROWS, RESERVED_SHARE = 1000, 0.2
ORDER_SEED = 9973  # No other sample of the rows is drawn with it.


def unseen_rows(rows: RunRows, taxonomy: Taxonomy) -> np.ndarray:
    """Return which rows have a text that has taught nothing. An audit is a sample of those."""
    answered = (taxonomy.answers[key].row for key in taxonomy.teaching_answers)
    slots = rows.slots_in([row for row in answered if row is not None])
    return ~np.isin(rows.slots, [NO_SLOT, *slots])


def answered_share(rows: RunRows, taxonomy: Taxonomy) -> float:
    """Return the share of the texts that have taught, and of which an audit says nothing."""
    return float(1 - unseen_rows(rows, taxonomy)[rows.slots != NO_SLOT].mean())


def draw(rows: RunRows, taxonomy: Taxonomy, count: int) -> np.ndarray:
    """Return up to `count` rows that are not audited yet. A text counts as often as it occurs."""
    is_open, order = unseen_rows(rows, taxonomy), _order(rows)
    is_open[taxonomy.audited_rows] = False
    return order[is_open[order]][:count]


def reserved_rows(rows: RunRows) -> list[int]:
    """Return the first rows that audits draw, which questions must leave to them.

    Questions take the hard texts, so a sample of what they leave would flatter the model. A text
    with copies can still be asked about, since its new copies get the answer too.
    """
    order = _order(rows)
    first = order[: min(RESERVED_ROWS, int(RESERVED_SHARE * len(order)))]
    return first[np.bincount(rows.slots[order])[rows.slots[first]] == 1].tolist()


def taken_share(rows: RunRows, taxonomy: Taxonomy, count: int) -> float:
    """Return the share of answered rows among those that a draw of `count` has to go through."""
    unseen = unseen_rows(rows, taxonomy)[_order(rows)].cumsum()
    reached = unseen[: np.searchsorted(unseen, count) + 1]
    return float(1 - reached[-1] / len(reached))


def _order(rows: RunRows) -> np.ndarray:
    """Return the rows that have a text, in the one random order that every draw follows."""
    return np.random.default_rng(ORDER_SEED).permutation(np.flatnonzero(rows.slots != NO_SLOT))


def audit_edits(
    answers: Sequence[NamedAnswer], rows: RunRows, taxonomy: Taxonomy, notice: Notice
) -> list[Audited]:
    """Return the edits for some matched answers. A second one about a row replaces the first."""
    ids, taught = taxonomy.ids_by_name(), taxonomy.teaching_answers
    if any(answer.suggestion for answer in answers):
        raise InputError(
            "Those rows have a suggestion, so they are neither blind nor random. Give them to "
            "teach, and audit the rows that audit draws."
        )
    require_names(answers, ids)
    usable = [answer for answer in answers if answer.key not in taught]
    if left_out := len(answers) - len(usable):
        notice(f"Rows left out of the audit, since the run was taught their texts: {left_out:,}.")
    inside = [answer.row for answer in usable if answer.row is not None]
    within = rows.labels(np.array(inside))
    labels: dict[int | None, str | None] = dict(zip(inside, within or (), strict=False))

    # After a refresh, the copies of a text may share a row.
    numbers, edits = defaultdict(list), []
    for own in taxonomy.audited.values():
        numbers[own.row, text_key(own.row, own.text)].append(own.number)
    unused = itertools.count(max(taxonomy.audited, default=0) + 1)
    for subject, answer in {(answer.row, answer.key): answer for answer in usable}.items():
        for number in numbers[subject] or [next(unused)]:
            earlier, id = taxonomy.audited.get(number), ids.get(name_key(answer.name))
            if not earlier or earlier.name != answer.name:
                edit = Audited(
                    number=number,
                    row=answer.row,
                    text=answer.text,
                    coarse=earlier.coarse if earlier else labels.get(answer.row),
                    name=answer.name,
                    id=id,
                )
                edits.append(edit)
    if len({*taxonomy.audited, *(edit.number for edit in edits)}) > MOST_ROWS:
        raise InputError(f"An audit takes at most {MOST_ROWS:,} rows. Give a random part of them.")
    return edits
