"""A run's settings as a whole, and the values that follow from them and the corpus."""

import difflib
import functools
import json
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, ValidationError

from star_dist.errors import InputError
from star_dist.sections import (
    CategorySettings,
    Columns,
    DecSettings,
    EncoderSettings,
    LossSettings,
    NeighborSettings,
    PretrainingSettings,
    RuntimeSettings,
    ScaleSettings,
    Section,
    TextSettings,
    TrainingSettings,
)

MAX_AUTO_NEIGHBORS = 250
MOST_AUTO_TOKENS = {"adapter": 512, "backbone": 256}
MIN_STEPS_PER_ROUND = 8
MIN_AUTO_BATCH, MAX_AUTO_BATCH = 8, 256  # The limits of the automatic batch on one worker
MAX_SHARED_BATCH = 4096  # Its limit on many workers, which is the largest with a measured accuracy
# The batch grows past one worker's limit only while an epoch keeps this many steps.
SHARED_STEPS_PER_EPOCH = 200
# Training first blurs the categories, and a small corpus needs this many steps to get past that.
AUTO_STEPS_PER_EPOCH = 30
SAMPLE_ROWS_PER_CATEGORY = 20
MOST_ROWS_PER_TREE = 4000  # Ward's tree of a coarse label takes their square in memory.
OPTIONS = "loss.options"
BATCH_SIZE = "training.batch_size"
BASE_BATCH_SIZE = "training.base_batch_size"


class Settings(Section):
    """All settings. The defaults are the recipe ``fast``."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    method: Literal["star", "dec"] = "star"
    start_from: Annotated[str, Field(min_length=1)] | None = None
    """A run whose model this one starts from, and whose categories keep their ids and names."""
    answers: Annotated[str, Field(min_length=1)] | None = None
    """A file of texts with the names of their categories, which are known from the start."""
    columns: Columns = Columns()
    texts: TextSettings = TextSettings()
    encoder: EncoderSettings = EncoderSettings()
    loss: LossSettings = LossSettings()
    neighbors: NeighborSettings = NeighborSettings()
    dec: DecSettings = DecSettings()
    training: TrainingSettings = TrainingSettings()
    pretraining: PretrainingSettings = PretrainingSettings()
    categories: CategorySettings = CategorySettings()
    scale: ScaleSettings = ScaleSettings()
    runtime: RuntimeSettings = RuntimeSettings()

    @property
    def estimates_count(self) -> bool:
        return self.categories.count == "auto"

    @property
    def category_count(self) -> int:
        if not isinstance(self.categories.count, int):
            raise InputError("Say how many categories to find, with --categories K.")
        return self.categories.count

    @property
    def masks_tokens(self) -> bool:
        """Return whether pre-training includes masked language modelling."""
        has_tokens = self.encoder.train == "backbone"
        return has_tokens and self.pretraining.epochs > 0 and self.pretraining.masked_share > 0

    @property
    def clustered_rows(self) -> int:
        return max(self.categories.sample_rows, SAMPLE_ROWS_PER_CATEGORY * self.category_count)

    def batch_rows(self, rows: int) -> int:
        """Return the global batch size for a corpus of `rows` texts.

        The automatic one is rows ÷ 30, from 8 to 256. From there it doubles, up to 4,096, while a
        worker has at most 256 rows of it and an epoch keeps 200 steps.
        """
        if self.training.batch_size:
            return self.training.batch_size
        batch = max(MIN_AUTO_BATCH, min(rows // AUTO_STEPS_PER_EPOCH, MAX_AUTO_BATCH))
        shared = MAX_AUTO_BATCH * (self.runtime.workers or 1)
        while 2 * batch <= min(shared, rows // SHARED_STEPS_PER_EPOCH, MAX_SHARED_BATCH):
            batch *= 2
        return batch

    def learning_rate_scale(self, rows: int) -> float:
        """Return the factor by which the batch for `rows` texts raises the learning rates."""
        base = self._base_batch_rows(rows)
        return math.sqrt(max(1, self.batch_rows(rows) / base)) if base else 1.0

    def _base_batch_rows(self, rows: int) -> int | None:
        has_grown = self.training.batch_size is None and self.batch_rows(rows) > MAX_AUTO_BATCH
        return self.training.base_batch_size or (MAX_AUTO_BATCH if has_grown else None)

    def neighbor_count(self, rows: int) -> int:
        """Return k for a corpus of `rows` texts, where a row has at most rows − 1 neighbours."""
        queued = min(rows, self.scale.round_rows or rows) if self.is_large(rows) else rows
        k = self.neighbors.k or min(round(queued / self.category_count), MAX_AUTO_NEIGHBORS)
        return max(1, min(k, rows - 1))

    def is_large(self, rows: int) -> bool:
        """Say whether a corpus of `rows` texts trains in rounds, with sampling."""
        return self.scale.exact_rows is not None and rows > self.scale.exact_rows

    def round_count(self, rows: int) -> int:
        """Return the number of rounds in an epoch over `rows` texts."""
        if not self.is_large(rows):
            return 1
        automatic = self.category_count * max(self.neighbor_count(rows), MAX_AUTO_NEIGHBORS)
        most = math.ceil(rows / self.batch_rows(rows)) // MIN_STEPS_PER_ROUND
        return max(1, min(round(rows / (self.scale.round_rows or automatic)), most))

    def resolved(self, rows: int) -> Self:
        """Return a copy with k and the batch fixed for `rows` texts, as a run stores it."""
        batch = {BATCH_SIZE: self.batch_rows(rows), BASE_BATCH_SIZE: self._base_batch_rows(rows)}
        settings = self.updated(batch)
        if self.estimates_count and self.neighbors.k is None:  # Only the workers can tell.
            return settings
        return settings.updated({"neighbors.k": self.neighbor_count(rows)})

    def rescaled(self, rows: int, new_rows: int) -> Self:
        """Return a copy for a corpus of another size, where k keeps its ratio to the automatic."""
        if self.neighbors.k is None:
            return self.resolved(new_rows)
        old, new = (min(n / self.category_count, MAX_AUTO_NEIGHBORS) for n in (rows, new_rows))
        k = max(1, round(self.neighbors.k * new / old))
        return self.updated({"neighbors.k": k}).resolved(new_rows)

    def differences(self, other: "Settings") -> list[str]:
        """List how `other`, which is "here", differs as an experiment from this one "there"."""
        old, new = self.flat(), other.flat()
        return [
            f"{key} is {json.dumps(old.get(key))} there and {json.dumps(new.get(key))} here"
            for key in old | new
            if old.get(key) != new.get(key) and not key.startswith("runtime.")
        ]

    def flat(self) -> dict[str, Any]:
        """Return every setting by its dotted name."""
        return flatten(self.model_dump(mode="json"))

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """Return a validated copy, with settings replaced by dotted name."""
        values = self.flat()
        for key in changes:
            if key not in values and key.rpartition(".")[0] != OPTIONS:  # The plugin checks those.
                raise InputError(_unknown_setting(key, values))
        if changes.get("loss.plugin", self.loss.plugin) != self.loss.plugin:
            values = {key: v for key, v in values.items() if not key.startswith(OPTIONS)}
        try:
            return self.model_validate(nested({**values, **changes}))
        except ValidationError as error:
            problem = error.errors()[0]
            path = ".".join(map(str, problem["loc"]))  # It may go on, into a list or a union.
            key = next(key for key in {**values, **changes} if f"{path}.".startswith(f"{key}."))
            raise InputError(
                f"The setting {key} cannot be {problem['input']!r}. {problem['msg']}."
            ) from None

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def flatten(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `flatten`."""
    values: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        functools.reduce(lambda at, s: at.setdefault(s, {}), sections, values)[name] = value
    return values


def _unknown_setting(key: str, known: Iterable[str]) -> str:
    names = list(known)
    close = [name for name in names if name.endswith(f".{key}")][:1]
    close += [name for name in names if name.startswith(f"{key}.")]
    close = close or difflib.get_close_matches(key, names, n=1)
    hint = f"Did you mean {' or '.join(close)}?" if close else f"Choose from {', '.join(names)}."
    return f"There is no setting {key!r}. {hint}"
