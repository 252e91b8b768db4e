"""A run folder's layout."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from star_dist.config import Settings
from star_dist.errors import InputError
from star_dist.run.records import ELSEWHERE, FORMAT_VERSION, RunRecord
from star_dist.storage import Location, read_record

MODEL_FILE = "model.json"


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
