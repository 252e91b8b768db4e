"""A run folder's layout, and the record that keeps one run from overwriting another."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, model_validator

from star_dist.config import BATCH_SIZE, MAX_AUTO_BATCH, UNSCALED, Settings
from star_dist.errors import InputError
from star_dist.storage import Location, read_record

FORMAT_VERSION = 3
FORMAT_2_TOKENS = 128  # The default token limit, up to that format
MODEL_FILE = "model.json"
ELSEWHERE = "Give another --out, or delete that folder."

Provenance = dict[str, str | None]


class DataRecord(BaseModel):
    files: list[str]
    fingerprint: str
    rows: int
    skipped: int  # Rows with no text
    unlabelled: int  # Rows with a text and no coarse label
    coarse: dict[str, int]  # Sorted by label
    copies: int = 0  # Rows that repeat an earlier row's text and label, and so do not train
    texts_cut: float | None = None  # The share of a sample that is longer than the token limit
    share_cut: float | None = None  # The mean share of a text's tokens that lie past it

    @property
    def texts(self) -> int:
        return self.rows - self.skipped

    @property
    def trained(self) -> int:
        return self.texts - self.copies

    def require_same(self, other: "DataRecord", folder: Location) -> None:
        """Refuse to go on in `folder`, which was made from this data, with `other`."""
        if self.fingerprint != other.fingerprint:
            raise InputError(
                f"{folder} holds a run on other data: {self.rows:,} rows from "
                f"{self.files[0]}, which differ from these {other.rows:,}. {ELSEWHERE}"
            )


class Record(BaseModel):
    """What run.json and search.json share."""

    format_version: int = FORMAT_VERSION
    settings: Settings
    data: DataRecord
    predates_scale: bool = False
    """It was started in format 1, by a command that could not choose the section `scale`."""
    predates_ward: bool = False
    """It was started in format 1 or 2, when k-means always started at random."""
    automatic: list[str] = []
    """The settings that its command left to the corpus, by `Settings.left_to_the_corpus`."""

    @model_validator(mode="before")
    @classmethod
    def _from_older(cls, content: dict[str, Any]) -> dict[str, Any]:
        """The other settings that they lack have defaults that keep their behaviour."""
        is_older = content.get("format_version") in (1, 2)
        if is_older and content["settings"]["encoder"]["max_tokens"] == FORMAT_2_TOKENS:
            content = {**content, "automatic": ["encoder.max_tokens"]}
        if is_older:
            categories = {**content["settings"]["categories"], "start": "random"}
            settings = {**content["settings"], "categories": categories}
            content = {**content, "settings": settings, "predates_ward": True}
        if content.get("format_version") == 1:
            settings = {**content["settings"], "scale": UNSCALED}
            content = {**content, "settings": settings, "predates_scale": True}
        return {**content, "format_version": FORMAT_VERSION}

    def continued(self, settings: Settings) -> Settings:
        """`settings`, with what they leave to the corpus as this run chose it."""
        stored = self.settings
        if self.predates_scale:
            settings = settings.model_copy(update={"scale": stored.scale})
        if self.predates_ward:
            settings = settings.updated({"categories.start": "random"})
        if settings.training.batch_size is None and stored.training.batch_size == MAX_AUTO_BATCH:
            # Older releases took this for a corpus of any size.
            settings = settings.updated({BATCH_SIZE: MAX_AUTO_BATCH})
        left = (key for key in settings.left_to_the_corpus() if key in self.automatic)
        return settings.updated({key: stored.flat()[key] for key in left})

    def require_settings(self, settings: Settings, folder: Location) -> None:
        """Refuse to go on in `folder` with `settings`, if they make another experiment."""
        changed = self.settings.differences(self.continued(settings).resolved(self.data.trained))
        if settings.neighbors.k is None and len(changed) > 1:  # An automatic k only follows K.
            changed = [change for change in changed if not change.startswith("neighbors.k ")]
        if changed:
            raise InputError(
                f"{folder} holds a run with other settings: {'; '.join(changed)}. {ELSEWHERE}"
            )


class RunRecord(Record):
    """run.json. It repeats the settings because users edit config.yaml to make recipes."""

    finished: bool = False
    encoder_revision: str | None = None  # The hub's commit, or a hash of a folder's weights
    versions: dict[str, str] = {}  # Of the packages that started the run
    recut_of: str | None = None  # The id of the model whose encoder it shares

    def provenance(self) -> Provenance:
        """What a tracker records beside the settings."""
        return {
            "data.fingerprint": self.data.fingerprint,
            "encoder.revision": self.encoder_revision,
            **{f"versions.{name}": version for name, version in self.versions.items()},
        }


@dataclass(frozen=True)
class RunFolder:
    root: Location

    @property
    def model(self) -> Location:
        return self.root / "model"

    @property
    def previous_model(self) -> Location:
        """A copy of the model, for as long as a new one is being written over it."""
        return self.root / "model-previous"

    @property
    def record_file(self) -> Location:
        return self.root / "run.json"

    @property
    def search(self) -> Location:
        return self.root / "search.json"

    @property
    def trials(self) -> Location:
        """A folder of checkpoints for each trial that still needs one."""
        return self.root / "trials"

    @property
    def trials_table(self) -> Location:
        return self.root / "trials.csv"

    @property
    def study(self) -> Location:
        return self.root / "study.db"

    @property
    def assignments(self) -> Location:
        return self.root / "assignments"

    @property
    def categories(self) -> Location:
        return self.root / "categories.json"

    @property
    def names(self) -> Location:
        return self.root / "names.csv"

    @property
    def unedited(self) -> "RunFolder":
        """The assignments and categories.json as training left them, once names.csv has edits."""
        return RunFolder(self.root / "unedited")

    @property
    def report(self) -> Location:
        return self.root / "report.html"

    @property
    def changes(self) -> Location:
        """How the categories differ from those of the run that this one started from."""
        return self.root / "changes.json"

    @property
    def metrics(self) -> Location:
        return self.root / "metrics.jsonl"

    @property
    def pretraining(self) -> Location:
        return self.root / "pretraining.jsonl"

    @property
    def estimates(self) -> Location:
        """The numbers of categories that `auto` considered."""
        return self.root / "estimates.json"

    @property
    def embeddings(self) -> Location:
        return self.root / "embeddings"

    @property
    def checkpoints(self) -> Location:
        return self.root / "checkpoints"

    @property
    def prepared(self) -> Location:
        """Working files. They can be made again, and go when the run finishes."""
        return self.root / "prepared"

    @property
    def assigned(self) -> Location:
        """Each rank's assignments, before they are merged."""
        return self.prepared / "assigned"

    def record(self) -> RunRecord | None:
        file = self.record_file
        return read_record(file, RunRecord, FORMAT_VERSION) if file.is_file() else None

    def check_settings(self, settings: Settings) -> RunRecord | None:
        """The record of the run that `settings` would resume, or None if the folder is unused."""
        record = self.record()
        if self.search.is_file() and not (record and record.finished):
            raise InputError(
                f"{self.root} holds a search. Repeat its tune command, or give another --out."
            )
        if record is None:
            self.require_unused()
            return None
        record.require_settings(settings, self.root)
        return record

    def check_recut(self, wanted: RunRecord) -> None:
        """Refuse unless the folder is unused, or holds this same recut unfinished."""
        record = self.record()
        if record is None:
            self.require_unused()
        elif record != wanted:
            raise InputError(f"{self.root} already holds a run. {ELSEWHERE}")

    def require_unused(self) -> None:
        if self.root.is_file() or any(not f.name.startswith(".") for f in self.root.files()):
            raise InputError(f"{self.root} exists and is not a run. Give a new folder as --out.")

    def save_record(self, record: RunRecord) -> None:
        self.record_file.write_json(record.model_dump(mode="json"))
        (self.root / "config.yaml").write_bytes(record.settings.to_yaml().encode())

    def save_metrics(self, history: list[dict[str, Any]], file: Location | None = None) -> None:
        lines = "".join(json.dumps(epoch) + "\n" for epoch in history)
        (file or self.metrics).write_bytes(lines.encode())

    def assignment_files(self) -> list[Location]:
        files = [file for file in self.assignments.files() if file.name.startswith("rows-")]
        if not files:
            raise InputError(f"{self.assignments} is missing. Restore it, or fit again.")
        return files

    def read_changes(self) -> dict[str, Any]:
        return json.loads(self.changes.read_bytes()) if self.changes.is_file() else {}

    def read_estimates(self) -> dict[str, Any]:
        return json.loads(self.estimates.read_bytes()) if self.estimates.is_file() else {}

    def read_metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.metrics.read_bytes().splitlines()]

    @contextmanager
    def replacing_model(self) -> Iterator[Location]:
        """The model's folder, emptied. Until it is whole again, readers get the earlier model.

        A folder is a whole model if it has a model.json. Object stores cannot rename a folder.
        """
        if (self.model / MODEL_FILE).is_file():
            _delete_model(self.previous_model)
            for file in sorted(self.model.files(), key=lambda file: file.name == MODEL_FILE):
                file.copy_file_to(self.previous_model / file.path[len(self.model.path) + 1 :])
        _delete_model(self.model)
        yield self.model
        _delete_model(self.previous_model)

    def finished_model(self) -> Location:
        """The model's folder. A copy of it alone is enough to predict with."""
        for folder in (self.model, self.previous_model, self.root):
            if (folder / MODEL_FILE).is_file():
                return folder
        if (record := self.record()) and record.finished:
            raise InputError(f"{self.model} is missing. Restore it, or fit again with a new --out.")
        if record or self.search.is_file():
            command = "tune" if self.search.is_file() else "fit"
            command = "recut" if record and record.recut_of else command
            raise InputError(
                f"{self.root} has no model yet. Repeat its {command} command to finish it."
            )
        raise InputError(f"There is no run in {self.root}. RUN must be a folder that fit wrote.")


def _delete_model(folder: Location) -> None:
    (folder / MODEL_FILE).delete()  # First, so that what is left is never taken for a model.
    folder.delete()
