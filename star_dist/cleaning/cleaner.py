"""What a model has learned to leave out of a text, and the one function that applies it."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

import pyarrow as pa
from pydantic import BaseModel

from star_dist.cleaning.layout import is_signature, own_lines
from star_dist.cleaning.markup import without_markup
from star_dist.cleaning.passages import TOKEN, frame_of, has_words, key_of, key_tokens, sentences
from star_dist.cleaning.templates import Template, is_long_enough, learn_templates
from star_dist.cleaning.wrappers import Wrapper, learn_wrappers
from star_dist.sections import TextSettings
from star_dist.storage import Location, read_record

FORMAT_VERSION = 1
SAMPLE_TEXTS = 10_000
SAMPLE_CHARACTERS = 4000  # Of a longer text, the learning reads this many at each end.
PASSES = 2  # A wrapper that runs on from the message hides the others until it is gone.
ENDING_TOKENS = 4  # A wrapper of this length is also found where no full stop comes before it.


def sampled(text: str, settings: TextSettings) -> str:
    """Return as much of a text as the learning reads."""
    if len(text) > 2 * SAMPLE_CHARACTERS and settings.clean:
        text = without_markup(text)
    if len(text) > 2 * SAMPLE_CHARACTERS:
        return f"{text[:SAMPLE_CHARACTERS]}\n{text[-SAMPLE_CHARACTERS:]}"
    return text


class Cleaner(BaseModel):
    """cleaning.json. With its defaults it leaves every text as it is."""

    format_version: int = FORMAT_VERSION
    cleans: bool = False
    """Whether markup, quoted mail and marked signatures are removed, as well as the wrappers."""
    wrappers: list[Wrapper] = []
    templates: list[Template] = []
    sampled: int = 0
    """How many texts it was learned from."""
    shortened: int = 0
    """How many of those lose something."""

    @classmethod
    def learn(cls, sample: Sequence[str], settings: TextSettings) -> Self:
        """Learn from some texts of a corpus, whose order does not matter."""
        texts, wrappers = sorted(sample), list[Wrapper]()
        unwrapped = list(map(cls(cleans=settings.clean).clean, texts))
        for _ in range(PASSES if settings.clean else 0):
            known = {key_of(wrapper.text) for wrapper in wrappers}
            found = learn_wrappers([own_lines(text) for text in unwrapped])
            if not (new := [wrapper for wrapper in found if key_of(wrapper.text) not in known]):
                break
            wrappers = sorted([*wrappers, *new], key=lambda wrapper: -wrapper.texts)
            unwrapped = list(map(cls(cleans=True, wrappers=wrappers).clean, texts))
        return cls(
            cleans=settings.clean,
            wrappers=wrappers,
            templates=learn_templates(unwrapped) if settings.templates else [],
            sampled=len(texts),
            shortened=sum(text != own for text, own in zip(texts, unwrapped, strict=True)),
        )

    @classmethod
    def load(cls, file: Location) -> Self:
        return read_record(file, cls, FORMAT_VERSION)

    def save(self, file: Location) -> None:
        file.write_json(self.model_dump())

    def described(self) -> dict[str, Any]:
        """Return what it removes, as `inspect` and the summary of a run show it."""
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
        return not (self.cleans or self.templates)

    def clean(self, text: str) -> str:
        """Return what the encoder reads. It is never empty, and a clean text is unchanged."""
        if self.cleans:
            text = self._unwrapped(text)
        if self.templates and is_long_enough(text):
            frame, slots = frame_of(text)
            for fixed, notice in self._notices.get(frame, ()):
                if all(slots[place] == value for place, value in fixed.items()):
                    return notice
        return text

    def clean_column(self, texts: pa.ChunkedArray) -> pa.ChunkedArray:
        """Clean each text of a column, in which some may be null."""
        if self.is_idle:
            return texts
        cleaned = [text and self.clean(text) for text in texts.to_pylist()]
        return pa.chunked_array([pa.array(cleaned, texts.type)])

    def _unwrapped(self, text: str) -> str:
        shown = without_markup(text)
        lines = own_lines(shown)
        if self.wrappers:
            lines = self._without_wrappers(lines) or lines
        words = [word for line in lines for word in line.split()]
        return "\n".join(lines) if words and words != text.split() else text

    def _without_wrappers(self, lines: list[str]) -> list[str]:
        """Return the lines without the wrappers, or nothing if they have no other words."""
        kept: list[str] = []
        closed = None
        for line in lines:
            passages, own = sentences(line), []
            for passage in passages:
                tokens = key_tokens(passage)
                closes = self._closes.get(" ".join(tokens))
                if closes is None:
                    own.append(self._without_ending(passage, tokens))
                elif closes and kept and not own and closed is None:
                    closed = len(kept)
            if own:
                kept.append(line if own == passages else " ".join(own))
        # The lines after a known sign-off are a signature, though they were never seen.
        if closed and is_signature(kept[closed:]) and not any(map(_is_prose, kept[closed:])):
            kept = kept[:closed]
        return kept if any(map(has_words, kept)) else []

    def _without_ending(self, passage: str, tokens: list[str]) -> str:
        for ending in self._endings.get(tuple(tokens[-ENDING_TOKENS:]), ()):
            if len(ending) < len(tokens) and tokens[-len(ending) :] == ending:
                return passage[: list(TOKEN.finditer(passage))[-len(ending)].start()].rstrip()
        return passage

    @functools.cached_property
    def _closes(self) -> dict[str, bool]:
        return {key_of(wrapper.text): wrapper.closes for wrapper in self.wrappers}

    @functools.cached_property
    def _endings(self) -> dict[tuple[str, ...], list[list[str]]]:
        endings = defaultdict(list)
        for tokens in sorted((key_tokens(w.text) for w in self.wrappers), key=len, reverse=True):
            if len(tokens) >= ENDING_TOKENS:
                endings[tuple(tokens[-ENDING_TOKENS:])].append(tokens)
        return endings

    @functools.cached_property
    def _notices(self) -> dict[str, list[tuple[dict[int, str], str]]]:
        notices = defaultdict(list)
        for template in self.templates:
            frame, slots = frame_of(template.text)
            notices[frame].append(({n: slots[n] for n in template.fixed}, template.text))
        return notices


def _is_prose(line: str) -> bool:
    """Return whether a line is a sentence, as a postscript is and a signature's lines are not."""
    return line[-1] in ".!。！" and sum(map(has_words, frame_of(line)[0].split())) > 2
