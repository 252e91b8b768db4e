"""Learning the wrappers of a corpus: passages that recur around different contents."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel

from star_dist.cleaning.passages import frame_of, has_words, key_of, length_in_words, sentences

FEWEST_CONTENTS = 4
FEWEST_CONTENTS_INLINE = 15  # A short sentence that shares a line may well be a request.
SHORT_WORDS = 12
MOST_CONTENT_SHARE = 0.1  # A passage that is the message itself more often than this is a request.
# The contents around a request are about one topic: they are this many times as alike as any.
TOPICAL_LIKENESS, TOPICAL_MARGIN = 2.0, 0.02
CLOSING_SHARE = 0.9
MOST_WRAPPERS = 5000


class Wrapper(BaseModel):
    text: str
    texts: int
    """How many different texts of the sample have it."""
    closes: bool
    """Whether it follows the message on a line of its own, so that a name may follow it."""


class _Passage(NamedTuple):
    key: str
    text: str
    line: int


def learn_wrappers(texts: Sequence[list[str]]) -> list[Wrapper]:
    """Return the wrappers of some texts, each given as its lines. The commonest come first."""
    distinct = dict.fromkeys(tuple(lines) for lines in texts)
    split = [[(n, s) for n, line in enumerate(own) for s in sentences(line)] for own in distinct]
    if sum(len(own) > 1 for own in split) < FEWEST_CONTENTS:
        return []
    passages = [[_Passage(key_of(text), text, line) for line, text in own] for own in split if own]
    counts = Counter(key for own in passages for key in {passage.key for passage in own})
    alone = Counter(own[0].key for own in passages if len(own) == 1)

    contents: list[str] = []
    around: dict[str, dict[int, tuple[_Passage, bool, bool]]] = defaultdict(dict)
    for number, own in enumerate(passages):
        content = [p for p in own if counts[p.key] < FEWEST_CONTENTS and _says_something(p.text)]
        # Where every passage recurs, the message is the one that also comes alone, or the rarest.
        content = content or [
            max(
                own,
                key=lambda p: (
                    alone[p.key] / counts[p.key],
                    _says_something(p.text),
                    -counts[p.key],
                ),
            )
        ]
        contents.append(" ".join(passage.text for passage in content))
        lines = {passage.line for passage in content}
        for passage in own:
            if counts[passage.key] >= FEWEST_CONTENTS and passage.key != content[0].key:
                follows = passage.line > content[-1].line
                around[passage.key][number] = passage, passage.line in lines, follows

    likeness = _Likeness(contents)
    wrappers = []
    for key, found in around.items():
        examples, inline, following = zip(*found.values(), strict=True)
        text = examples[0].text
        is_short = length_in_words(text) <= SHORT_WORDS
        is_inline = sum(inline) > len(found) / 2
        needed = FEWEST_CONTENTS_INLINE if is_short and is_inline else FEWEST_CONTENTS
        is_stray_word = (
            is_inline and text.isalpha() and length_in_words(text) < 2
        )  # Of a wrapped line
        different = {frame_of(contents[number])[0]: number for number in found}
        if (
            has_words(key)
            and not is_stray_word
            and len(different) >= needed
            and len(found) >= (1 - MOST_CONTENT_SHARE) * counts[key]
            and not ((is_short or is_inline) and likeness.is_topical(list(different.values())))
        ):
            closes = sum(following) >= CLOSING_SHARE * len(found)
            wrappers.append(Wrapper(text=text, texts=len(found), closes=closes))
    return sorted(wrappers, key=lambda wrapper: (-wrapper.texts, wrapper.text))[:MOST_WRAPPERS]


def _says_something(passage: str) -> bool:
    """Return whether a passage is more than a greeting, a name or a number."""
    return sum(map(has_words, frame_of(passage)[0].split())) >= 2


class _Likeness:
    """The mean cosine between the TF-IDF vectors of some contents, against that of them all."""

    def __init__(self, contents: Sequence[str]) -> None:
        words = [set(re.findall(r"[^\W\d]+", key_of(content))) for content in contents]
        counts = Counter(word for own in words for word in own)
        weights = {word: math.log(len(words) / count) for word, count in counts.items()}
        self._vectors = []
        for own in words:
            norm = math.hypot(*(weights[word] for word in sorted(own))) or 1
            self._vectors.append({word: weights[word] / norm for word in sorted(own)})
        self._usual = self._mean_cosine(range(len(words)))

    def is_topical(self, numbers: Sequence[int]) -> bool:
        margin = TOPICAL_MARGIN * math.sqrt(FEWEST_CONTENTS / len(numbers))
        return self._mean_cosine(numbers) > TOPICAL_LIKENESS * self._usual + margin

    def _mean_cosine(self, numbers: Sequence[int]) -> float:
        total: dict[str, float] = defaultdict(float)
        own = 0.0
        for number in numbers:
            for word, weight in self._vectors[number].items():
                total[word] += weight
                own += weight**2
        pairs = max(1, len(numbers) * (len(numbers) - 1))
        return (sum(weight**2 for weight in total.values()) - own) / pairs
