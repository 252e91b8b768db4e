"""What `teach` and `split` lay over the categories that a run found."""

import hashlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from star_dist.categories.linear import Calibration, Head

if TYPE_CHECKING:
    from scipy import sparse

IGNORE = "(ignore)"
NOT_PINNED = -1
OPENING_CHARACTERS = 500  # A run's examples show this much of a text.
EXCEPTION_LEAD = 0.05
BARRED = -1e4  # No score makes up for this offset.


class WordHead(NamedTuple):
    """What single words add to a text's scores. A word is known only by its hash."""

    hashes: np.ndarray  # Rising: [V]
    weights: np.ndarray  # [V, T]

    def scores(self, words: np.ndarray) -> np.ndarray:
        """Score texts by the hashes of their words, [texts, places], where 0 is no word."""
        lengths = np.count_nonzero(words, axis=1).clip(min=1).astype(np.float32)
        return word_columns(words, self.hashes) @ self.weights / np.sqrt(lengths)[:, None]


class Step(NamedTuple):
    """A second decision, for the texts of some categories. No other text moves.

    Categories go by their positions in the catalog.
    """

    sources: np.ndarray  # [S]
    targets: np.ndarray  # [T]
    head: Head  # It scores the targets.
    offsets: np.ndarray  # What coming from each source adds to each score: [S, T]
    is_answered: bool  # Or else it is a split.
    exceptions: Head  # It gives a positive score to a near copy of an answer that `head` misses.
    exception_targets: np.ndarray  # The place of each such answer in `targets`
    word_head: WordHead | None = None  # It adds to `head`, which can also stand without it.
    calibration: Calibration | None = None  # Without one, it only divides its sources' chances.

    def scores(
        self, features: np.ndarray, sources: np.ndarray, words: np.ndarray | None = None
    ) -> np.ndarray:
        """Score the targets, for rows that come from these places in `self.sources`."""
        scores = self.head.scores(features) + self.offsets[sources]
        if self.word_head and words is not None:
            scores += self.word_head.scores(words)
        if len(self.exception_targets):
            nearness = self.exceptions.scores(features)
            rows = np.flatnonzero(nearness.max(axis=1) > 0)
            targets = self.exception_targets[nearness[rows].argmax(axis=1)]
            scores[rows, targets] = scores[rows].max(axis=1) + EXCEPTION_LEAD
        return scores


@dataclass(frozen=True)
class TaughtSteps:
    found: int
    """The catalog starts with this many categories that the run found."""
    steps: list[Step] = field(default_factory=list)
    pins: dict[int, int] = field(default_factory=dict)
    """This has the position of each answered text's category, by the text's key."""
    emptied: list[int] = field(default_factory=list)
    """The answers left the categories with these ids no text."""
    entries: int = 0
    """It was learned from this many entries of the run's log."""

    def pinned(self, contents: Sequence[str | bytes | None]) -> np.ndarray:
        """Return the position of each text's answer, or of its opening's, or else `NOT_PINNED`."""
        positions = [self.pins.get(key_of(own or ""), NOT_PINNED) for own in contents]
        for row, own in enumerate(contents):
            is_long = isinstance(own, str) and len(own) > OPENING_CHARACTERS
            if own and is_long and positions[row] == NOT_PINNED:
                positions[row] = self.pins.get(key_of(own[:OPENING_CHARACTERS]), NOT_PINNED)
        return np.array(positions, np.int64)


def word_columns(words: np.ndarray, hashes: np.ndarray) -> "sparse.csr_array":
    """Return 1 where a text's `words` have one of the rising `hashes`: [texts, hashes]."""
    from scipy import sparse

    rows, places = np.nonzero(np.isin(words, hashes))
    cells = rows.astype(np.int32), np.searchsorted(hashes, words[rows, places]).astype(np.int32)
    shape = len(words), len(hashes)
    return sparse.csr_array((np.ones(len(rows), np.float32), cells), shape=shape)


def key_of(content: str | bytes) -> int:
    """Return a hash of a vector's bytes, or of a text however a spreadsheet saves its spaces."""
    if isinstance(content, str):
        content = unicodedata.normalize("NFC", " ".join(content.split())).encode()
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)
