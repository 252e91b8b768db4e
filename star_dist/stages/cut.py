"""Cut: with `--several`, each row becomes its passages, and those are what trains."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from star_dist.cleaning.cleaner import Cleaner
from star_dist.cleaning.cutting import Passage
from star_dist.cleaning.passages import UNSPACED
from star_dist.corpus.shard import NO_LABEL

SMOOTHING = 5  # A word counts as if so many more texts had it, with labels by chance.
LABEL_SHARE = 0.5  # A passage with this share of the best one's evidence keeps the label too.
SIZED_TEXTS = 200
_WORD = re.compile(rf"[{UNSPACED}]|[^\W\d{UNSPACED}]+")


@dataclass(frozen=True)
class Cutter:
    """A coarse label speaks for a text's main issue, and its other issues may lie under any.

    So it stays only with the passages whose words go with it, by a naive Bayes over a sample. The
    others train as rows with no label do.
    """

    cleaner: Cleaner
    evidence: dict[tuple[int, str], float]  # The log ratio of each label's chance, given a word
    passages_per_text: float

    @classmethod
    def learn(cls, cleaner: Cleaner, texts: Sequence[str], labels: Sequence[int]) -> Self:
        sample = [(_words(t), n) for t, n in zip(texts, labels, strict=True) if n != NO_LABEL]
        sizes = Counter(label for _, label in sample)
        totals = Counter(word for words, _ in sample for word in words)
        pairs = Counter((label, word) for words, label in sample for word in words)
        evidence = {}
        for (label, word), count in pairs.items():
            if count > 1:  # The text itself is left out of the counts.
                expected = (totals[word] - 1) * sizes[label] / len(sample)
                prior = SMOOTHING * sizes[label] / len(sample)
                evidence[label, word] = math.log((count - 1 + prior) / (expected + prior))
        sized = sorted(texts)[:: 1 + len(texts) // SIZED_TEXTS]
        return cls(cleaner, evidence, sum(len(cleaner.passages(t)) for t in sized) / len(sized))

    def __call__(self, rows: pa.Table) -> pa.Table:
        """Return a line for each passage, with `start` and `end`. A row with no text keeps one."""
        places, passages, texts, labels = [], list[Passage](), list[str | None](), list[int]()
        pairs = zip(rows["text"].to_pylist(), rows["label"].to_pylist(), strict=True)
        for place, (text, label) in enumerate(pairs):
            own = self.cleaner.passages(text) if text else [Passage(0, 0, "")]
            places += [place] * len(own)
            passages += own
            texts += [text and text[start:end] for start, end, _ in own]
            labels += self._labels(own, label)
        kind = rows["text"].type
        columns = {
            "text": pa.array(texts, kind),
            "cleaned": pa.array([own.cleaned or None for own in passages], kind),
            "label": pa.array(labels, pa.int32()),
            "start": pa.array([own.start for own in passages], pa.int32()),
            "end": pa.array([own.end for own in passages], pa.int32()),
        }
        places_in_rows = np.array(places, np.int64)
        return pa.table({name: rows[name].take(places_in_rows) for name in ("row", "id")} | columns)

    def _labels(self, passages: Sequence[Passage], label: int) -> list[int]:
        scores = [
            math.fsum(self.evidence.get((label, word), 0) for word in _words(passage.cleaned))
            for passage in passages
        ]
        least = min(max(scores), LABEL_SHARE * max(scores))
        return [label if score >= least else NO_LABEL for score in scores]


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
