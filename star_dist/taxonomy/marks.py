"""The mark in names.csv and answers.csv, which says the run and the state that they show.

It stands in a cell, since spreadsheets and pandas keep nothing else of a CSV file. It starts with
letters, so that neither takes it for a number.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from star_dist.categories.catalog import Catalog

PATTERN = re.compile(r"run-([0-9a-f]{12})(?:-(\d{1,12}))?")


class Mark(NamedTuple):
    run: str  # A hash of the found centroids
    entries: int  # How many entries the log had

    @classmethod
    def of(cls, model: Catalog, entries: int) -> Self:
        centroids = model.centroids[: model.found].astype(np.float32).tobytes()
        return cls(hashlib.sha256(centroids).hexdigest()[:12], entries)

    @classmethod
    def among(cls, cells: Iterable[str]) -> list[Self]:
        """Return the marks that some cells hold, with the earliest state first."""
        matches = filter(None, (PATTERN.fullmatch(cell.strip().lower()) for cell in set(cells)))
        marks = [cls(match[1], int(match[2] or 0)) for match in matches]
        return sorted(marks, key=lambda mark: mark.entries)

    def __str__(self) -> str:
        return f"run-{self.run}-{self.entries}"
