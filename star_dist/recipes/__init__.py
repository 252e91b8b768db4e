"""Settings from a shipped recipe, a YAML file or ``--set``."""

from collections.abc import Iterable
from importlib import resources
from typing import Any

import yaml

from star_dist.config import UNSCALED, Settings, flatten
from star_dist.errors import InputError
from star_dist.storage import Location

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


def load_recipe(recipe: str) -> Settings:
    """The settings of a shipped recipe, or of a YAML file laid over the defaults."""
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
    return parse_settings(file.read_bytes(), recipe, Settings())


def parse_settings(content: bytes, source: str, base: Settings) -> Settings:
    values = parse_yaml(content, source) or {}
    if not isinstance(values, dict):
        raise InputError(f"{source} must hold settings, such as 'training: {{epochs: 5}}'.")
    # An old config.yaml must still repeat its run. Format 2 added only the section `scale`.
    if values.keys() - {"scale"} == FORMAT_1_SECTIONS:
        base = base.updated({"categories.start": "random"})
        values.setdefault("scale", UNSCALED)
    return base.updated(flatten(values))


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turn ``key=value`` strings into changes for `Settings.updated`. Values are YAML."""
    changes = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, as in training.epochs=5, not {assignment!r}.")
        changes[key.strip()] = parse_yaml(value, f"--set {assignment}")
    return changes


def parse_yaml(content: bytes | str, source: str) -> Any:
    try:
        return yaml.safe_load(content)
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not valid YAML: {error}") from None
