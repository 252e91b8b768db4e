"""Hiding credentials, card details, people and addresses in texts that are handed on."""

import re

from star_dist.naming.credentials import without_credentials
from star_dist.naming.people import without_people

FEWEST_DIGITS, FEWEST_GROUPED_DIGITS = 6, 7
MASKED = (
    "credentials, card details, long numbers, addresses, links with tokens, and the names in "
    "greetings and signatures"
)
MARK = re.compile(r"\[(?:e-mail|number|link|secret|name|address|signature|header)\]")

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
_BETWEEN = r"(?:[\s().·_\u2010-\u2015\u2212\u30fc\uff0d/-]{0,3}|,(?=\d{4})|(?<=\d{4}), (?=\d{4}))"
_NUMBER = re.compile(rf"(?<![A-Z])[A-Z]{{0,4}}\+?\(?\d(?:{_BETWEEN}\d)+")
_LAST_WORD = re.compile(r"[\d\s().+-]{0,30}[!-~]{0,80}$")
_DATE = re.compile(r"(?:19|20)\d\d([-/.])[01]?\d\1[0-3]?\d|[0-3]?\d([-/.])[0-3]?\d\2(?:19|20)\d\d")
_CURRENCY = (
    r"[$€£¥₹₩₽]|(?<![a-z])(?:usd|eur|gbp|chf|jpy|cny|inr|[acn][auz]d|[sdn][eko]k|pln|brl|mxn|rs|kr"
    r"|dollars?|euros?|pounds?|yen|rupees?|rp|rupiah|pesos?|yuan|zł|rub|zar|aed|sgd)(?![a-z])|[円元]"
)
_FIGURE = r"(?:\d{1,3}(?:[,.' \u00a0\u202f]\d{3}){1,3}|\d{1,9})(?:[.,]\d\d?)?"
# Amounts, spans of years and sections of laws look like no account, however long they are.
_PUBLIC = re.compile(
    rf"(?:{_CURRENCY})\.? ?{_FIGURE}(?: ?[-–] ?{_FIGURE})?(?![ -]?\d)"
    r"|\b(?:(?:amount|total|balance|price|salary|limit)(?: is| was| of|:)?|paid|charged|costs?"
    r"|owe[ds]?|worth|(?:refund|fee|loan|payment|deposit|transfer) of) "
    r"\d{1,7}(?!\w|[ .,/-]\d)"
    rf"|(?<![\w+.,-])(?<!\d )(?:(?:{_FIGURE} ?[-–] ?)?{_FIGURE}(?= ?(?:{_CURRENCY}))"
    r"|(?:\d{1,3}(?:,\d\d)*(?:,\d{3}){1,3}(?:\.\d\d)?|\d{1,3}(?:[. ']\d{3}){1,3}[.,]\d\d"
    r"|\d{1,9}[.,]\d\d|(?:19|20)\d\d ?[-–/] ?(?:19|20)\d\d)(?![ .,/-]?\d)"
    r"|\d{1,4}(?:/\d{1,4})+(?= ?[kmgt]b)|\d\d? (?:u\.?s\.?c|c\.?f\.?r)\.?[ §]*\d{1,4}(?:\.\d+)?\b)",
    re.IGNORECASE,
)


def masked(text: str) -> str:
    """Return `text` with a word in brackets for each part that is private."""
    text = _URL.sub(lambda url: "[link]" if _TOKEN.search(url[0]) else url[0], without_people(text))
    text = _IBAN.sub("[number]", _EMAIL.sub("[e-mail]", text))
    parts = re.split(f"({_PUBLIC.pattern})", without_credentials(text), flags=_PUBLIC.flags)
    parts[::2] = [
        _NUMBER.sub(lambda number: "[number]" if _is_private(number[0]) else number[0], part)
        for part in parts[::2]
    ]
    return "".join(parts)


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
