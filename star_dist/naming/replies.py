"""Reading a name and a description from a language model's reply, or refusing it."""

import html
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from star_dist.naming.prompt import EXAMPLES

NAME_WORDS, NAME_CHARACTERS, DESCRIPTION_CHARACTERS = 8, 60, 300
REPLY_CHARACTERS = 10_000  # This does not count the reasoning.

_TAG = "think|thinking|thought|reasoning|analysis"
_REASONING_OPENS = re.compile(rf"[<\[◁](?:{_TAG})[>\]▷]|<\|channel\|>", re.IGNORECASE)
_REASONING_CLOSES = re.compile(
    rf"[<\[◁]/(?:{_TAG})[>\]▷]|<\|channel\|>final<\|message\|>", re.IGNORECASE
)
_LABELLED = re.compile(r"[\W\d]*(?P<label>[^\W\d][^:：\"]{0,30})[:：፦](?P<value>.*)")
# Models write these labels beside an answer, so they are no translation of "name".
_OTHER_LABEL = re.compile(rf"(?:{_TAG}|draft|error|keyword|note|text)s?")
_ESCAPES = re.compile(r"(?:\\+u[0-9a-fA-F]{4})+|\\[\"/]|&#?\w+;")
_QUOTES = ('""', "''", "``", "“”", "„“", "„”", "””", "‘’", "«»", "»«", "「」", "『』")
_FULL_STOPS = ".。．।۔։።"
# Persian, the Indic scripts, Thai and Mongolian are written with these invisible characters.
_INVISIBLE_MARKS = dict.fromkeys(map(ord, "\u00ad\u061c\u180e\u200b\u200c\u200d\u200e\u200f\u2060"))

Fields = list[tuple[str, str]]


class Naming(NamedTuple):
    name: str
    description: str


class BadReplyError(Exception):
    """Its message completes "The reply ..."."""


def parse_reply(reply: str, taken: Sequence[str]) -> Naming:
    """Read a reply in JSON, or in labelled lines in any language. A `taken` name is refused."""
    reply = _without_reasoning(reply)
    readings = map(_naming, [*_json_objects(reply), _labelled_lines(reply)])
    name, description = map(_plain, next(filter(None, readings), ("", "")))
    name = _plain(name.rstrip(_FULL_STOPS)).rstrip(_FULL_STOPS)
    if not (any(map(str.isalnum, name)) and description):
        raise BadReplyError("did not hold a name and a description")
    require_name(name, description)
    if name in EXAMPLES:
        raise BadReplyError("was not about these texts")
    if _comparable(name) in map(_comparable, taken):
        raise BadReplyError("repeated a sibling's name")
    return Naming(name, description)


def parse_answer(reply: str) -> str:
    """Read the name in a reply such as {"answer": NAME}."""
    reply = _without_reasoning(reply)
    for fields in (*_json_objects(reply), _labelled_lines(reply)):
        for label, value in fields:
            if label.strip("*_ ").casefold() == "answer" and (name := _plain(value)):
                return name.rstrip(_FULL_STOPS)
    raise BadReplyError("did not hold an answer")


def require_name(name: str, description: str = "") -> None:
    """Refuse what is too long for a name and its description, or is not text."""
    is_long = len(name.split()) > NAME_WORDS or len(name) > NAME_CHARACTERS
    if is_long or len(description) > DESCRIPTION_CHARACTERS:
        raise BadReplyError("was too long")
    visible = f"{name} {description}".translate(_INVISIBLE_MARKS)
    is_text = visible.isprintable() and any(map(str.isalnum, name))
    if not is_text or "\ufffd" in visible or re.search(r"\\[nrtuUx]", name):
        raise BadReplyError("held characters that are not text")


def _without_reasoning(reply: str) -> str:
    reply = _REASONING_CLOSES.split(reply)[-1]
    if _REASONING_OPENS.search(reply):
        raise BadReplyError("ended before its reasoning did")
    if len(reply) > REPLY_CHARACTERS:
        raise BadReplyError("was too long")
    return reply


def _json_objects(reply: str) -> Iterator[Fields]:
    """Yield the text fields of each JSON object, also of one in a code block or in another."""
    for brace in re.finditer(r'\{\s*"', reply):
        with suppress(ValueError, RecursionError):
            found, _ = json.JSONDecoder(strict=False).raw_decode(reply, brace.start())
            yield [(key, value) for key, value in found.items() if isinstance(value, str)]


def _labelled_lines(reply: str) -> Fields:
    lines = filter(None, map(_LABELLED.fullmatch, reply.splitlines()))
    return [(line["label"], line["value"]) for line in lines]


def _naming(fields: Fields) -> tuple[str, str] | None:
    """Pick the fields by their labels, or by their order if the labels are translated."""
    fields = [(label.strip("*_ \u00a0\u202f").casefold(), value) for label, value in fields]
    fields = [pair for pair in fields if _plain(pair[1]) and not _OTHER_LABEL.fullmatch(pair[0])]
    first = dict(reversed(fields))
    if "name" in first and "description" in first:
        return first["name"], first["description"]
    if len(first) != 2:
        return None
    (name_label, name), (description_label, description) = fields[:2]
    if name_label == "description" or description_label == "name":
        return description, name
    return (name, description) if name_label != description_label else None


def _plain(text: str) -> str:
    """Undo escapes, and take away Markdown's emphasis and the quotes around the whole."""
    text = " ".join(_ESCAPES.sub(_unescaped, text).split()).strip("* ")
    for opening, closing in map(tuple, _QUOTES):
        inner = text[1:-1]
        if text == opening + inner + closing and closing not in inner:
            return inner.strip("* ")
    return text


def _unescaped(escape: re.Match[str]) -> str:
    if escape[0].startswith("&"):
        return html.unescape(escape[0])
    return json.loads('"' + re.sub(r"\\+", r"\\", escape[0]) + '"')


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
