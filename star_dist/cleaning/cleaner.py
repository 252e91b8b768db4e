"""What a model has learned to leave out of a text, and the one function that applies it."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

import pyarrow as pa
from pydantic import BaseModel

from star_dist.cleaning.cutting import Passage, passages_of
from star_dist.cleaning.layout import lines_of, message_lines
from star_dist.cleaning.markup import with_brackets_escaped, without_markup
from star_dist.cleaning.non_answers import is_non_answer
from star_dist.cleaning.passages import TOKEN, digest, has_words, key_tokens, sentences
from star_dist.cleaning.templates import Notice, Template, is_long_enough, learn_templates
from star_dist.cleaning.wrappers import ENDING_TOKENS, Wrapper, learn_wrappers
from star_dist.sections import TextSettings
from star_dist.storage import Location

FORMAT_VERSION = 2
SAMPLE_TEXTS = 10_000
SAMPLE_CHARACTERS = 4000  # Of a longer text, the learning reads this many at each end.
PASSES = 2  # A wrapper that runs on from the message hides the others until it is gone.


def sampled(text: str, settings: TextSettings) -> str:
    """Return as much of a text as the learning reads."""
    if len(text) > 2 * SAMPLE_CHARACTERS and settings.clean:
        text = without_markup(with_brackets_escaped(text))
    if len(text) > 2 * SAMPLE_CHARACTERS:
        return f"{text[:SAMPLE_CHARACTERS]}\n{text[-SAMPLE_CHARACTERS:]}"
    return text


class Cleaner(BaseModel):
    """cleaning.json, which holds no passage that can be read. The defaults change no text."""

    format_version: int = FORMAT_VERSION
    cleans: bool = False
    """Whether markup, headers and marked signatures are removed, as well as the wrappers."""
    non_answers: bool = False
    """Whether a text such as "n/a" gets no category."""
    several: bool = False
    """Whether a text is read passage by passage, and may mention several categories."""
    wrappers: list[Wrapper] = []
    templates: list[Template] = []
    sampled: int = 0
    """How many texts it was learned from."""
    shortened: int = 0
    """How many of those lose something."""

    @classmethod
    def learn(
        cls,
        sample: Sequence[str],
        settings: TextSettings,
        labels: Sequence[str | None] | None = None,
    ) -> Self:
        """Learn from some texts of a corpus and their coarse labels, in whatever order."""
        rows = zip(sample, labels or [None] * len(sample), strict=True)
        ordered = sorted(rows, key=lambda row: (row[0], row[1] or ""))
        texts, labels = [text for text, _ in ordered], [label for _, label in ordered]
        wrappers = list[Wrapper]()
        unwrapped = list(map(cls(cleans=settings.clean).clean, texts))
        for _ in range(PASSES if settings.clean else 0):
            known = {wrapper.digest for wrapper in wrappers}
            found = learn_wrappers(list(map(lines_of, unwrapped)), labels, settings.several)
            if not (new := [wrapper for wrapper in found if wrapper.digest not in known]):
                break
            wrappers = sorted([*wrappers, *new], key=lambda wrapper: -wrapper.texts)
            unwrapped = list(map(cls(cleans=True, wrappers=wrappers).clean, texts))
        return cls(
            cleans=settings.clean,
            non_answers=settings.non_answers,
            several=settings.several,
            wrappers=wrappers,
            templates=learn_templates(unwrapped) if settings.templates else [],
            sampled=len(texts),
            shortened=sum(text != own for text, own in zip(texts, unwrapped, strict=True)),
        )

    def save(self, file: Location) -> None:
        file.write_json(self.model_dump())

    def described(self) -> dict[str, Any]:
        """Return what it removes. Only a cleaner that has just learned knows the wording."""
        found: dict[str, Sequence[Wrapper | Template]] = {
            "wrappers": self.wrappers,
            "templates": self.templates,
        }
        listed = {
            key: [{"text": e.text, "texts": e.texts} for e in own] for key, own in found.items()
        }
        return {"sampled": self.sampled, "shortened": self.shortened, **listed}

    @property
    def is_idle(self) -> bool:
        return not (self.cleans or self.templates or self.non_answers or self.several)

    def sets_apart(self, text: str) -> bool:
        return self.non_answers and is_non_answer(text)

    def clean(self, text: str) -> str:
        """Return what the encoder reads. It is never empty, and a clean text is unchanged."""
        text = self.unwrapped(text)
        if self.templates and is_long_enough(text):
            notice = Notice.of(text)
            if varying := self._varying.get(digest(notice.frame)):
                return notice.without(varying)
        return text

    def passages(self, text: str) -> list[Passage]:
        """Return the parts of a text that the encoder reads one by one. There is at least one."""
        cleaned = self.clean(text)
        return passages_of(text, cleaned) if self.several else [Passage(0, len(text), cleaned)]

    def clean_column(self, texts: pa.ChunkedArray) -> pa.ChunkedArray:
        """Clean each text of a column, in which some may be null."""
        if self.is_idle:
            return texts
        cleaned = [text and self.clean(text) for text in texts.to_pylist()]
        return pa.chunked_array([pa.array(cleaned, texts.type)])

    def unwrapped(self, text: str) -> str:
        """Return the message that is inside a text, with its names and numbers."""
        if not self.cleans:
            return text
        lines = self._message(text)
        words = [word for line in lines for word in line.split()]
        return "\n".join(lines) if words and words != text.split() else text

    def _message(self, text: str) -> list[str]:
        lines = message_lines(without_markup(with_brackets_escaped(text)))
        kept = list(filter(None, map(self._without_wrappers, lines))) if self.wrappers else lines
        return kept if any(map(has_words, kept)) else lines

    def _without_wrappers(self, line: str) -> str:
        passages, own = sentences(line), []
        for passage in passages:
            if digest(tokens := key_tokens(passage)) not in self._digests:
                own.append(self._without_ending(passage, tokens))
        return line if own == passages else " ".join(own)

    def _without_ending(self, passage: str, tokens: list[str]) -> str:
        for length in self._lengths.get(digest(tokens[-ENDING_TOKENS:]), ()):
            if length < len(tokens) and digest(tokens[-length:]) in self._digests:
                return passage[: list(TOKEN.finditer(passage))[-length].start()].rstrip()
        return passage

    @functools.cached_property
    def _digests(self) -> set[str]:
        return {wrapper.digest for wrapper in self.wrappers}

    @functools.cached_property
    def _lengths(self) -> dict[str, list[int]]:
        """Return the lengths of the wrappers that have each ending, the longest first."""
        lengths = defaultdict(list)
        for wrapper in sorted(self.wrappers, key=lambda wrapper: -wrapper.tokens):
            if wrapper.tokens >= ENDING_TOKENS:
                lengths[wrapper.ending].append(wrapper.tokens)
        return lengths

    @functools.cached_property
    def _varying(self) -> dict[str, list[int]]:
        return {template.digest: template.varying for template in self.templates}
