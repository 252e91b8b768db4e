"""What `tune` is given beside the settings."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from pyarrow import compute as pc

from star_dist.config import Settings
from star_dist.corpus.reader import Corpus
from star_dist.corpus.vectors import row_values
from star_dist.errors import InputError

MAX_LABELLED_ROWS = 50_000  # Every trial embeds them after every epoch.
SAMPLE_ROWS_PER_CATEGORY = 100
SECONDS = {"s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class SearchOptions:
    trials: int
    space: str | None = None
    sample: int | None = None
    labelled: Sequence[str] = ()
    fine: str = "fine"
    seconds: float | None = None
    seeds: int = 3
    concurrency: int | None = None
    prune: bool = True

    def check(self, settings: Settings) -> None:
        if self.fine != SearchOptions.fine and not self.labelled:
            raise InputError("--fine names a column of the --labelled file. Give that file too.")
        require_searchable(settings)
        if not settings.training.epoch_count:
            raise InputError("A search needs training.epochs of 1 or more. Its space may hold 0.")
        if settings.runtime.engine == "local":
            raise InputError("A search runs its trials on Ray Tune. Set runtime.engine to auto.")
        least = max(2 * settings.category_count, settings.runtime.workers or 1)
        if self.sample is not None and self.sample < least:
            raise InputError(
                f"--sample {self.sample} is too small to train on. Give at least {least:,}, and "
                f"better {SAMPLE_ROWS_PER_CATEGORY * settings.category_count:,} or more."
            )


class LabelledTexts(NamedTuple):
    texts: list[Any]  # Or vectors, as the reader gives them
    fine: list[str]

    @classmethod
    def read(cls, corpus: Corpus, notice: Callable[[str], None]) -> Self:
        """Return the rows that have both a text and a label."""
        rows = cls([], [])
        for table in corpus.batches(notice):
            usable = table.filter(pc.field("text").is_valid() & pc.field("label").is_valid())
            rows.texts.extend(row_values(usable))
            rows.fine.extend(usable["label"].to_pylist())
            if len(rows.texts) > MAX_LABELLED_ROWS:
                raise InputError(
                    f"--labelled takes at most {MAX_LABELLED_ROWS:,} rows. Give a part of the file."
                )
        if len(set(rows.fine)) < 2:
            raise InputError(
                "--labelled needs texts with at least two different fine labels. Check --fine."
            )
        return rows

    @property
    def fingerprint(self) -> str:
        return hashlib.blake2b(ascii(tuple(self)).encode(), digest_size=16).hexdigest()


def require_searchable(settings: Settings) -> None:
    if settings.estimates_count:
        raise InputError(
            "A search needs a number of categories. Let fit --categories auto estimate one first, "
            "or give one to start from, and a range of categories.count in --space."
        )
    if settings.start_from:
        raise InputError("A search cannot start from another run. Use --set start_from=null.")


def parse_duration(text: str) -> float:
    """Return the seconds of a time such as 90s, 45m or 2.5h."""
    match = re.fullmatch(r"(\d+\.?\d*)([smh]?)", text.strip())
    if not match or not float(match[1]):
        raise InputError(f"--time-budget takes a time such as 90s, 45m or 2.5h, not {text!r}.")
    return float(match[1]) * SECONDS[match[2] or "s"]
