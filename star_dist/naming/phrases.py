"""The short phrases that a category's texts share, and that would serve as its name."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from star_dist.naming.keywords import (
    LONGEST_NAME,
    PARTICLES,
    Sample,
    Term,
    is_telling,
    spelled,
    stem,
)
from star_dist.naming.proper_nouns import proper_nouns
from star_dist.naming.words import UNSPACED, bare, stop_words

MOST_WORDS, FEWEST_TEXTS = 4, 2  # So no name is a passage, or one person's wording.
# Few texts seldom share a wording. So a small category may take three words from one text, if other
# texts have the telling ones too, and a tiny one may take any single word.
SMALL_TEXTS, TINY_TEXTS = 60, 10
CANDIDATES, LEADING_WORDS = 32, 10
EMBEDDED_TOGETHER = 256  # One category has too few phrases to fill the batches of each length.
SMOOTHING = 0.02
USUAL_SHARE = 0.15  # A word in fewer of a category's texts speaks of one case, and not of all.
CLOSING_SHARE = 0.3  # A phrase may end in a stop word if it so often ends its clause.
HALF_SHARE = 0.6  # One that so often goes on in the same way is half of another.
# A category is about a company or a product that is in so many of its texts, and of its words.
SUBJECT_TEXTS, SUBJECT_WORDS = 0.5, 0.04
KEYWORD_WEIGHT, KEYWORD_DECAY, RIVAL_WEIGHT, ONE_WORD_COST = 0.5, 0.8, 0.2, 0.04
_GRAMMAR = (
    "a an the my your our their his her its this that these those some any i me we us you he she "
    "it they them is are am was were be been being do does did have has had will would can could "
    "should may might must to of in on at for from with by about as into and or but if so than "
    "then there because please just like need want tell let know get got hi hello hey dear very "
    "also still"
)
_NEVER_LAST = {"a", "an", "the", "my", "your", "and", "or", "but", "please", "hi", "hello"}
_QUESTIONS = {"how", "what", "where", "when", "why", "who", "which"}
_NEGATION = re.compile(
    r".*n['’]t|not|no|cannot|cant|dont|never|nicht|kein\w*|pas|non|não|niet|не|不|没有?|ない|ません|ไม่"
)
Embed = Callable[[list[str]], np.ndarray]


def find_phrases(sample: Sample, wanted: Sequence[int]) -> list[list[str]]:
    """Return the phrases of each `wanted` category, from the one whose words score most.

    A word scores p · log(p / q), where p and q are the shares of the category's texts and of all
    others that have it.
    """
    words = _Words(sample)
    counts = [
        Counter(key for text in own for key in set(map(words.keys.__getitem__, text)) if key)
        for own in sample.tokens
    ]
    everywhere, texts = Counter[str](), sum(map(len, sample.tokens))
    for own in counts:
        everywhere.update(own)
    ranked = []
    for place in wanted:
        size, scores = len(sample.tokens[place]), {}
        shares = {key: count / size for key, count in counts[place].items()}
        for key, p in shares.items():
            q = (everywhere[key] - counts[place][key]) / max(1, texts - size)
            scores[key] = max(1e-6, p * math.log((p + SMOOTHING) / (q + SMOOTHING)))
        best = sorted((-rank, phrase) for phrase, rank in words.phrases(place, scores, shares))
        ranked.append([phrase for _, phrase in best[:CANDIDATES]])
    return ranked


@dataclass(frozen=True)
class Meaning:
    """An encoder, which gives unit vectors, and the sum of those of each category's texts."""

    embed: Embed
    sums: np.ndarray

    def ranked(
        self, places: Sequence[int], phrases: Sequence[list[str]], keywords: Sequence[list[str]]
    ) -> Iterator[list[str]]:
        """Yield the phrases of the category at each of the `places`, from the best."""
        for first in range(0, len(places), EMBEDDED_TOGETHER):
            block = slice(first, first + EMBEDDED_TOGETHER)
            texts = sorted({text for own in (*phrases[block], *keywords[block]) for text in own})
            vectors = dict(zip(texts, self.embed(texts), strict=True)) if texts else {}
            sort = functools.partial(self._sorted, vectors)
            yield from map(sort, places[block], phrases[block], keywords[block])

    def _sorted(
        self, known: Mapping[str, np.ndarray], place: int, phrases: list[str], keywords: list[str]
    ) -> list[str]:
        """Sort a category's phrases: near its texts and keywords, and far from other texts."""
        if len(phrases) < 2:
            return phrases
        vectors, words = np.split(np.stack([known[t] for t in phrases + keywords]), [len(phrases)])
        topic = _unit(KEYWORD_DECAY ** np.arange(len(words)) @ words)
        target = _unit(self._centres[place] + KEYWORD_WEIGHT * topic)
        rivals = np.delete(vectors @ self._centres.T, place, axis=1).max(axis=1, initial=0)
        is_bare = np.array([" " not in phrase for phrase in phrases])
        scores = vectors @ target - RIVAL_WEIGHT * rivals - ONE_WORD_COST * is_bare
        return [phrases[number] for number in np.argsort(-scores.round(4), kind="stable")]

    @functools.cached_property
    def _centres(self) -> np.ndarray:
        """Return each category's direction, in which what all have in common counts less."""
        return _unit(_unit(self.sums) - _unit(self.sums).mean(axis=0) / 2)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-9)


class _Words:
    """What each word of a sample may do in a name."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._proper, people = proper_nouns(sample)
        grammar = {*_GRAMMAR.split(), *(sample.silent - stop_words([]))}
        vocabulary = {token for own in sample.tokens for text in own for token in text}
        self.keys = dict.fromkeys(vocabulary, "")  # Those that only join others have no key.
        self._allowed, self._firsts, self._lasts = set[str](), set[str](), set[str]()
        for token in vocabulary:
            word, negates = bare(token), _NEGATION.fullmatch(token)
            is_word = is_telling(word) or word in grammar or UNSPACED.match(word) or negates
            if not is_word or word in people:
                continue
            self._allowed.add(token)
            if negates or (is_telling(word) and word not in grammar):
                self.keys[token] = "not" if negates else "" if word in _QUESTIONS else stem(word)
                self._firsts |= set() if word in PARTICLES else {token}
                if word in PARTICLES or not (negates or word in sample.silent):
                    self._lasts.add(token)

    def phrases(
        self, place: int, scores: dict[str, float], shares: dict[str, float]
    ) -> Iterator[tuple[str, float]]:
        """Yield each whole phrase that has one of a category's leading words, with its rank."""
        texts = self._sample.tokens[place]
        length = sum(map(len, texts)) / max(1, len(texts))
        least = max(SUBJECT_TEXTS, SUBJECT_WORDS * length)
        allowed = {
            token
            for token in self._allowed.intersection(token for text in texts for token in text)
            if bare(token) not in self._proper or shares.get(self.keys[token], 1) >= least
        }
        keys = sorted({self.keys[token] for token in allowed} - {""}, key=lambda k: (-scores[k], k))
        leading, counts, closings = set(keys[:LEADING_WORDS]), Counter[Term](), Counter[Term]()
        for text in set(map(tuple, texts)):
            spans = {
                (first, stop)
                for at, token in enumerate(text)
                if self.keys[token] in leading
                for first in range(max(0, at + 1 - MOST_WORDS), at + 1)
                if text[first] in self._firsts
                for stop in range(at + 1, min(first + MOST_WORDS, len(text)) + 1)
                if allowed.issuperset(text[first:stop])
            }
            counts.update({text[first:stop] for first, stop in spans})
            closings.update({text[a:b] for a, b in spans if not "".join(text[b : b + 1]).isalnum()})
        whole = Counter({t: n for t, n in counts.items() if self._is_whole(t, n, closings[t])})
        halves = {term[:-1] for term in whole if whole[term] >= HALF_SHARE * counts[term[:-1]]}
        for term, count in whole.items():
            own = {self.keys[token] for token in term} - {""}
            are_shared = all(round(shares[key] * len(texts)) >= FEWEST_TEXTS for key in own)
            is_small = len(texts) <= SMALL_TEXTS and len(term) <= 3 and are_shared
            if count >= FEWEST_TEXTS or is_small or (len(term) == 1 and len(texts) <= TINY_TEXTS):
                rarity = math.fsum(max(0, 1 - shares[key] / USUAL_SHARE) for key in own)
                flaws = abs(len(term) - 2) + rarity + 3 * (term in halves)
                rank = math.fsum(scores[key] for key in own) * count**0.1 * 0.95**flaws
                yield spelled(term), rank

    def _is_whole(self, term: Term, count: int, closings: int) -> bool:
        closes = term[-1] not in _NEVER_LAST and closings >= max(2, CLOSING_SHARE * count)
        ends_well = closes or (term[-1] in self._lasts and not term[-1].endswith("'s"))
        return ends_well and len(spelled(term)) <= LONGEST_NAME
