"""partitions/: the categories that each trial of a search gave the same texts."""

import io
from dataclasses import dataclass

import numpy as np

from star_dist.run.folder import read_part
from star_dist.storage import Location

SLOTS = "slots"


@dataclass(frozen=True)
class Partitions:
    """Holds an array for each trial, by its name. `SLOTS` has the texts' slots in the corpus."""

    root: Location

    def file(self, name: str) -> Location:
        return self.root / f"{name}.npy"

    def read(self, name: str) -> np.ndarray:
        stored = read_part(self.file(name), lambda content: np.load(io.BytesIO(content)))
        return stored.astype(np.int64)

    def write(self, name: str, values: np.ndarray) -> None:
        np.save(content := io.BytesIO(), values.astype(np.min_scalar_type(values.max())))
        self.file(name).write_bytes(content.getvalue())
