"""Hiding addresses and numbers in texts that leave the user's machine. Names of people stay."""

import re

FEWEST_DIGITS, FEWEST_GROUPED_DIGITS = 6, 7
MASKED = "e-mail addresses, phone, card and account numbers, and links with tokens"

_HOST = r"(?:[a-z\d.-]{1,99}\.[a-z]{2,10}|\d{1,3}(?:\.\d{1,3}){3}|localhost)(?::\d{1,5})?"
_URL = re.compile(rf"(?:[a-z]{{2,10}}://|www\.|(?<![a-z\d@.-]){_HOST}(?=[/?]))[^\s<>\"']+", re.I)
_TOKEN = re.compile(
    r"[?#].*=|\?.{8}|://[^/]*@|/(?=[^/]*\d)[^/]{8,}|/[^/.\-_]{16,}|/(?=[^/]*[a-z][A-Z])[^/]{12,}"
)
_LETTER = r"[^\W\u0e00-\u0eff\u3000-\u9fff]"  # Scripts without spaces run on into an address.
_EMAIL = re.compile(
    rf"(?:{_LETTER}|[.+%'-]){{1,64}}(?:[@＠]|%40)(?:{_LETTER}|-)*(?:\.(?:{_LETTER}|-)+)*"
)
_IBAN = re.compile(r"\b[A-Z]{2}\d{2}(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b")
_BETWEEN = r"(?:[\s().·_\u2010-\u2015\u2212\u30fc\uff0d/-]{0,3}|,(?=\d{4}))"
_NUMBER = re.compile(rf"(?<![A-Z])[A-Z]{{0,4}}\+?\(?\d(?:{_BETWEEN}\d)+")
_LAST_WORD = re.compile(r"[\d\s().+-]{0,30}[!-~]{0,80}$")
_DATE = re.compile(r"(?:19|20)\d\d([-/.])[01]?\d\1[0-3]?\d|[0-3]?\d([-/.])[0-3]?\d\2(?:19|20)\d\d")


def masked(text: str) -> str:
    """Return `text` with a word in brackets for each address, long number and secret link."""
    text = _URL.sub(lambda url: "[link]" if _TOKEN.search(url[0]) else url[0], text)
    text = _IBAN.sub("[number]", _EMAIL.sub("[e-mail]", text))
    return _NUMBER.sub(lambda number: "[number]" if _is_private(number[0]) else number[0], text)


def _is_private(number: str) -> bool:
    if date := _DATE.match(number):  # The hour may follow it.
        number = number[date.end() :] if len(number) - date.end() <= 3 else number
    groups = re.findall(r"\d+", number)
    longest = max(map(len, groups), default=0)
    is_sort_code = bool(re.fullmatch(r"\d\d-\d\d-\d\d", number))
    return longest >= FEWEST_DIGITS or len("".join(groups)) >= FEWEST_GROUPED_DIGITS or is_sort_code


def masked_opening(text: str, characters: int) -> str:
    """Mask a text that may have been cut at `characters`, in the middle of an address."""
    if len(text) >= characters:
        text = text[:-120] + _LAST_WORD.sub("", text[-120:], count=1) + "…"
    return masked(text)
