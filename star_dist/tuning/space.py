"""The settings that a search varies, and the values that each may take."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any, Self

from optuna import distributions
from pydantic import RootModel, ValidationError

from star_dist.config import BATCH_SIZE, OPTIONS, Settings
from star_dist.errors import InputError
from star_dist.recipes import parse_yaml
from star_dist.sections import Section
from star_dist.storage import Location
from star_dist.training.checks import absolute_encoder, check_method, checked_settings
from star_dist.tuning.options import require_searchable

# Each combination of these needs its own pass over the corpus.
ENCODING_SETTINGS = (
    "encoder.name",
    "encoder.train",
    "encoder.pooling",
    "encoder.max_tokens",
    "encoder.prompt",
    "encoder.architecture",
)
SHARED_SETTINGS = (
    "seed",
    "method",
    "scale.distinct",
    "loss.plugin",
    "answers",
    "encoder.url",
    "encoder.precision",
    "columns.",
    "texts.",
    "pretraining.",
    "runtime.",
)
MAX_ENCODINGS = 8
FORMS = "Give a list of values, or a range such as {low: 0.02, high: 0.3, log: true}."


class Range(Section):
    low: int | float
    high: int | float
    log: bool = False


class Space(RootModel[dict[str, Range | list[Any]]]):
    """A range or a list of choices for each setting, by its dotted name."""

    @classmethod
    def load(cls, path: str, settings: Settings) -> Self:
        """Read a YAML file, and check each of its values against `settings`."""
        file = Location.parse(path)
        if not file.is_file():
            raise InputError(f"There is no search space {path}. --space takes a YAML file.")
        content = parse_yaml(file.read_bytes(), path)
        if not content or not isinstance(content, dict):
            raise InputError(f"{path} must name settings, as in 'loss.gamma: [0.01, 0.1]'.")
        entries = _ungrouped(content, settings)
        space = cls({key: _checked(key, entry, settings) for key, entry in entries.items()})
        limits = space.extremes("encoder.max_tokens")
        if limits and settings.encoder.max_tokens is None:  # It is not known yet.
            settings = settings.updated({"encoder.max_tokens": limits[0]})
        if math.prod(map(len, space._encoding_choices(settings))) > MAX_ENCODINGS:
            raise InputError(
                f"{path} would encode the corpus in more than {MAX_ENCODINGS} ways. Give fewer "
                f"values of {', '.join(key for key in ENCODING_SETTINGS if key in space.root)}."
            )
        for encoding in space.encodings(settings):
            for views in space.extremes("dec.views") or [settings.dec.views]:
                check_method(encoding.updated({"dec.views": views}))
        return space

    def including(self, settings: Settings) -> Self:
        """Widened to hold the values of `settings`, which are the first trial wherever they lie."""
        values, widened = settings.flat(), dict(self.root)
        for key, entry in self.root.items():
            value = values[key]
            if isinstance(entry, list):
                widened[key] = entry if value in entry else [value, *entry]
            else:
                low, high = min(entry.low, value), max(entry.high, value)
                widened[key] = Range(low=low, high=high, log=entry.log and low > 0)
        return type(self)(widened)

    @property
    def has_comparable_epochs(self) -> bool:
        """Return whether an early epoch's score can foretell how the trials will rank."""
        unlike = ("training.epochs", "categories.", *ENCODING_SETTINGS)
        return not any(key.startswith(unlike) for key in self.root)

    def holds(self, values: Mapping[str, Any]) -> bool:
        return all(
            values[key] in entry
            if isinstance(entry, list)
            else entry.low <= values[key] <= entry.high
            for key, entry in self.root.items()
        )

    def extremes(self, key: str) -> list[Any]:
        """Return a setting's choices, or the ends of its range.

        It has none if it is not searched.
        """
        entry = self.root.get(key, [])
        return entry if isinstance(entry, list) else [entry.low, entry.high]

    def encodings(self, settings: Settings) -> list[Settings]:
        """Return `settings` with each combination of the values that decide the prepared corpus."""
        return [
            settings.updated(dict(zip(ENCODING_SETTINGS, values, strict=True)))
            for values in itertools.product(*self._encoding_choices(settings))
        ]

    def _encoding_choices(self, settings: Settings) -> list[list[Any]]:
        own = settings.flat()
        return [list(dict.fromkeys([own[key], *self.extremes(key)])) for key in ENCODING_SETTINGS]

    def distributions(self) -> dict[str, distributions.BaseDistribution]:
        return {key: _distribution(entry) for key, entry in self.root.items()}

    def to_optuna(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: scalar(values[key]) for key in self.root}

    def from_optuna(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        values = {key: parameters[key] for key in self.root}
        for key, entry in self.root.items():
            if isinstance(entry, list):
                values[key] = next(choice for choice in entry if scalar(choice) == values[key])
        return values


def encoding_of(settings: Settings) -> tuple[Any, ...]:
    """Return a value that is equal for settings that can share a prepared corpus."""
    return tuple(settings.flat()[key] for key in ENCODING_SETTINGS)


def scalar(value: Any) -> Any:
    """Optuna stores only scalars, and `neighbors.alphas` is a list."""
    return json.dumps(value) if isinstance(value, list) else value


def _distribution(entry: Range | list[Any]) -> distributions.BaseDistribution:
    if isinstance(entry, list):
        return distributions.CategoricalDistribution([scalar(choice) for choice in entry])
    if isinstance(entry.low, int) and isinstance(entry.high, int):
        return distributions.IntDistribution(entry.low, entry.high, log=entry.log)
    return distributions.FloatDistribution(entry.low, entry.high, log=entry.log)


def _ungrouped(content: Mapping[Any, Any], settings: Settings) -> dict[str, Any]:
    """A space may group its settings under their sections, as a recipe does."""
    entries = {}
    for key, entry in content.items():
        if isinstance(entry, dict) and isinstance(getattr(settings, str(key), None), Section):
            entries.update({f"{key}.{name}": inner for name, inner in entry.items()})
        else:
            entries[str(key)] = entry
    if isinstance(entries.get(OPTIONS), dict):
        entries.update({f"{OPTIONS}.{name}": inner for name, inner in entries.pop(OPTIONS).items()})
    return entries


def _checked(key: str, entry: object, settings: Settings) -> Range | list[Any]:
    """Return the entry, with its values converted to the setting's own type."""

    def typed(value: object) -> Any:
        changed = settings.updated({key: value})
        if key.startswith(OPTIONS):
            changed = checked_settings(changed)
        elif key == "categories.count":
            require_searchable(changed)
        converted = changed.flat()[key]
        is_local = key == "encoder.name" and not settings.encoder.url
        return absolute_encoder(converted) if is_local else converted

    own = settings.flat().get(key)
    typed(own)  # Refuses an unknown key.
    if key.startswith(SHARED_SETTINGS):
        raise InputError(f"{key} is the same for every trial. Remove it from the search space.")
    if settings.columns.embedding and key in ENCODING_SETTINGS:
        raise InputError(f"--embedding uses no encoder. Remove {key} from the search space.")
    if isinstance(entry, list) and entry:
        if None in entry and key in ("categories.count", "encoder.max_tokens"):
            raise InputError(f"The search space must give {key} as numbers, not null.")
        return list({scalar(value): value for value in map(typed, entry)}.values())
    try:
        given = Range.model_validate(entry)
    except ValidationError:
        raise InputError(f"The search space cannot give {key} as {entry!r}. {FORMS}") from None
    low, high = typed(given.low), typed(given.high)
    has_no_start = own is None and key not in ("neighbors.k", "training.epochs", BATCH_SIZE)
    if key in ENCODING_SETTINGS or isinstance(low, bool) or has_no_start:
        raise InputError(f"The search space must give {key} as a list of values, not a range.")
    if low > high or (given.log and low <= 0):
        raise InputError(f"The range of {key} needs low ≤ high, and with log, low above 0.")
    return Range(low=low, high=high, log=given.log)
