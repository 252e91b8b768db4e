"""A run's settings as a whole: as a command requests them, and as the run resolves them."""

import difflib
import functools
import json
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

MOST_AUTO_TOKENS = {"adapter": 512, "backbone": 256}
SAMPLE_ROWS_PER_CATEGORY = 20
REFINED_ROWS_PER_CATEGORY, MOST_GROWTH = 400, 5
MOST_ROWS_PER_TREE = 4000  # Ward's tree of a coarse label takes their square in memory.
OPTIONS = "loss.options"
BATCH_SIZE = "training.batch_size"


class Settings(Section):
    """All settings, as a command requests them. The defaults are the recipe ``fast``."""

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
    def has_frozen_backbone(self) -> bool:
        """Return whether the workers themselves embed each text once, for an adapter."""
        return self.encoder.train == "adapter" and not (self.encoder.url or self.columns.embedding)

    @property
    def masks_tokens(self) -> bool:
        """Return whether pre-training includes masked language modelling."""
        has_tokens = self.encoder.train == "backbone"
        return has_tokens and self.pretraining.epochs > 0 and self.pretraining.masked_share > 0

    @property
    def uses_som(self) -> bool:
        """Return whether a self-organising map finds the centroids, in place of k-means."""
        return self.method == "dec" and self.dec.head in ("som", "somr")

    @property
    def clustered_rows(self) -> int:
        return max(self.categories.sample_rows, SAMPLE_ROWS_PER_CATEGORY * self.category_count)

    @property
    def most_refined_rows(self) -> int:
        """Return the rows that refining would take, if the coarse labels made that affordable."""
        wanted = REFINED_ROWS_PER_CATEGORY * self.category_count
        return max(self.clustered_rows, min(wanted, MOST_GROWTH * self.categories.sample_rows))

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
        if "encoder.name" in changes:
            values["encoder.by_language"] = False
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


class ResolvedSettings(Settings):
    """The settings that a run stores and trains with, which `sizes.resolve` makes.

    What the command left to the corpus has the value that was chosen.
    """

    def on(self, runtime: RuntimeSettings) -> Self:
        """Return a copy for other workers. They are all that may change when a run resumes."""
        return self.model_copy(update={"runtime": runtime})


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
