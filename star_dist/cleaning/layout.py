"""The parts of an e-mail that its layout gives away: headers, quotation marks and signatures."""

import re
from collections.abc import Iterator
from typing import Literal

from star_dist.cleaning.passages import VARIES, frame_of, has_words, length_in_words
from star_dist.cleaning.phrases import GREETING, HEADER, PROBLEM, SIGN_OFF, WROTE

Role = Literal["own", "quoted", "header", "signature"]

SIGNATURE_WORDS, SIGNATURE_PLAIN_WORDS = 12, 2
ATTRIBUTION_WORDS = 25
_CLOSES = re.compile(rf"--|(?:{SIGN_OFF})[,.!，！]?")
_DIVIDER = re.compile(r"-{4,} ?[^\W\d]+(?:[ '][^\W\d]+){1,2} ?-{4,}|_{8,}")
_WROTE_ALONE = re.compile(rf"(?:\S+> )?(?:a |ha )?(?:{WROTE.pattern}) ?:$")
_GREETS = re.compile(rf"{GREETING}(?: [A-ZÀ-Þ][\w.'-]*){{1,3}},")
_STAMP = re.compile(r"\w@\w|\d:\d\d|\b(?:19|20)\d\d\b")
# A word in lower case or a code below a sign-off may be an afterthought, or a pasted error.
_MAY_BE_ISSUE = re.compile(
    r"(?<!\S)[a-zß-ÿ]{4,}(?![\w.@:/-])|^[a-z ]+$|^P\.?S\b|\b[A-Z]{3,}(?:[ _-]?\d{3,5}\b(?! ?\d)|_)"
)
_QUOTATION_MARKS = re.compile(r"^[> ]+")


def lines_of(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line]


def message_lines(text: str) -> list[str]:
    """Return the lines of a mail without its headers, greetings by name and signatures.

    Quoted mail stays, since it may be the very issue.
    """
    lines = lines_of(text)
    if len(lines) < 2:
        return lines
    kept = [
        line
        for role, line in roles(lines)
        if role in ("own", "quoted")
        or (role == "signature" and _MAY_BE_ISSUE.search(line) and not _CLOSES.fullmatch(line))
    ]
    kept = [line for line in kept if not _GREETS.fullmatch(line)]
    return kept if any(map(has_words, kept)) else lines


def roles(lines: list[str]) -> Iterator[tuple[Role, str]]:
    """Yield what each line is. A line of quoted mail comes without its marks."""
    bare = [_QUOTATION_MARKS.sub("", line) for line in lines]
    # A form may have the fields "From" and "To" too, but they hold no e-mail address or time.
    headers = [line for line in bare if HEADER.match(line)]
    has_headers = len(headers) > 1 and bool(re.search(r"\w@\w|\d:\d\d", " ".join(headers)))
    has_message = is_quoted = is_signed = False
    for line, own, below in zip(lines, bare, [*bare, ""][1:], strict=True):
        if not own:
            continue
        # Gmail wraps a long attribution at the address.
        is_wrapped = own.endswith(("<", ">")) and "@" in own + below and _WROTE_ALONE.match(below)
        is_header = has_headers and (HEADER.match(own) or _DIVIDER.fullmatch(own))
        if is_header or is_wrapped or _is_attribution(own) or _WROTE_ALONE.match(own):
            has_message, is_quoted, is_signed = False, True, False
            yield "header", own
        elif (has_message and _CLOSES.fullmatch(own)) or (is_signed and is_signature_line(own)):
            is_signed = True
            yield "signature", own
        else:
            is_signed = is_signed and length_in_words(own) <= SIGNATURE_WORDS and own[-1] != ":"
            has_message = has_message or not is_signature_line(own)
            yield ("quoted", own) if is_quoted else ("own", line)


def is_signature_line(line: str) -> bool:
    """Return whether a line is made of names and numbers, as no sentence is."""
    if length_in_words(line) > SIGNATURE_WORDS or line[-1] in "?？:：" or PROBLEM.search(line):
        return False
    plain = " ".join(filter(has_words, frame_of(line)[0].replace(VARIES, "").split()))
    return length_in_words(plain) <= (0 if line[-1] in ".!。！" else SIGNATURE_PLAIN_WORDS)


def _is_attribution(line: str) -> bool:
    """Recognise a line such as "On 3 May 2025, Ana <ana@shop.example> wrote:"."""
    is_short = line.endswith((":", "：")) and length_in_words(line) <= ATTRIBUTION_WORDS
    return is_short and bool(WROTE.search(line) and _STAMP.search(line))
