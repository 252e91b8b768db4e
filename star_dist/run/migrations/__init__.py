"""Upgrading what earlier releases stored. No other code knows of old formats.

A file is upgraded in memory each time that it is read, so a read-only folder opens too.
"""

from typing import Literal

from star_dist.run.migrations.steps import STEPS, Content

FORMAT_VERSION = max(STEPS)
"""The version that run.json, search.json, config.yaml, model.json and _manifest.json state."""


def upgraded(kind: Literal["record", "recipe", "model", "manifest"], content: Content) -> Content:
    """Return a file's content in today's format. Content that states no version is in it already.

    Args:
        kind: "record" for run.json and search.json, "recipe" for a config.yaml by dotted names,
            "model" for model.json, and "manifest" for that of sharded predictions.
        content: what the file holds. It is left as it is.
    """
    for version in range(content.get("format_version", FORMAT_VERSION) + 1, FORMAT_VERSION + 1):
        content = {**getattr(STEPS[version], kind)(content), "format_version": version}
    return content
