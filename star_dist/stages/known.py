"""The answers that a run is given from the start, as training and clustering read them."""

import io
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pyarrow as pa

from star_dist.categories.taught import key_of
from star_dist.storage import Location

if TYPE_CHECKING:
    from star_dist.encoders.base import Encoder

UNKNOWN = NO_ROW = -1
Batches = Callable[[], Iterable[pa.RecordBatch]]


class Examples(NamedTuple):
    """Answered texts that are not in the corpus."""

    features: np.ndarray
    texts: list[str]
    known: np.ndarray


@dataclass(frozen=True)
class Known:
    """Each array has an entry for each answer."""

    names: list[str]
    codes: np.ndarray  # The place of its name in `names`
    rows: np.ndarray  # Its position in the input, or NO_ROW if it came in a file
    texts: list[str]  # Cleaned
    inputs: np.ndarray  # What the encoder reads of those with NO_ROW, in their order
    lengths: np.ndarray

    def save(self, file: Location) -> None:
        content, arrays = io.BytesIO(), dict(vars(self))
        listed = json.dumps({key: arrays.pop(key) for key in ("names", "texts")})
        np.savez(content, listed=np.frombuffer(listed.encode(), np.uint8), **arrays)
        file.write_bytes(content.getvalue())

    @classmethod
    def load(cls, file: Location) -> Self:
        arrays = dict(np.load(io.BytesIO(file.read_bytes())))
        return cls(**json.loads(arrays.pop("listed").tobytes()), **arrays)

    def codes_of(
        self, sources: Batches, copies: Batches, slots: range
    ) -> tuple[np.ndarray, set[int]]:
        """Return the code of each slot's answer, and the keys of the answered texts among them."""
        codes, met = np.full(len(slots), UNKNOWN), set()
        by_row = dict(zip(self.rows.tolist(), self.codes.tolist(), strict=True))
        by_key = {key_of(self.texts[n]): self.codes[n] for n in np.flatnonzero(self.rows == NO_ROW)}
        for slot, row in _pairs(copies(), "row"):
            codes[slot - slots.start] = by_row.get(row, codes[slot - slots.start])
        for slot, row in _pairs(sources(), "row"):
            codes[slot - slots.start] = by_row.get(row, codes[slot - slots.start])
        for slot, text in _pairs(sources(), "cleaned") if by_key else ():
            if (key := key_of(text)) in by_key:
                codes[slot - slots.start] = by_key[key]
                met.add(key)
        return codes, met

    def examples(self, encoder: "Encoder", met: set[int]) -> Examples | None:
        """Return the answered texts whose keys are not among those `met` in the corpus."""
        filed = np.flatnonzero(self.rows == NO_ROW)[: len(self.inputs)]
        new = np.flatnonzero([key_of(self.texts[answer]) not in met for answer in filed])
        if not len(new):
            return None
        features = encoder.features(self.inputs[new], self.lengths[new])
        return Examples(features, [self.texts[n] for n in filed[new]], self.codes[filed[new]])


def _pairs(batches: Iterable[pa.RecordBatch], column: str) -> Iterable[tuple]:
    for batch in batches:
        yield from zip(batch["slot"].to_pylist(), batch[column].to_pylist(), strict=True)
