"""Passages, which are the sentences of a line, and the forms in which they are compared."""

import functools
import hashlib
import re
from collections.abc import Iterable

# These scripts put no spaces between words, so each of their characters is a token.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
TOKEN = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_UNSPACED = re.compile(rf"[{UNSPACED}]")
_SENTENCE_END = re.compile(r"(?<=[.!?؟।\]])\s+|(?<=[。！？])")
_LETTER, _DIGIT = re.compile(r"[^\W\d_]"), re.compile(r"\d")
_IDENTIFIER = re.compile(r"\d|\w[@_/]\w|\w\w\.\w\w")
VARIES = "#"


def sentences(line: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(line) if sentence]


def has_words(text: str) -> bool:
    return bool(_LETTER.search(text))


def has_digits(text: str) -> bool:
    return bool(_DIGIT.search(text))


def length_in_words(text: str) -> int:
    """Count the words. In a script without spaces, two characters count as one."""
    if text.isascii():
        return len(text.split())
    return len(TOKEN.findall(text)) - len(_UNSPACED.findall(text)) // 2


def key_tokens(passage: str) -> list[str]:
    """Return the tokens by which a passage is known again, whatever its case and its numbers."""
    return list(map(_key_token, tokens_of(passage)))


def key_of(passage: str) -> str:
    return " ".join(key_tokens(passage))


def digest(tokens: Iterable[str]) -> str:
    """Return what a model stores in place of some tokens, which cannot be read back from it."""
    return hashlib.blake2b(" ".join(tokens).encode(errors="replace"), digest_size=8).hexdigest()


def frame_of(text: str) -> tuple[str, list[str]]:
    """Return the text with a mark for each run of names and numbers, and those runs."""
    frame: list[str] = []
    slots: list[list[str]] = []
    for token in tokens_of(text.lower() if text.isupper() else text):
        if may_vary(token):
            if frame[-1:] != [VARIES]:
                frame.append(VARIES)
                slots.append([])
            slots[-1].append(token)
        else:
            frame.append(token)
    return " ".join(frame), [" ".join(slot) for slot in slots]


def tokens_of(text: str) -> list[str]:
    return text.split() if text.isascii() else TOKEN.findall(text)


@functools.lru_cache(2**16)
def _key_token(token: str) -> str:
    return VARIES if _IDENTIFIER.search(token) else token.casefold()


@functools.lru_cache(2**16)
def may_vary(token: str) -> bool:
    return token.lstrip("([<\"'“„«")[:1].isupper() or _key_token(token) == VARIES
