"""Learning the templates of a corpus: notices that differ only in names and numbers."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

from pydantic import BaseModel, Field

from star_dist.cleaning.passages import (
    VARIES,
    digest,
    has_digits,
    length_in_words,
    may_vary,
    tokens_of,
)
from star_dist.cleaning.phrases import GREETING

FEWEST_WORDS, FEWEST_FIXED_WORDS = 10, 6  # In a shorter text, a number may be the whole point.
FEWEST_NOTICES = 5
MOST_CODES = 20
UNIQUE_SHARE = 0.3  # Ids and names are seen once this often, while a code comes again.
_CALENDAR = re.compile(
    r"(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?|jan(?:uary)?|feb(?:ruary)?"
    r"|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?|oct|(?:septem|octo|novem|decem)ber"
    r"|nov|dec|[ap]m|\S*\d:\d\d\S*|\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{2,4})\W*",
    re.IGNORECASE,
)
_SPELLED_CODE = re.compile(r"\W*(?:[A-Z]+(?:_[A-Z\d]+)+|[\w.]*[a-z](?:Error|Exception))\W*")
_BEFORE_CODE = re.compile(
    r"(?i)\b(?:errno|error|fehler|status|http|signal|reason|subject|title|issue|problem"
    r"|(?:error|status|exit|return|response|fault|with) code)(?: is| was)?\W*$"
)
_BEFORE_NAME = re.compile(
    rf"(?:\S+ )?(?:{GREETING}|(?i:user|customer|employee|agent|host|server)) "
)


class Template(BaseModel):
    """The wording of some notices, which a saved model knows only by a digest."""

    digest: str
    varying: list[int]
    """The places of the parts that are left out, since they say nothing about the category."""
    texts: int
    """How many different texts of the sample follow it."""
    text: str = Field("", exclude=True)


class Notice(NamedTuple):
    """A text in parts, each of which is a word, a number, or a run of capitalised words."""

    parts: list[str]
    frame: list[str]  # This has a mark in place of each part that may be a name or a number.

    @classmethod
    def of(cls, text: str) -> Self:
        parts, frame = list[str](), list[str]()
        is_shouted, was_name = text.isupper(), False
        for token in tokens_of(text):
            varies = may_vary(token.lower() if is_shouted else token)
            is_name = varies and token.istitle() and not has_digits(token)
            if is_name and was_name:
                parts[-1] += f" {token}"
            else:
                parts.append(token)
                frame.append(VARIES if varies else token)
            was_name = is_name and token[-1].isalpha()
        return cls(parts, frame)

    def without(self, places: Sequence[int]) -> str:
        return " ".join(part for place, part in enumerate(self.parts) if place not in places)


def is_long_enough(text: str) -> bool:
    return len(text) > FEWEST_WORDS and length_in_words(text) >= FEWEST_WORDS


def learn_templates(texts: Sequence[str]) -> list[Template]:
    """Return the templates of some texts. The commonest come first."""
    framed: dict[str, list[Notice]] = defaultdict(list)
    for notice in map(Notice.of, filter(is_long_enough, dict.fromkeys(texts))):
        if length_in_words(" ".join(notice.frame).replace(VARIES, "")) >= FEWEST_FIXED_WORDS:
            framed[digest(notice.frame)].append(notice)
    ordinary = {word for text in texts for word in re.findall(r"\w+", text) if word.islower()}
    templates = []
    for key, notices in framed.items():
        if len(notices) >= FEWEST_NOTICES and (varying := _varying(notices, ordinary)):
            text = " ".join(notices[0].parts)
            templates.append(Template(digest=key, varying=varying, texts=len(notices), text=text))
    return sorted(templates, key=lambda template: (-template.texts, template.text))


def _varying(notices: Sequence[Notice], ordinary: set[str]) -> list[int]:
    """Return the places that hold dates, ids or names. Values that come again may be codes."""
    columns = [Counter(own) for own in zip(*(notice.parts for notice in notices), strict=True)]
    dates = {
        place
        for place, values in enumerate(columns)
        if all(map(_CALENDAR.fullmatch, " ".join(values).split()))
    }
    varying = []
    for place, values in enumerate(columns):
        before = " ".join(notices[0].parts[max(0, place - 2) : place])
        if len(values) < 2 or any(map(_SPELLED_CODE.fullmatch, values)):
            continue
        are_unique = sum(count == 1 for count in values.values()) > UNIQUE_SHARE * len(notices)
        if all(may_vary(value.lower()) for value in values):  # These are numbers or addresses.
            is_day = max(map(len, values)) <= 3 and bool(dates & {place - 1, place + 1})
            are_many = len(values) > MOST_CODES and not min(values)[0].isupper()
            varies = is_day or are_unique or are_many
        else:
            known = sum(
                not ordinary.isdisjoint(re.findall(r"\w+", value.lower())) for value in values
            )
            varies = are_unique and known < len(values) / 4
        is_name = re.match(rf"{GREETING} ", min(values)) or _BEFORE_NAME.fullmatch(f"{before} ")
        if place in dates or is_name or (varies and not _BEFORE_CODE.search(before)):
            varying.append(place)
    return varying
