"""Learning the templates of a corpus: notices that differ only in names and numbers."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from pydantic import BaseModel

from star_dist.cleaning.passages import VARIES, frame_of, has_digits, length_in_words

FEWEST_WORDS, FEWEST_FIXED_WORDS = 10, 6  # In a shorter text, a number may be the whole point.
FEWEST_NOTICES = 5
FEWEST_NAMES = 4


class Template(BaseModel):
    text: str
    """This is one of the notices, and all of them are read as this one."""
    texts: int
    """How many different texts of the sample follow it."""
    fixed: list[int]
    """These runs of capitalised words, such as "Disk" or "FAILED", are no names and must agree."""


def is_long_enough(text: str) -> bool:
    return len(text) > FEWEST_WORDS and length_in_words(text) >= FEWEST_WORDS


def learn_templates(texts: Sequence[str]) -> list[Template]:
    """Return the templates of some texts. The commonest come first."""
    distinct = list(dict.fromkeys(texts))
    framed: dict[str, list[tuple[str, list[str]]]] = defaultdict(list)
    for text in filter(is_long_enough, distinct):
        frame, slots = frame_of(text)
        if length_in_words(frame.replace(VARIES, "")) >= FEWEST_FIXED_WORDS:
            framed[frame].append((text, slots))
    groups = [notices for notices in framed.values() if len(notices) >= FEWEST_NOTICES]
    in_groups = {text for notices in groups for text, _ in notices}
    others = (text for text in distinct if groups and text not in in_groups)
    vocabulary = Counter(word for text in others for word in set(_words(text)))

    templates = []
    for notices in groups:
        columns = zip(*(slots for _, slots in notices), strict=True)
        fixed = [n for n, values in enumerate(columns) if not _varies(set(values), vocabulary)]
        kinds = defaultdict(list)
        for text, slots in notices:
            kinds[tuple(slots[n] for n in fixed)].append(text)
        templates += [
            Template(text=min(own), texts=len(own), fixed=fixed)
            for own in kinds.values()
            if len(own) >= FEWEST_NOTICES
        ]
    return sorted(templates, key=lambda template: (-template.texts, template.text))


def _varies(values: set[str], vocabulary: Counter[str]) -> bool:
    """Return whether a run holds numbers or names. The corpus uses other words elsewhere too."""
    if all(has_digits(value) or "@" in value for value in values):
        return True
    # The words that all the values share, such as "Dear", tell nothing.
    shared = set.intersection(*(set(_words(value)) for value in values))
    own = [set(_words(value)) - shared for value in values]
    ordinary = sum(bool(words) and all(vocabulary[word] > 1 for word in words) for words in own)
    return len(values) >= FEWEST_NAMES and ordinary < len(values) / 2


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
