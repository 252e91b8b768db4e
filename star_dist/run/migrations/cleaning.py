"""Format 1 of cleaning.json, whose models must go on reading texts as they were trained to.

Its rules dropped all quoted mail and read every notice of a template as one stored example. No
data of today's format can say that, so they are kept here and must never change.
"""

import itertools
import re
from collections import defaultdict
from typing import Any

from pydantic import BaseModel, model_validator

from star_dist.cleaning.cleaner import FORMAT_VERSION, Cleaner
from star_dist.cleaning.layout import lines_of
from star_dist.cleaning.markup import without_markup
from star_dist.cleaning.passages import frame_of, has_words, key_of, length_in_words, sentences
from star_dist.cleaning.templates import is_long_enough
from star_dist.cleaning.wrappers import Wrapper
from star_dist.storage import Location, read_record

SIGNATURE_LINES, SIGNATURE_LINE_WORDS, SIGN_OFF_WORDS = 8, 12, 3
NAME_WORDS, HEADER_LINES = 4, 3
GREETING = re.compile(  # Below a banner, one of these looks just like a sign-off.
    r"(hi|hello|hey|dear|good|hallo|guten|liebe|lieber|sehr|hola|bonjour|ciao|olá)\b|[你您]好", re.I
)
ORIGINAL_MESSAGE = re.compile(r"-{4,} ?[^-]{5,40} ?-{4,}")
HEADER = re.compile(r"[^\W\d]{1,15}( [^\W\d]{1,10})? ?[:：] ?\S.*")
ADDRESS = re.compile(r"\w@\w")


def load_cleaner(file: Location) -> Cleaner:
    """Read a cleaning.json of any format."""
    is_first = read_record(file, _Versioned, FORMAT_VERSION).format_version == 1
    return read_record(file, Format1Cleaner if is_first else Cleaner, FORMAT_VERSION)


class _Versioned(BaseModel):
    format_version: int


class Format1Cleaner(Cleaner):
    closing: set[str]
    """The keys of the wrappers that a name may follow."""
    notices: dict[str, list[tuple[dict[int, str], str]]]
    """For each frame, the runs that must agree and the notice that is then read."""

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, content: dict[str, Any]) -> dict[str, Any]:
        notices = defaultdict(list)
        for template in content["templates"]:
            frame, slots = frame_of(template["text"])
            notices[frame].append(({n: slots[n] for n in template["fixed"]}, template["text"]))
        return {
            **content,
            "wrappers": [Wrapper.of(own["text"], own["texts"]) for own in content["wrappers"]],
            "templates": [{**own, "digest": "", "varying": []} for own in content["templates"]],
            "closing": {key_of(own["text"]) for own in content["wrappers"] if own["closes"]},
            "notices": notices,
        }

    def clean(self, text: str) -> str:
        text = self.unwrapped(text)
        if self.notices and is_long_enough(text):
            frame, slots = frame_of(text)
            for fixed, notice in self.notices.get(frame, ()):
                if all(slots[place] == value for place, value in fixed.items()):
                    return notice
        return text

    def _message(self, text: str) -> list[str]:
        lines, kept, closed = _own_lines(without_markup(text)), list[str](), 0
        for line in lines:
            leading = itertools.takewhile(lambda s: not self._without_wrappers(s), sentences(line))
            if not closed and not self.closing.isdisjoint(map(key_of, leading)):
                closed = len(kept)
            kept += filter(None, [self._without_wrappers(line)])
        if closed and _is_signature(kept[closed:]) and not any(map(_is_prose, kept[closed:])):
            kept = kept[:closed]
        return kept if any(map(has_words, kept)) else lines


def _is_prose(line: str) -> bool:
    return line[-1] in ".!。！" and sum(map(has_words, frame_of(line)[0].split())) > 2


def _own_lines(text: str) -> list[str]:
    """Return the lines that the sender wrote, without quoted mail and a marked signature.

    A text that is nothing but a quotation keeps it.
    """
    lines = lines_of(text)
    if len(lines) < 2:
        return lines
    own = _unquoted(lines)
    own = own[: _end_of_message(own)]
    return own if any(map(has_words, own)) else lines


def _is_signature(lines: list[str]) -> bool:
    """Return whether the last `lines` of a text are as few and as short as a signature's."""
    return len(lines) <= SIGNATURE_LINES and all(
        length_in_words(line) <= SIGNATURE_LINE_WORDS and not line.endswith(("?", "？"))
        for line in lines
    )


def _unquoted(lines: list[str]) -> list[str]:
    """Drop the lines that start with ">", and the line that introduces them."""
    return [
        line
        for line, following in zip(lines, [*lines[1:], ""], strict=True)
        if line[0] != ">" and not (following[:1] == ">" and _is_attribution(line))
    ]


def _is_attribution(line: str) -> bool:
    return line[-1] in ":：" and (bool(re.search(r"[\d@]", line)) or length_in_words(line) <= 4)


def _end_of_message(lines: list[str]) -> int:
    """Return how many lines come before a signature or the mail that is being answered."""
    end, words = len(lines), 0
    for number, line in enumerate(lines):
        # After a bare "Hello" or "FYI", the mail below is the message.
        if words > SIGN_OFF_WORDS and (line == "--" or _starts_earlier_mail(lines, number)):
            end = number
            break
        words += length_in_words(line)
    for number in range(max(1, end - SIGNATURE_LINES - 1), end - 1):
        sign_off, name = lines[number], lines[number + 1]
        if (
            sign_off[-1] in ",，"
            and length_in_words(sign_off) <= SIGN_OFF_WORDS
            and not GREETING.match(sign_off)
            and length_in_words(name) <= NAME_WORDS
            and not (name[0].islower() or name[-1] in ".!。！")
            and length_in_words(" ".join(lines[:number])) > SIGN_OFF_WORDS
            and _is_signature(lines[number + 1 : end])
        ):
            return number
    return end


def _starts_earlier_mail(lines: list[str], number: int) -> bool:
    """Recognise the block "From:, Sent:, To:" by its form, and by the address in its first line."""
    first = number + bool(ORIGINAL_MESSAGE.fullmatch(lines[number]))
    block = lines[first : first + HEADER_LINES]
    if len(block) < HEADER_LINES or not all(map(HEADER.fullmatch, block)):
        return False
    has_time = any(re.search(r"\d:\d\d", line) for line in lines[first : first + HEADER_LINES + 1])
    return has_time and (first > number or bool(ADDRESS.search(block[0])))
