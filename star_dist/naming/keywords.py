"""The words and phrases that set each category apart from its siblings, and the names they make."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from star_dist.naming.masking import MARK, masked
from star_dist.naming.people import names_of_people
from star_dist.naming.words import UNSPACED, bare, stop_words, whole_tokens

Term = tuple[str, ...]

KEYWORDS = 8
LONGEST_WORD, LONGEST_NAME = 24, 32
PHRASE_WORDS = 3
PHRASE_SHARE = 0.6  # A phrase stands for one of its words if it has this share of the word's score.
SMOOTHING = (
    0.05  # As a share of texts. It keeps a rare word from winning for being absent elsewhere.
)
RARE_SHARE = 0.05
PARTICLES = {"up", "down", "out", "off", "back"}  # They belong to the verb before them.
_NO_WORDS = re.compile(rf"{MARK.pattern}|\w+://\S+|www\.\S+")


class Sample(NamedTuple):
    """Some texts of each category, masked, and the words that say nothing about any."""

    texts: list[list[str]]
    tokens: list[list[list[str]]]
    silent: set[str]
    people: set[str]

    @classmethod
    def of(cls, texts: Sequence[Sequence[str]], originals: Sequence[str] = ()) -> Self:
        """The `originals` still have the greetings and signatures that give people's names away."""
        shown = [[_NO_WORDS.sub(".", masked(text)) for text in own] for own in texts]
        tokens = [list(map(whole_tokens, own)) for own in shown]
        words = (bare(t) for own in tokens for text in own for t in text if t[:1].isalpha())
        people = names_of_people([*originals, *(text for own in texts for text in own)])
        return cls(shown, tokens, stop_words(words), people)


def keywords_of(sample: Sample, coarse: Sequence[str | None]) -> list[list[str]]:
    """Return each category's keywords, from the best.

    A term scores p · log(p / q), where p is the share of the category's texts that have it, and q
    the share of its siblings' texts or of all other texts, whichever is higher.
    """
    texts, silent = (
        [[list(map(bare, text)) for text in own] for own in sample.tokens],
        sample.silent,
    )
    vocabulary = {token for own in texts for text in own for token in text}
    telling = set(filter(is_telling, vocabulary - silent - sample.people))
    counts = [
        Counter(term for text in own for term in set(_terms(text, telling, silent)))
        for own in texts
    ]
    families: dict[str | None, Counter[Term]] = defaultdict(Counter)
    sizes: Counter[str | None] = Counter()
    everywhere: Counter[Term] = Counter()
    for label, own, size in zip(coarse, counts, map(len, texts), strict=True):
        families[label].update(own)
        everywhere.update(own)
        sizes[label] += size
    keywords = []
    for label, own, size in zip(coarse, counts, map(len, texts), strict=True):
        rivals = ((families[label], sizes[label] - size), (everywhere, sizes.total() - size))
        scores = {}
        for term, count in own.items():
            if (p := count / size) >= RARE_SHARE and (len(term) == 1 or count > 1):
                q = max((all_[term] - count) / max(1, n) for all_, n in rivals)
                if p > q:
                    scores[term] = p * math.log((p + SMOOTHING) / (q + SMOOTHING))
        keywords.append(_best(scores))
    return keywords


def distinct_names(
    options: Sequence[Sequence[str]], fallbacks: Sequence[str], taken: Iterable[str] = ()
) -> list[str]:
    """Return the first of each category's `options` that is free, or else number the first.

    No two have the same words, in whatever order or form, and none is `taken`.
    """
    used, names = set(map(_same, taken)), []
    for own, fallback in zip(options, fallbacks, strict=True):
        own = own or [fallback[:LONGEST_NAME].rstrip()]
        numbered = (
            f"{own[0][: LONGEST_NAME - len(str(number)) - 3].rstrip(', ')} ({number})"
            for number in itertools.count(2)
        )
        name = next(name for name in itertools.chain(own, numbered) if _same(name) not in used)
        used.add(_same(name))
        names.append(name)
    return names


def _same(name: str) -> frozenset[str]:
    return frozenset(map(stem, re.split("[, ]+", name.casefold()))) - {"a", "an", "the", "my"}


def _terms(tokens: list[str], telling: set[str], silent: set[str]) -> Iterator[Term]:
    """Yield the telling words, and the phrases from one to another or to its particle."""
    for first, token in enumerate(tokens):
        if token in telling:
            for last in range(first, min(first + PHRASE_WORDS, len(tokens))):
                if tokens[last] in telling or (last == first + 1 and tokens[last] in PARTICLES):
                    yield tuple(tokens[first : last + 1])
                elif tokens[last] not in silent or len(tokens[last]) < 2:
                    break


def is_telling(word: str) -> bool:
    """Refuse marks, numbers, the "xxxx" of a redaction, and the endings of Japanese words."""
    if not (1 < len(word) <= LONGEST_WORD and word[0].isalpha()) or re.search(r"\d\d|[._]", word):
        return False
    return not re.fullmatch(r"([a-z])\1+|[\u3040-\u309f]{2}", word)


def _best(scores: dict[Term, float]) -> list[str]:
    """Return the best words, each in its usual phrase if it has one. No word comes twice."""
    ranked = sorted(scores, key=lambda term: (-scores[term], term))
    phrases = [term for term in ranked if len(term) > 1 and len(spelled(term)) <= LONGEST_NAME]
    kept, stems = list[str](), set[str]()
    for word in (term for term in ranked if len(term) == 1):
        usual = (p for p in phrases if word[0] in p and scores[p] >= PHRASE_SHARE * scores[word])
        for term in (*usual, word):
            if stems.isdisjoint(own := {stem(part) for part in term if (part,) in scores}):
                kept.append(spelled(term))
                stems |= own
                break
        if len(kept) == KEYWORDS:
            break
    return kept


def spelled(term: Term) -> str:
    return ("" if all(map(UNSPACED.match, term)) else " ").join(term)


def stem(word: str) -> str:
    return re.sub(r"(?<=...)(e?s|ed|ing|e)$", "", word)
