"""The sizes that follow from a corpus, and resolving what a command has left to it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from star_dist.config import ResolvedSettings, Settings

MAX_AUTO_NEIGHBORS = 250
# An adapter cannot mend wrong neighbours, so it takes only the nearer part of a mean category.
ADAPTER_SHARE, MAX_ADAPTER_NEIGHBORS = 2 / 3, 120
MIN_AUTO_EPOCHS, ROW_BUDGET = 2, 2_000_000  # The rows that all epochs train on together
MIN_STEPS_PER_ROUND = 8
MIN_AUTO_BATCH, MAX_AUTO_BATCH = 8, 256  # The limits of the automatic batch on one worker
MAX_SHARED_BATCH = 4096  # Its limit on many workers, which is the largest with a measured accuracy
# The batch grows past one worker's limit only while an epoch keeps this many steps.
SHARED_STEPS_PER_EPOCH = 100
# Training first blurs the categories, and a small corpus needs this many steps to get past that.
AUTO_STEPS_PER_EPOCH = 30


@dataclass(frozen=True)
class Sizes:
    """The sizes of a training on `rows` texts. A size that the settings give is kept."""

    settings: Settings
    rows: int

    @property
    def batch(self) -> int:
        """Return the global batch size.

        The automatic one is rows ÷ 30, from 8 to 256. From there it doubles, up to 4,096, while a
        worker has at most 256 rows of it and an epoch keeps 100 steps.
        """
        if given := self.settings.training.batch_size:
            return given
        batch = max(MIN_AUTO_BATCH, min(self.rows // AUTO_STEPS_PER_EPOCH, MAX_AUTO_BATCH))
        shared = MAX_AUTO_BATCH * (self.settings.runtime.workers or 1)
        while 2 * batch <= min(shared, self.rows // SHARED_STEPS_PER_EPOCH, MAX_SHARED_BATCH):
            batch *= 2
        return batch

    @property
    def base_batch(self) -> int | None:
        """Return the batch size that the learning rates are meant for, if they are scaled."""
        training = self.settings.training
        has_grown = training.batch_size is None and self.batch > MAX_AUTO_BATCH
        return training.base_batch_size or (MAX_AUTO_BATCH if has_grown else None)

    @property
    def learning_rate_scale(self) -> float:
        """Return the factor by which the batch raises the learning rates."""
        return math.sqrt(max(1, self.batch / self.base_batch)) if self.base_batch else 1.0

    @property
    def epochs(self) -> int:
        """Return the number of epochs. The automatic ones keep to a budget of rows."""
        training = self.settings.training
        if training.epochs is not None:
            return training.epochs
        return min(training.epoch_count, max(MIN_AUTO_EPOCHS, ROW_BUDGET // self.rows))

    @property
    def neighbors(self) -> int:
        """Return k. A row has at most rows − 1 neighbours."""
        settings, rows = self.settings, self.rows
        queued = min(rows, settings.scale.round_rows or rows) if self.is_large else rows
        k = settings.neighbors.k or round(_automatic_neighbors(settings, queued))
        return max(1, min(k, rows - 1))

    @property
    def is_large(self) -> bool:
        """Return whether the corpus trains in rounds, with sampling."""
        exact_rows = self.settings.scale.exact_rows
        return exact_rows is not None and self.rows > exact_rows

    @property
    def rounds(self) -> int:
        """Return the number of rounds in an epoch."""
        if not self.is_large:
            return 1
        automatic = self.settings.category_count * max(self.neighbors, MAX_AUTO_NEIGHBORS)
        most = math.ceil(self.rows / self.batch) // MIN_STEPS_PER_ROUND
        return max(1, min(round(self.rows / (self.settings.scale.round_rows or automatic)), most))


def resolve(
    requested: Settings, rows: int, found: Mapping[str, Any] | None = None
) -> ResolvedSettings:
    """Return the settings of a run on `rows` texts, with its epochs, batch size and k as numbers.

    `found` has the other values that the corpus or the machine decided, by their dotted names.
    """
    settings = requested.updated(found or {})
    sizes = Sizes(settings, rows)
    values = settings.model_dump()
    values["training"] |= {"batch_size": sizes.batch, "base_batch_size": sizes.base_batch}
    values["training"]["epochs"] = sizes.epochs
    if settings.neighbors.k or not settings.estimates_count:  # Or else only the workers can tell.
        values["neighbors"]["k"] = sizes.neighbors
    return ResolvedSettings.model_validate(values)


def rescale(settings: Settings, rows: int, new_rows: int) -> ResolvedSettings:
    """Resolve for a corpus of another size, where k keeps its ratio to the automatic one."""
    if settings.neighbors.k is None:
        return resolve(settings, new_rows)
    old, new = (_automatic_neighbors(settings, n) for n in (rows, new_rows))
    k = max(1, round(settings.neighbors.k * new / old))
    return resolve(settings, new_rows, {"neighbors.k": k})


def _automatic_neighbors(settings: Settings, rows: int) -> float:
    mean_size = rows / settings.category_count
    if settings.encoder.train == "adapter":
        return min(ADAPTER_SHARE * mean_size, MAX_ADAPTER_NEIGHBORS)
    return min(mean_size, MAX_AUTO_NEIGHBORS)
