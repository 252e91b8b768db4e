"""Cutting a message into passages, each of which may raise an issue of its own.

A passage is a sentence, with those after it that carry on from it.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from star_dist.cleaning.layout import lines_of
from star_dist.cleaning.non_answers import is_non_answer
from star_dist.cleaning.passages import TOKEN, has_words, length_in_words
from star_dist.cleaning.small_talk import is_small_talk

MOST_TOKENS = 80  # These are words, or characters in a script without spaces.
STORY_WORDS = 100  # In a longer message, a sentence also carries on by repeating a word.
WRAPPED_CHARACTERS = 55
_ABBREVIATIONS = ("mr", "ms", "mrs", "dr", "st", "vs", "no", "nr", "inc", "e.g", "i.e", "z.b")
_END = re.compile(
    r"(?=\s)"
    + "".join(rf"(?<!\b(?i:{re.escape(word)})\.)" for word in _ABBREVIATIONS)
    + r"(?<!\b[A-Z]\.)(?:(?<=[.!?;…؟।])|(?<=[.!?][\"”’)]))\s+|(?<=[。！？；])"
)
_TURNS = (
    r"(?:oh,? )?(?:and )?(?:also|by the way|btw|additionally|in addition(?=,)|separately(?=,)"
    r"|(?:one more|another|one other) (?:thing|question|issue)(?=[,:.])|on another note|secondly"
    r"|außerdem|übrigens|además|por cierto|par ailleurs|inoltre)|oh,? and"
)
_TURN = re.compile(
    rf"(?:^|, | (?=and also|by the way|oh,? and))(?:{_TURNS})\b[,:.]? ?", re.IGNORECASE
)
_CARRIES_ON = re.compile(
    r"(?:it|its|they|he|she|this|that|these|those|but|because|which|then|however|yet|still|since"
    r"|(?:i|we)(?:'ve| have)? (?:already )?tried|aber|pero|mais)\b",
    re.IGNORECASE,
)
_LONG_WORD = re.compile(r"[^\W\d_]{6}")
_WORD = re.compile(r"\w+|[.!?]$")


class Passage(NamedTuple):
    start: int  # In the characters of the whole text, before any cleaning
    end: int
    cleaned: str


def passages_of(text: str, message: str) -> list[Passage]:
    """Return the passages of `message`, which is `text` as it is cleaned. There is at least one."""
    is_story = length_in_words(message) > STORY_WORDS
    passages, cursor, is_open = list[Passage](), 0, False
    for sentence, is_turn in _sentences(message):
        start, cursor = _place(sentence, text, cursor)
        if not has_words(sentence) or is_small_talk(sentence) or is_non_answer(sentence):
            is_open = False
            continue
        if is_open and not is_turn and _carries_on(passages[-1].cleaned, sentence, is_story):
            last = passages.pop()
            start, sentence = last.start, f"{last.cleaned} {sentence}"
        passages.append(Passage(start, cursor, sentence))
        is_open = True
    return passages or [Passage(0, len(text), message)]


def _sentences(message: str) -> Iterator[tuple[str, bool]]:
    """Yield each sentence, and whether words such as "by the way" came before it."""
    is_turn = False
    for sentence in (own for line in _unwrapped_lines(message) for own in _END.split(line)):
        for number, clause in enumerate(_TURN.split(sentence)):
            is_turn = is_turn or number > 0
            starts = [token.start() for token in TOKEN.finditer(clause)]
            size = math.ceil(len(starts) / math.ceil(len(starts) / MOST_TOKENS)) if starts else 1
            for start, end in zip(starts[::size], [*starts[size::size], None], strict=False):
                yield clause[start:end].rstrip(), is_turn
                is_turn = False


def _unwrapped_lines(message: str) -> list[str]:
    """Join the lines that a mail program has wrapped in the middle of a sentence."""
    paragraphs: list[list[str]] = []
    for line in lines_of(message):
        above = paragraphs[-1] if paragraphs else [""]
        is_full = len(above[-1]) >= WRAPPED_CHARACTERS and not above[0].islower()
        above.append(line) if is_full and line[0].islower() else paragraphs.append([line])
    return list(map(" ".join, paragraphs))


def _carries_on(passage: str, sentence: str, is_story: bool) -> bool:
    if len(TOKEN.findall(f"{passage} {sentence}")) > MOST_TOKENS:
        return False
    if _CARRIES_ON.match(sentence) or min(map(length_in_words, (passage, sentence))) < 2:
        return True
    earlier, own = (set(_LONG_WORD.findall(words.lower())) for words in (passage, sentence))
    return is_story and not earlier.isdisjoint(own)


def _place(sentence: str, text: str, cursor: int) -> tuple[int, int]:
    """Find a sentence in `text` from `cursor` on. Markup or a name may stand between its words."""
    if (start := text.find(sentence, cursor)) >= 0:
        return start, start + len(sentence)
    end, words = cursor, list[str]()
    for word in _WORD.findall(sentence):
        if (start := text.find(word, end)) >= 0:
            end, words = start + len(word), [word, *words]
    start = end
    for word in words:  # Going back from the last word leaves out what only looked like the first.
        start = text.rfind(word, cursor, start)
    return start, end
