"""Settings from a shipped recipe, a YAML file or ``--set``."""

from collections.abc import Iterable
from importlib import resources
from typing import Any

import yaml

from star_dist.config import Settings, flatten
from star_dist.errors import InputError
from star_dist.run.migrations import FORMAT_VERSION, upgraded
from star_dist.storage import Location


def load_recipe(recipe: str) -> Settings:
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
    return parse_settings(file.read_bytes(), recipe, Settings())


def parse_settings(content: bytes, source: str, base: Settings) -> Settings:
    """Lay a YAML file's settings over `base`. One that states an old format keeps its defaults."""
    values = parse_yaml(content, source) or {}
    if not isinstance(values, dict):
        raise InputError(f"{source} must hold settings, such as 'training: {{epochs: 5}}'.")
    stated = values.setdefault("format_version", FORMAT_VERSION)
    if type(stated) is not int or not 1 <= stated <= FORMAT_VERSION:
        raise InputError(
            f"{source} has format_version {stated!r}, and this star-dist reads 1 to "
            f"{FORMAT_VERSION}. Correct it, or upgrade if a newer star-dist wrote the file."
        )
    given = upgraded("recipe", flatten(values))
    return base.updated({key: value for key, value in given.items() if key != "format_version"})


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
