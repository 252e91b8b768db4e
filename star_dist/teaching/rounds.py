"""The order in which a taxonomy's answers and splits are learned.

A broad round of answers is learned anew from the found categories, together with all before it. A
narrow one is a correction of the result so far, and so leaves the other categories alone.
"""

from collections import defaultdict
from typing import NamedTuple

from star_dist.taxonomy.edits import Split, TextKey
from star_dist.taxonomy.state import Taxonomy

# A broad round has this many answers, and this many names or half as many as the run found.
BROAD = 10
MOST_STAGES = 25  # Taking back an early answer learns each later stage again.


class Stage(NamedTuple):
    """Some answers and splits that are learned together."""

    answers: dict[TextKey, int]
    splits: list[Split]
    audited: dict[TextKey, int]  # These answers go to their own texts, and teach nothing.


def joined(stages: list[Stage]) -> Stage:
    answers = {key: id for stage in stages for key, id in stage.answers.items()}
    audited = {key: id for stage in stages for key, id in stage.audited.items()}
    return Stage(answers, [split for stage in stages for split in stage.splits], audited)


def stages_of(taxonomy: Taxonomy) -> list[Stage]:
    """Return the stages in order. Only the first has both answers and splits."""
    rounds: dict[int, Stage] = defaultdict(lambda: Stage({}, [], {}))
    audited = taxonomy.audited_texts
    for key, id in taxonomy.answered.items():
        stage = rounds[taxonomy.rounds[key]]
        (stage.audited if key in audited else stage.answers)[key] = id
    for split, number in taxonomy.standing_divisions():
        rounds[number].splits.append(split)

    stages: list[Stage] = []
    present, divided = set(taxonomy.found), set[int]()
    for _, stage in sorted(rounds.items()):
        names = set(stage.answers.values())
        is_broad = len(stage.answers) >= BROAD and len(names) >= min(BROAD, len(taxonomy.found) / 2)
        # A category may have been split on the strength of answers that have since been replaced.
        is_late = not (names - present).isdisjoint(divided)
        stages.append(stage)
        if is_broad or is_late or len(stages) > MOST_STAGES:
            stages = [joined(stages)]
        present.update(names, *(split.ids[1:] for split in stage.splits))
        divided.update(split.ids[0] for split in stage.splits)
    return stages
