"""What a search matches: whole words, whatever their case, accents and inner punctuation."""

import functools
import unicodedata
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import regex
from pyarrow import compute as pc

# These scripts put no space between words or, in Korean, between a word and its particles.
UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")
UNSPACED = "".join(rf"\p{{{script}}}" for script in UNSPACED_SCRIPTS) + "ー\u3099\u309a"
EDGE = rf"[^\pL\pN\pM]|[{UNSPACED}]"  # A word may begin or end beside such a character.
# Writers often leave out these marks: accents, and the vowels of Hebrew and Arabic. The marks of
# other scripts, such as the vowels of Hindi, tell words apart.
OPTIONAL_MARKS = "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u065f\u0670]+"


@dataclass(frozen=True)
class Search:
    """A text matches if it has all the `words`. A `*` at either end lets a word go on."""

    words: str

    def matches(self, texts: pa.ChunkedArray) -> np.ndarray:
        """Return whether each text matches."""
        folded, found = _folded(texts), np.ones(len(texts), bool)
        for pattern in self._patterns:
            found &= pc.match_substring_regex(folded, pattern).to_numpy(zero_copy_only=False)
        return found

    def marked(self, text: str) -> list[str]:
        """Cut a text into pieces, of which the second, the fourth and so on are matches."""
        if not self._patterns:
            return [text]
        characters = _folded(pa.array(list(text), pa.string())).to_pylist()
        folded, is_marked = "".join(characters), np.zeros(len(text), bool)
        starts = np.cumsum([0, *map(len, characters)])
        for pattern in self._patterns:
            for match in regex.finditer(pattern, folded, overlapped=True):
                first, last = np.searchsorted(starts, match.span(1), side="right") - 1
                is_marked[first : max(last, first + 1)] = True
        cuts = np.flatnonzero(np.diff(is_marked, prepend=False)).tolist()
        return [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]

    @functools.cached_property
    def _patterns(self) -> list[str]:
        words = _folded(pa.array([self.words]))[0].as_py().split()
        return [_pattern(word) for word in words]


def _pattern(word: str) -> str:
    """Return a pattern that both Arrow and `regex` read. Its one group is the word."""
    letters = regex.findall(r"\PP", word)
    if not letters:
        return f"({regex.escape(word)})"
    inner = r"\pP*".join(map(regex.escape, letters))
    before = "" if word[0] == "*" or _is_edge(letters[0]) else f"(?:^|{EDGE})"
    after = "" if word[-1] == "*" or _is_edge(letters[-1]) else f"(?:$|{EDGE})"
    return f"{before}({inner}){after}"


def _is_edge(character: str) -> bool:
    return bool(regex.match(EDGE, character))


def _folded(texts: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return the texts in lower case and without accents."""
    if pc.all(pc.string_is_ascii(texts)).as_py():
        return pc.ascii_lower(texts)
    plain = [unicodedata.normalize("NFKD", text).casefold() for text in texts.to_pylist()]
    return pc.replace_substring_regex(pa.array(plain, pa.large_string()), OPTIONAL_MARKS, "")
