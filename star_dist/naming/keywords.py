"""The words that set each category apart from its siblings, and the names that they make."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import pyarrow as pa
from pyarrow import compute as pc
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

KEYWORDS, NAME_WORDS = 8, 3
LONGEST_WORD = 24
SMOOTHING = (
    0.05  # As a share of texts. It keeps a rare word from winning for being absent elsewhere.
)
RARE_SHARE = 0.05
# The library's list has words that can be the very topic of a message.
TOPICAL = (
    "amount back bill call detail empty fill find fire full interest move name part show system"
)
CHATTY = "did does doing dont cant im ive hi hello hey thanks thank just like need want got whats"
STOP_WORDS = (ENGLISH_STOP_WORDS - set(TOPICAL.split())) | set(CHATTY.split())


def find_keywords(texts: Sequence[Sequence[str]], coarse: Sequence[str | None]) -> list[list[str]]:
    """Find the keywords in a sample of each category's `texts`.

    A word scores p · log(p / q), where p is the share of the category's texts that have it, and q
    the share of its siblings' texts or of all other texts, whichever is higher.
    """
    counts = [_texts_with_each_word(own) for own in texts]
    families: dict[str | None, Counter[str]] = defaultdict(Counter)
    sizes: Counter[str | None] = Counter()
    everywhere: Counter[str] = Counter()
    for label, own, sample in zip(coarse, counts, texts, strict=True):
        families[label].update(own)
        everywhere.update(own)
        sizes[label] += len(sample)
    keywords = []
    for label, own, size in zip(coarse, counts, map(len, texts), strict=True):
        rivals = ((families[label], sizes[label] - size), (everywhere, sizes.total() - size))
        scores = {}
        for word, count in own.items():
            p, q = count / size, max((all_[word] - count) / max(1, n) for all_, n in rivals)
            if p > q and p >= RARE_SHARE:
                scores[word] = p * math.log((p + SMOOTHING) / (q + SMOOTHING))
        keywords.append(_distinct(sorted(scores, key=lambda word: (-scores[word], word))))
    return keywords


def keyword_names(
    keywords: Sequence[Sequence[str]], fallbacks: Sequence[str], taken: Iterable[str] = ()
) -> list[str]:
    """Return a name for each category. No two are the same, and none is `taken`."""
    used, names = {name.casefold() for name in taken}, []
    for words, fallback in zip(keywords, fallbacks, strict=True):
        short, longer = (", ".join(words[:n]) or fallback for n in (NAME_WORDS, NAME_WORDS + 1))
        name, number = longer if short.casefold() in used else short, 1
        while name.casefold() in used:
            name = f"{short} ({(number := number + 1)})"
        used.add(name.casefold())
        names.append(name)
    return names


def _texts_with_each_word(texts: Sequence[str]) -> Counter[str]:
    lowered = pc.utf8_lower(pa.array(texts, pa.large_string()))
    # Python's \w would break words at the vowel signs of Indic scripts.
    split = pc.split_pattern_regex(lowered, r"(n['’]t|['’](s|d|m|ll|re|ve))\b|[^\pL\pM\pN]+")
    return Counter(word for words in split.to_pylist() for word in set(words) if _is_telling(word))


def _is_telling(word: str) -> bool:
    is_stump = word in ("ca", "wo")  # Of can't and won't
    return 1 < len(word) <= LONGEST_WORD and not (word in STOP_WORDS or word.isdigit() or is_stump)


def _distinct(words: Iterable[str]) -> list[str]:
    """Return the first few words, less those that look like an English form of an earlier one."""
    kept: dict[str, str] = {}
    for word in words:
        kept.setdefault(re.sub(r"(?<=...)(e?s|ed|ing|e)$", "", word), word)
    return list(kept.values())[:KEYWORDS]
