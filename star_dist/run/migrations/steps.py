"""One step for each format, which takes a file's content from the format before it.

The values here are those of the old releases, and must never follow today's defaults.
"""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from star_dist.config import flatten, nested

Content = dict[str, Any]


class Step:
    """What a format changed. Most changes take only a line in one of the two tables."""

    SETTINGS: ClassVar[Content] = {}
    """For each setting that is new or has a new default, the value that runs had by default before.

    An older run or config.yaml that lacks the setting gets this value. One that has another value
    chose it, so `fit --from` inherits it.
    """
    MODEL: ClassVar[Content] = {}
    """For each new field of model.json, the value that describes an older model."""

    def record(self, content: Content) -> Content:
        """Upgrade run.json or search.json. What `requested` leaves out takes today's default."""
        settings = flatten(content["settings"])
        requested = content.get("requested") or content["settings"]
        given = flatten(requested)
        usual = [key for key, value in self.SETTINGS.items() if given.get(key) == value]
        return {
            **content,
            "settings": nested({**self.SETTINGS, **settings}),
            "requested": _without(requested, usual),
        }

    def recipe(self, content: Content) -> Content:
        return {**self.SETTINGS, **content}

    def model(self, content: Content) -> Content:
        return {**self.MODEL, **content}

    def manifest(self, content: Content) -> Content:
        return content


class To2(Step):
    """Copies train once, and a large corpus trains in rounds."""

    SETTINGS: ClassVar = {"scale.exact_rows": None, "scale.distinct": False}


class To3(Step):
    """K-means starts from Ward's tree, the token limit is automatic, and outliers are marked."""

    SETTINGS: ClassVar = {"categories.start": "random", "encoder.max_tokens": 128}
    MODEL: ClassVar = {"threshold": None, "next_id": 0}


class To4(Step):
    """The batch suits the corpus, and a record holds the settings that were requested."""

    SETTINGS: ClassVar = {"training.batch_size": 256}

    def record(self, content: Content) -> Content:
        automatic, settings = [*content.get("automatic", [])], content["settings"]
        # Older records do not always say whether k was chosen. It was not if it is the usual one.
        if isinstance(count := settings["categories"]["count"], int):
            usual = min(round(_trained_rows(content) / count), 250)
            automatic += ["neighbors.k"] * (settings["neighbors"]["k"] == usual)
        # A run that format 2 or 3 saved again flags the values that it only had for being older.
        implied = [*To2.SETTINGS] if content.get("predates_scale") else []
        implied += ["categories.start"] if content.get("predates_ward") else []
        content = super().record(content)
        content["requested"] = _without(content["requested"], [*automatic, *implied])
        if "plan" in content:
            content["trial_batch"] = content["settings"]["training"]["batch_size"]
            if "training.batch_size" in automatic:
                rows = _trained_rows(content)
                rows = min(content["plan"].get("sample") or rows, rows)
                content["trial_batch"] = max(8, min(rows // 30, 256))
        return _without(content, ["automatic", "predates_scale", "predates_ward"])


class To5(Step):
    """Texts are cleaned, and categories are refined."""

    SETTINGS: ClassVar = {
        "texts.clean": False,
        "texts.templates": False,
        "categories.refine": False,
    }
    MODEL: ClassVar = {"cleans": False}


class To6(Step):
    """Rows are read, cleaned and trained on in other ways, so older work cannot be added to."""

    SETTINGS: ClassVar = {
        "texts.non_answers": False,
        "encoder.by_language": False,
        "encoder.precision": "fp32",
        "encoder.adapter_dimension": None,
        "encoder.adapter_width": 1024,
        "encoder.adapter_dropout": 0.2,
        "encoder.words": False,
        "loss.temperature": 0.07,
        "loss.coarse_weight": 1.0,
        "loss.gaussian_dimension": 128,
        "neighbors.same_coarse": False,
        "training.epochs": 10,
        "training.learning_rate": 2e-3,
        "scale.keys": 1024,
        "scale.positives": 16,
    }
    MODEL: ClassVar = {"knows_words": False, "coarse_column": None}

    def record(self, content: Content) -> Content:
        # These values, too, a run only had for being older than their settings.
        implied, given = [*content.get("pinned", [])], flatten(content["requested"])
        if given.get("start_from"):  # A refresh took them over from such a run, and all together.
            for old in (To2.SETTINGS, {"categories.start": "random"}, To5.SETTINGS):
                implied += [*old] if old.items() <= given.items() else []
        dropped = ["pinned", "follows_declarations", "data.reader_version"]
        dropped += [f"requested.{key}" for key in implied]
        return {**_without(super().record(content), dropped), "resumable": False}

    def manifest(self, content: Content) -> Content:
        return {**_without(content, ["reader_version"]), "resumable": False}


STEPS: dict[int, Step] = {2: To2(), 3: To3(), 4: To4(), 5: To5(), 6: To6()}


def _trained_rows(record: Content) -> int:
    data = record["data"]
    return data["rows"] - data["skipped"] - data.get("copies", 0)


def _without(content: Mapping[str, Any], dotted_names: Iterable[str]) -> Content:
    """Return a copy that lacks some entries. A name such as `a.b` stands for an inner one."""
    kept = dict(content)
    for name in dotted_names:
        outer, _, inner = name.partition(".")
        if not inner:
            kept.pop(name, None)
        elif outer in kept:
            kept[outer] = _without(kept[outer], [inner])
    return kept
