"""Telling which names are one name, spelled in several ways."""

import re
import unicodedata
from collections.abc import Collection, Iterator

import regex

FILLERS = frozenset({"a", "an", "the", "my", "of", "and", "with", "about"})
SUFFIXES = frozenset({"issue", "problem", "question", "inquiry", "enquiry", "related", "category"})
DIRECTIONS = frozenset({"to", "from", "into", "by", "for"})  # Beside these, the order matters.
FEWEST_LETTERS = 5  # In a shorter word, one other letter makes another word.


class Spellings:
    """Joins names that differ in case, marks, plurals, fillers, word order or a slip of the pen.

    Names that are merely alike, as "get alarm" and "set alarm" are, stay apart.
    """

    def __init__(self, vocabulary: Collection[str]) -> None:
        """Two words of the `vocabulary` are never taken for slips of each other."""
        self._vocabulary = set(map(_singular, vocabulary))
        self._names: dict[str, str] = {}
        self._slips: dict[str, tuple[str, str]] = {}  # The whole word, and the name

    def add(self, name: str) -> None:
        """Add a name that stands for itself, however like an earlier one it is."""
        exact, *loose = _keys(name)
        self._names[exact] = name
        for key in loose:
            self._names.setdefault(key, name)
        for key, word in _slips(name):
            self._slips.setdefault(key, (word, name))

    def find(self, name: str) -> str | None:
        """Return the added name of which this one is a spelling."""
        for key in _keys(name):
            if key in self._names:
                return self._names[key]
        for key, word in _slips(name):
            if (slip := self._slips.get(key)) and not {word, slip[0]} <= self._vocabulary:
                return slip[1]
        return None


def spaced(name: str) -> str:
    """Return a name such as lost_card or LostCard in words."""
    return regex.sub(r"_+|(?<=\p{Ll}{2})(?=\p{Lu}\p{Ll})", " ", name)


def _words(name: str) -> list[str]:
    plain = spaced(unicodedata.normalize("NFKC", name)).casefold()
    words = [_singular(word) for word in regex.findall(r"\w+[#+]*|[<>=\p{S}]", plain)]
    return [word for word in words if word not in FILLERS] or words


def _singular(word: str) -> str:
    return re.sub(r"(?<=..[^s])s$|(?:(?<=ss)|(?<=x))es$", "", re.sub(r"(?<=...)ies$", "y", word))


def _keys(name: str) -> list[str]:
    """Return what the spellings of a name share, from the strictest key to the loosest."""
    words = _words(name)
    core = [word for word in words if word not in SUFFIXES] or words
    ordered = core if DIRECTIONS & {*core} or re.search("[<>=→]", name) else sorted(core)
    return [
        f"={''.join(name.casefold().split())}",
        "".join(words) or name,
        " ".join(ordered) or name,
    ]


def _slips(name: str) -> Iterator[tuple[str, str]]:
    """Yield the name with each long word whole and with each letter left out, and that word."""
    words = _words(name)
    for place, word in enumerate(words):
        if len(word) >= FEWEST_LETTERS and word.isascii() and word.isalpha():
            for cut in range(1, len(word) + 1):  # Another first letter often means the opposite.
                shorter = word[:cut] + word[cut + 1 :]
                yield " ".join([*words[:place], shorter, *words[place + 1 :]]), word
