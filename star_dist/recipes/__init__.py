"""Settings from a shipped recipe, a YAML file or ``--set``."""

import json
from collections.abc import Iterable
from importlib import resources
from typing import Any

import yaml

from star_dist.config import UNSCALED, UP_TO_FORMAT_4, Settings, flatten
from star_dist.errors import InputError
from star_dist.progress import Progress
from star_dist.run.records import FORMAT_VERSION
from star_dist.storage import Location, without_secrets

FORMAT_1_SECTIONS = {
    "seed",
    "columns",
    "encoder",
    "loss",
    "neighbors",
    "training",
    "categories",
    "runtime",
}
OLD_DEFAULTS: dict[int, dict[str, Any]] = {
    1: {"categories.start": "random", **flatten(UNSCALED, "scale."), **UP_TO_FORMAT_4},
    2: {"categories.start": "random", **UP_TO_FORMAT_4},
    3: UP_TO_FORMAT_4,
    4: UP_TO_FORMAT_4,
}
"""For each old format, how its runs behaved where its config.yaml has no setting."""


def load_recipe(recipe: str, progress: Progress | None = None) -> Settings:
    """Return the settings of a shipped recipe, or of a YAML file laid over the defaults."""
    shipped = {
        entry.name.removesuffix(".yaml"): entry
        for entry in resources.files(__name__).iterdir()
        if entry.name.endswith(".yaml")
    }
    if recipe in shipped:
        family = recipe.rpartition("-")[0]  # paper-wos is laid over paper.
        base = load_recipe(family) if family else Settings()
        return parse_settings(shipped[recipe].read_bytes(), recipe, base)
    file = Location.parse(recipe)
    if not file.is_file():
        names = ", ".join(sorted(shipped))
        raise InputError(f"There is no recipe {recipe!r}. Give one of {names}, or a YAML file.")
    return parse_settings(file.read_bytes(), recipe, Settings(), progress)


def parse_settings(
    content: bytes, source: str, base: Settings, progress: Progress | None = None
) -> Settings:
    """Lay a YAML file's settings over `base`. An old config.yaml must still repeat its run."""
    values = parse_yaml(content, source) or {}
    if not isinstance(values, dict):
        raise InputError(f"{source} must hold settings, such as 'training: {{epochs: 5}}'.")
    stated = values.pop("format_version", None)
    if stated is not None and (type(stated) is not int or not 1 <= stated <= FORMAT_VERSION):
        raise InputError(
            f"{source} has format_version {stated!r}, and this star-dist reads 1 to "
            f"{FORMAT_VERSION}. Correct it, or upgrade if a newer star-dist wrote the file."
        )
    version, given = stated or _unstated_version(values), flatten(values)
    implied = {key: v for key, v in OLD_DEFAULTS.get(version, {}).items() if key not in given}
    if implied and stated is None:
        listed = ", ".join(f"{key}={json.dumps(value)}" for key, value in implied.items())
        (progress or Progress()).notice(
            f"{without_secrets(source)} states no version and has the sections of a config.yaml of "
            f"format {version}, so it is read as one, with {listed}. For today's defaults, add "
            f"the line 'format_version: {FORMAT_VERSION}'."
        )
    return base.updated({**implied, **given})


def _unstated_version(values: dict[str, Any]) -> int:
    """Tell formats 1 to 3 by their sections. Later ones state their version."""
    added = {1: set(), 2: {"scale"}, 3: {"scale", "method", "start_from", "dec", "pretraining"}}
    formats = (n for n, own in added.items() if values.keys() == FORMAT_1_SECTIONS.union(own))
    return next(formats, FORMAT_VERSION)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turn ``key=value`` strings into changes for `Settings.updated`. Values are YAML."""
    changes = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, as in training.epochs=5, not {assignment!r}.")
        is_prose = key.strip() == "encoder.prompt" and value.rstrip().endswith(":")
        # YAML would read a prompt such as "query: " as a mapping, and drop its space.
        changes[key.strip()] = value if is_prose else parse_yaml(value, f"--set {assignment}")
    return changes


def parse_yaml(content: bytes | str, source: str) -> Any:
    try:
        return yaml.safe_load(content)
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not valid YAML: {error}") from None
