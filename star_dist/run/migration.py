"""The one migration of run.json and search.json, from any older format to the current one.

The values here are those of the old releases, and must not follow today's defaults.
"""

from typing import Any

from star_dist.config import BATCH_SIZE, UNSCALED, UP_TO_FORMAT_4, Settings

FORMAT_2_TOKENS = 128  # This was the default token limit, up to that format.
OLD_BATCH = 256  # This was the default batch, and later the largest automatic one.
LEAST_OLD_BATCH, OLD_STEPS_PER_EPOCH = 8, 30


def migrate(content: dict[str, Any]) -> dict[str, Any]:
    """Return an older record's content with the fields that later formats added.

    A setting that is not named here has a default that keeps the old behaviour.
    """
    content = content if content["format_version"] >= 4 else _as_format_4(content)
    changed = {
        name: Settings.model_validate(content[name]).updated(UP_TO_FORMAT_4)
        for name in content.keys() & {"settings", "requested"}
    }
    return {**content, **changed, "pinned": [*content.get("pinned", []), *UP_TO_FORMAT_4]}


def _as_format_4(content: dict[str, Any]) -> dict[str, Any]:
    version, data = content["format_version"], content["data"]
    had: dict[str, Any] = {}
    if version < 3 or content.get("predates_ward"):
        had["categories.start"] = "random"
    if version < 2 or content.get("predates_scale"):
        had |= {f"scale.{name}": value for name, value in UNSCALED.items()}
    settings = Settings.model_validate(content["settings"]).updated(had)
    trained = data["rows"] - data["skipped"] - data.get("copies", 0)
    automatic = content.get("automatic", [])
    migrated = {**content, "settings": settings, "pinned": list(had), "follows_declarations": False}
    migrated["requested"] = _requested(settings, automatic, version, trained)
    if "plan" in content:
        migrated["trial_batch"] = settings.training.batch_size
        if BATCH_SIZE in automatic:
            rows = min(content["plan"].get("sample") or trained, trained)
            batch = min(rows // OLD_STEPS_PER_EPOCH, OLD_BATCH)
            migrated["trial_batch"] = max(LEAST_OLD_BATCH, batch)
    return migrated


def _requested(settings: Settings, automatic: list[str], version: int, rows: int) -> Settings:
    """Work out what the command gave. A value that equals the default counts as left unset."""
    unset = set(automatic)
    if version < 3 and settings.encoder.max_tokens == FORMAT_2_TOKENS:
        unset.add("encoder.max_tokens")
    if settings.training.batch_size == OLD_BATCH:
        unset.add(BATCH_SIZE)
    if not settings.estimates_count:
        derived = settings.updated({"neighbors.k": None}).neighbor_count(rows)
        unset |= {"neighbors.k"} if derived == settings.neighbors.k else set()
    return settings.updated(dict.fromkeys(unset))
