"""Learning the wrappers of a corpus: recurring passages that say nothing about the category."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field

from star_dist.cleaning.passages import (
    digest,
    frame_of,
    has_words,
    key_of,
    key_tokens,
    length_in_words,
    sentences,
)
from star_dist.cleaning.phrases import ABOUT_THE_MAIL, GREETING, PROBLEM, SIGN_OFF
from star_dist.cleaning.small_talk import is_small_talk

FEWEST_CONTENTS = 4
FEWEST_CONTENTS_INLINE = 15  # A short sentence that shares a line may well be a request.
SHORT_WORDS = 12
ENDING_TOKENS = 4  # A wrapper of this length is also found where no full stop comes before it.
NEARLY_ALL, TOGETHER = 0.9, 0.7
FEWEST_ASIDES, ALWAYS_ASIDE = 20, 0.97
# The contents around a request are about one topic: they are this many times as alike as any.
TOPICAL_LIKENESS, TOPICAL_MARGIN = 2.0, 0.02
# Both are values of Cohen's kappa, which is 0 for chance and 1 for certainty.
LABEL_AGREEMENT, LABEL_RECOVERY = 0.1, 0.25
MOST_WRAPPERS, MOST_COMPARED = 5000, 1000
_COURTESY = re.compile(rf"(?:{GREETING}(?: \w+){{0,2}}|{SIGN_OFF})[,.!]?")


class Wrapper(BaseModel):
    """A passage, which a saved model knows only by digests."""

    digest: str
    ending: str
    """The digest of its last `ENDING_TOKENS` tokens."""
    tokens: int
    texts: int
    """How many different texts of the sample have it."""
    text: str = Field("", exclude=True)

    @classmethod
    def of(cls, text: str, texts: int) -> Self:
        own = key_tokens(text)
        ending = digest(own[-ENDING_TOKENS:])
        return cls(digest=digest(own), ending=ending, tokens=len(own), texts=texts, text=text)


class _Passage(NamedTuple):
    key: str
    text: str
    line: int


def learn_wrappers(
    texts: Sequence[list[str]], labels: Sequence[str | None], several: bool = False
) -> list[Wrapper]:
    """Return the wrappers of some texts, each given as its lines. The commonest come first.

    A wrapper recurs around contents that are not about one topic, and does not point to a coarse
    label. That alone would also be true of an error message below a vague remark. So the contents
    must tell the labels apart without it, or it must be worded as boilerplate is.

    Where a text may raise `several` issues, all that is true of a second issue too. An issue is
    sometimes the whole message, so a wrapper must then recur often and hardly ever be that.
    """
    distinct = {tuple(own): label for own, label in zip(texts, labels, strict=True) if own}
    passages = [
        [_Passage(key_of(s), s, n) for n, line in enumerate(own) for s in sentences(line)]
        for own in distinct
    ]
    holders: dict[str, dict[int, _Passage]] = defaultdict(dict)
    for number, own in enumerate(passages):
        for passage in own:
            holders[passage.key][number] = passage
    recurring = {key: own for key, own in holders.items() if len(own) >= FEWEST_CONTENTS}
    if not recurring:
        return []
    coarse = _Labels(list(distinct.values()))
    telling = {key for key, own in recurring.items() if coarse.are_told_by(own)}
    alone = Counter(own[0].key for own in passages if len(own) == 1)

    def says_something(passage: _Passage) -> bool:
        return _says_something(passage.text) and not (several and is_small_talk(passage.text))

    def message_rank(passage: _Passage) -> tuple[float, bool, int]:
        count = len(holders[passage.key])
        return alone[passage.key] / count, says_something(passage), -count

    contents = [
        [p for p in own if p.key in telling or (p.key not in recurring and says_something(p))]
        # Where every passage recurs, the message is the one that also comes alone, or the rarest.
        or [max(own, key=message_rank)]
        for own in passages
    ]
    messages = [" ".join(passage.text for passage in own) for own in contents]
    vectors = _Vectors(messages)
    guesses = vectors.nearest_labels(coarse.labels)

    wrappers = []
    for key, holding in recurring.items():
        found = {n: passage for n, passage in holding.items() if passage not in contents[n]}
        if not has_words(key) or len(found) < NEARLY_ALL * len(holding):
            continue
        text = next(iter(found.values())).text
        inline = sum(any(c.line == p.line for c in contents[n]) for n, p in found.items())
        is_inline, words = inline > len(found) / 2, length_in_words(text)
        needed = FEWEST_CONTENTS_INLINE if is_inline and words <= SHORT_WORDS else FEWEST_CONTENTS
        is_stray_word = is_inline and text.isalpha() and words < 2  # A line was wrapped before it.
        different = list({frame_of(messages[number])[0]: number for number in found}.values())
        if is_stray_word or len(different) < needed or vectors.are_topical(different):
            continue
        # The sentences of one disclaimer, or of one error message, are judged by all their words.
        block = " ".join(
            other.text
            for other in passages[different[0]]
            if _come_together(holding.keys(), holders[other.key].keys())
        )
        is_boilerplate = _wording(block) > 0 or _COURTESY.fullmatch(text)
        if several:
            is_idle = len(found) >= max(FEWEST_ASIDES, ALWAYS_ASIDE * len(holding))
        else:
            is_common = len(holding) >= NEARLY_ALL * len(passages)
            is_idle = is_common or coarse.are_recovered(found, guesses)
        is_everywhere = sum(own.text == text for own in found.values()) == len(passages)
        is_harmless = is_boilerplate or (is_idle and _wording(block) == 0)
        if is_everywhere or (is_harmless and _wording(text) >= 0):
            wrappers.append(Wrapper.of(text, len(found)))
    return sorted(wrappers, key=lambda wrapper: (-wrapper.texts, wrapper.text))[:MOST_WRAPPERS]


def _says_something(passage: str) -> bool:
    """Return whether a passage is more than a greeting, a name or a number."""
    return sum(map(has_words, frame_of(passage)[0].split())) >= 2


def _wording(text: str) -> int:
    """Return a number that is positive for boilerplate, and negative for a report of a problem."""
    mail, problem = (len(words.findall(text)) for words in (ABOUT_THE_MAIL, PROBLEM))
    return -1 if problem >= max(mail, 1) else mail


def _come_together(one: Set[int], other: Set[int]) -> bool:
    return len(one & other) >= TOGETHER * max(len(one), len(other))


class _Labels:
    """What the coarse labels of some texts, given by their numbers, show against chance."""

    def __init__(self, labels: list[str | None]) -> None:
        self.labels = labels
        self._sizes = self._counts(range(len(labels)))

    def are_told_by(self, numbers: Iterable[int]) -> bool:
        """Return whether these texts share a label more often than any two texts do.

        The footer of a department is in all the texts of its label, and so tells none apart.
        """
        counts = self._counts(numbers)
        if all(count >= NEARLY_ALL * self._sizes[label] for label, count in counts.items()):
            return False
        chance = _agreement(self._sizes)
        return _agreement(counts) - chance > LABEL_AGREEMENT * (1 - chance)

    def are_recovered(self, numbers: Iterable[int], guesses: Sequence[str | None]) -> bool:
        """Return whether the `guesses` of these texts' labels beat chance clearly."""
        own = [number for number in numbers if self.labels[number] is not None]
        counts, right = self._counts(own), sum(guesses[n] == self.labels[n] for n in own)
        guessed = Counter(guesses)
        chance = sum(count * guessed[label] for label, count in counts.items()) / len(guesses)
        return right - chance > max(LABEL_RECOVERY * (len(own) - chance), math.sqrt(len(own)))

    def _counts(self, numbers: Iterable[int]) -> Counter[str]:
        return Counter(label for n in numbers if (label := self.labels[n]) is not None)


def _agreement(counts: Counter[str]) -> float:
    pairs = counts.total() * (counts.total() - 1)
    return sum(count * (count - 1) for count in counts.values()) / max(1, pairs)


class _Vectors:
    """The TF-IDF vectors of some contents, at unit length: [contents, words]."""

    def __init__(self, contents: Sequence[str]) -> None:
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.preprocessing import normalize

        words = [re.findall(r"[^\W\d]+", key_of(content)) or [""] for content in contents]
        present = CountVectorizer(analyzer=set).fit_transform(words)
        self._rows = normalize(present.multiply(np.log(len(words) / present.getnnz(axis=0))))
        self._usual = self._mean_cosine(range(len(words)))

    def are_topical(self, numbers: Sequence[int]) -> bool:
        margin = TOPICAL_MARGIN * math.sqrt(FEWEST_CONTENTS / len(numbers))
        return self._mean_cosine(numbers) > TOPICAL_LIKENESS * self._usual + margin

    def nearest_labels(self, labels: Sequence[str | None]) -> list[str | None]:
        """Return for each content the label of the most similar other one that has a label."""
        known = np.flatnonzero([label is not None for label in labels])
        known = known[:: 1 + len(known) // MOST_COMPARED]
        if not len(known):
            return list(labels)
        cosines = (self._rows @ self._rows[known].T).toarray()
        cosines[known, np.arange(len(known))] = -1
        return [labels[number] for number in known[cosines.argmax(axis=1)]]

    def _mean_cosine(self, numbers: Sequence[int]) -> float:
        rows = self._rows[list(numbers)]
        pairs = max(1, len(numbers) * (len(numbers) - 1))
        return (np.square(rows.sum(axis=0)).sum() - np.square(rows.data).sum()) / pairs
