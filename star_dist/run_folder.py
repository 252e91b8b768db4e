"""A run folder's layout, and the record that keeps one run from overwriting another."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from star_dist.config import Settings
from star_dist.errors import InputError
from star_dist.storage import Location, read_record

FORMAT_VERSION = 1
ELSEWHERE = "Give another --out, or delete that folder."


class DataRecord(BaseModel):
    files: list[str]
    fingerprint: str
    rows: int
    skipped: int  # Rows with no text
    unlabelled: int  # Rows with a text and no coarse label
    coarse: dict[str, int]  # Sorted by label

    @property
    def texts(self) -> int:
        return self.rows - self.skipped


class RunRecord(BaseModel):
    """run.json. It repeats the settings because users edit config.yaml to make recipes."""

    format_version: int = FORMAT_VERSION
    finished: bool = False
    settings: Settings
    data: DataRecord


@dataclass(frozen=True)
class RunFolder:
    root: Location

    @property
    def model(self) -> Location:
        return self.root / "model"

    @property
    def assignments(self) -> Location:
        return self.root / "assignments"

    @property
    def categories(self) -> Location:
        return self.root / "categories.json"

    @property
    def metrics(self) -> Location:
        return self.root / "metrics.jsonl"

    @property
    def checkpoints(self) -> Location:
        return self.root / "checkpoints"

    @property
    def prepared(self) -> Location:
        """Working files. They can be made again, and go when the run finishes."""
        return self.root / "prepared"

    def record(self) -> RunRecord | None:
        file = self.root / "run.json"
        return read_record(file, RunRecord, FORMAT_VERSION) if file.is_file() else None

    def check_settings(self, settings: Settings) -> RunRecord | None:
        """The record of the run that `settings` would resume, or None if the folder is unused."""
        record = self.record()
        if record is None:
            if self.root.is_file() or any(not f.name.startswith(".") for f in self.root.files()):
                raise InputError(
                    f"{self.root} exists and is not a run. Give a new folder as --out."
                )
            return None
        wanted = settings.resolved(record.data.texts).flat()
        changed = [
            f"{key} is {json.dumps(old)} there and {json.dumps(wanted[key])} here"
            for key, old in record.settings.flat().items()
            if old != wanted[key] and not key.startswith("runtime.")
        ]
        if settings.neighbors.k is None and len(changed) > 1:  # An automatic k only follows K.
            changed = [change for change in changed if not change.startswith("neighbors.k ")]
        if changed:
            raise InputError(
                f"{self.root} holds a run with other settings: {'; '.join(changed)}. {ELSEWHERE}"
            )
        return record

    def check_data(self, record: RunRecord, data: DataRecord) -> None:
        if record.data.fingerprint != data.fingerprint:
            raise InputError(
                f"{self.root} holds a run on other data: {record.data.rows:,} rows from "
                f"{record.data.files[0]}, which differ from these {data.rows:,}. {ELSEWHERE}"
            )

    def save_record(self, record: RunRecord) -> None:
        (self.root / "run.json").write_json(record.model_dump(mode="json"))
        (self.root / "config.yaml").write_bytes(record.settings.to_yaml().encode())

    def save_metrics(self, history: list[dict[str, Any]]) -> None:
        self.metrics.write_bytes("".join(json.dumps(epoch) + "\n" for epoch in history).encode())

    def read_metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.metrics.read_bytes().splitlines()]

    def finished_model(self) -> Location:
        """The model's folder. A copy of it alone is enough to predict with."""
        for folder in (self.model, self.root):
            if (folder / "model.json").is_file():
                return folder
        if (record := self.record()) and record.finished:
            raise InputError(f"{self.model} is missing. Restore it, or fit again with a new --out.")
        if record:
            raise InputError(f"{self.root} has no model yet. Repeat its fit command to finish it.")
        raise InputError(f"There is no run in {self.root}. RUN must be a folder that fit wrote.")
