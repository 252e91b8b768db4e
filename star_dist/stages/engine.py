"""What the stages ask of an engine. `local` and `cluster` each implement it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, Protocol, Self

import pyarrow as pa

from star_dist.sections import RuntimeSettings
from star_dist.storage import Location
from star_dist.training.footprint import Footprint
from star_dist.training.placement import Placement
from star_dist.training.task import Post, TrainingTask

Read = Callable[[], Iterable[pa.Table]]
"""Gives some tables, in whichever process calls it."""

Transform = Callable[[pa.Table], pa.Table]
"""Turns one block into another, in whichever process calls it."""


class Blocks(Protocol):
    """Arrow tables in no fixed order, which need not fit in memory."""

    def map(self, transform: Transform) -> Self:
        """Return the transformed blocks, which are computed only when they are read."""

    def stored(self) -> Self:
        """Compute the blocks now, so that they can be read more than once."""

    def release(self) -> None:
        """Give up stored blocks, which cannot be read afterwards."""

    def sorted(self, column: str, boundaries: Sequence[int]) -> Self:
        """Return a block for each range of `column` that starts at a boundary, in rising order."""

    def tables(self) -> Iterator[pa.Table]:
        """Bring the blocks to this process, one at a time."""

    def map_on_workers(self, transform: Transform, placement: Placement) -> Self:
        """Map with a transform that loads a model once, and needs a worker's resources.

        Each row stands for a whole part of the work, and the engine may pass them one at a time.
        """


class Engine(Protocol):
    name: Literal["local", "ray"]

    def place(self, runtime: RuntimeSettings) -> Placement:
        """Choose the workers, and refuse a request that is known to be impossible."""

    def place_copies(
        self, runtime: RuntimeSettings, most: int, is_asked_for: bool
    ) -> tuple[Placement, int]:
        """Place one trial or predictor, and say how many of them, up to `most`, to run at once."""

    def acquire(self, placement: Placement) -> Placement:
        """Wait until there is room for all the workers, and keep their nodes.

        Returns the placement, adjusted to the nodes that came.
        """

    def require_shared(self, files: Sequence[Location]) -> None:
        """Refuse files that this process sees and a worker would not."""

    def require_memory(self, footprint: Footprint, placement: Placement) -> None:
        """Refuse a run that would not fit in a worker's memory, or in its GPU's."""

    def read(self, reads: Sequence[Read], feeding: int = 0) -> Blocks:
        """Return the tables of `reads` as blocks.

        If they are `feeding` some workers, which may hold every CPU, no table is joined to another.
        """

    def train(self, task: TrainingTask, post: Post) -> None:
        """Train from the run's last checkpoint to the end, and write each rank's results."""
