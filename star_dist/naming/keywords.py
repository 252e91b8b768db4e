"""The words and phrases that set each category apart from its siblings, and the names they make."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from star_dist.naming.masking import MARK, masked
from star_dist.naming.people import names_of_people
from star_dist.naming.words import UNSPACED, stop_words, tokens_of

Term = tuple[str, ...]

KEYWORDS, NAME_TERMS = 8, 3
LONGEST_WORD, LONGEST_NAME = 24, 32
PHRASE_WORDS = 3
PHRASE_SHARE = 0.6  # A phrase stands for one of its words if it has this share of the word's score.
SMOOTHING = (
    0.05  # As a share of texts. It keeps a rare word from winning for being absent elsewhere.
)
RARE_SHARE = 0.05
_NO_WORDS = re.compile(rf"{MARK.pattern}|\w+://\S+|www\.\S+")


def find_keywords(
    texts: Sequence[Sequence[str]], coarse: Sequence[str | None], originals: Sequence[str] = ()
) -> list[list[str]]:
    """Find the keywords in a sample of each category's `texts`.

    A term scores p · log(p / q), where p is the share of the category's texts that have it, and q
    the share of its siblings' texts or of all other texts, whichever is higher. The `originals`
    still have the greetings and signatures that show which words are names of people.
    """
    tokens = [[tokens_of(_NO_WORDS.sub(".", masked(text))) for text in own] for own in texts]
    silent = stop_words(t for own in tokens for text in own for t in text if t[:1].isalpha())
    people = names_of_people([*originals, *(text for own in texts for text in own)])
    vocabulary = {token for own in tokens for text in own for token in text}
    telling = set(filter(_is_telling, vocabulary - silent - people))
    counts = [
        Counter(term for text in own for term in set(_terms(text, telling, silent)))
        for own in tokens
    ]
    families: dict[str | None, Counter[Term]] = defaultdict(Counter)
    sizes: Counter[str | None] = Counter()
    everywhere: Counter[Term] = Counter()
    for label, own, sample in zip(coarse, counts, texts, strict=True):
        families[label].update(own)
        everywhere.update(own)
        sizes[label] += len(sample)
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


def keyword_names(
    keywords: Sequence[Sequence[str]], fallbacks: Sequence[str], taken: Iterable[str] = ()
) -> list[str]:
    """Return a name of at most 32 characters for each category.

    No two have the same terms, in whatever order, and none is `taken`.
    """
    used, names = set(map(_same, taken)), []
    for terms, fallback in zip(keywords, fallbacks, strict=True):
        name = next(name for name in _candidates(terms, fallback) if _same(name) not in used)
        used.add(_same(name))
        names.append(name)
    return names


def _same(name: str) -> frozenset[str]:
    return frozenset(name.casefold().split(", "))


def _candidates(terms: Sequence[str], fallback: str) -> Iterator[str]:
    """Yield the first terms that fit, then other terms in the last place, and then numbers."""
    chosen: list[str] = []
    for term in terms[: NAME_TERMS + 1]:
        if len(chosen) < NAME_TERMS and len(", ".join([*chosen, term])) <= LONGEST_NAME:
            chosen.append(term)
    yield (first := ", ".join(chosen) or fallback[:LONGEST_NAME].rstrip())
    for kept in (chosen, chosen[:-1]):
        others = (", ".join([*kept, term]) for term in terms if term not in chosen)
        yield from (name for name in others if len(name) <= LONGEST_NAME)
    for number in range(2, 2**31):
        yield f"{first[: LONGEST_NAME - len(str(number)) - 3].rstrip(', ')} ({number})"


def _terms(tokens: list[str], telling: set[str], silent: set[str]) -> Iterator[Term]:
    """Yield the telling words, and the phrases that start and end with one."""
    for first, token in enumerate(tokens):
        if token in telling:
            for last in range(first, min(first + PHRASE_WORDS, len(tokens))):
                if tokens[last] in telling:
                    yield tuple(tokens[first : last + 1])
                elif tokens[last] not in silent or len(tokens[last]) < 2:
                    break


def _is_telling(word: str) -> bool:
    """Refuse marks, numbers, the "xxxx" of a redaction, and the endings of Japanese words."""
    if not (1 < len(word) <= LONGEST_WORD and word[0].isalpha()) or re.search(r"\d\d|[._]", word):
        return False
    return not re.fullmatch(r"([a-z])\1+|[\u3040-\u309f]{2}", word)


def _best(scores: dict[Term, float]) -> list[str]:
    """Return the best words, each in its usual phrase if it has one. No word comes twice."""
    ranked = sorted(scores, key=lambda term: (-scores[term], term))
    phrases = [term for term in ranked if len(term) > 1 and len(_spelled(term)) <= LONGEST_NAME]
    kept, stems = list[str](), set[str]()
    for word in (term for term in ranked if len(term) == 1):
        usual = (p for p in phrases if word[0] in p and scores[p] >= PHRASE_SHARE * scores[word])
        for term in (*usual, word):
            if stems.isdisjoint(own := {_stem(part) for part in term if (part,) in scores}):
                kept.append(_spelled(term))
                stems |= own
                break
        if len(kept) == KEYWORDS:
            break
    return kept


def _spelled(term: Term) -> str:
    return ("" if all(map(UNSPACED.match, term)) else " ").join(term)


def _stem(word: str) -> str:
    return re.sub(r"(?<=...)(e?s|ed|ing|e)$", "", word)
