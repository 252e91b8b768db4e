"""A run folder's layout."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyarrow import parquet as pq

from star_dist.config import Settings
from star_dist.errors import InputError
from star_dist.run.migrations import FORMAT_VERSION
from star_dist.run.records import ELSEWHERE, RunRecord
from star_dist.storage import Location, read_record

MODEL_FILE = "model.json"
TRACKER_FOLDERS = ("mlflow", "tensorboard", "wandb")
SET_ASIDE_NAMES = re.compile(r"names-([0-9a-f]{16}|earlier)(-\d+)?\.csv")


@dataclass(frozen=True)
class Part:
    """An attribute that gives the file or folder of this name, directly in its owner's `root`."""

    name: str

    def __get__(self, owner: Any, _: type) -> Location:
        return owner.root / self.name


@dataclass(frozen=True)
class RunFolder:
    """Each part and each property is a file or a folder that belongs to the run."""

    root: Location
    upgrade: Location | None = None
    """A run that is only read gets the parts that its format lacks in this temporary folder."""

    model = Part("model")
    previous_model = Part("model-previous")
    """A copy of the model, for as long as a new one is being written over it."""
    superseded = Part("superseded")
    """A copy of the edited run, for as long as a search is replacing its model."""
    record_file = Part("run.json")
    config = Part("config.yaml")
    search = Part("search.json")
    trials = Part("trials")
    """A folder of checkpoints for each trial that still needs one."""
    partitions = Part("partitions")
    """The categories that each complete trial gave a sample of the texts."""
    trials_table = Part("trials.csv")
    study = Part("study.db")
    assignments = Part("assignments")
    mentions = Part("mentions")
    categories = Part("categories.json")
    names = Part("names.csv")
    report = Part("report.html")
    privacy = Part("privacy.json")
    """The choice of `report --texts`, if the user has made one."""
    changes = Part("changes.json")
    """This says how the categories differ from those of the run that this one started from."""
    metrics = Part("metrics.jsonl")
    pretraining = Part("pretraining.jsonl")
    estimates = Part("estimates.json")
    """The numbers of categories that `auto` considered."""
    sizes = Part("sizes.json")
    """This says what was assumed of the categories' sizes."""
    misrouted = Part("misrouted.csv")
    """The rows that look as if they belong under another coarse label."""
    drawn = Part("drawn.json")
    """The rows that `audit` drew last, in order."""
    trends = Part("trends.csv")
    answers = Part("answers.csv")
    replies = Part("replies.json")
    """How far `teach --llm` has come, until it ends."""
    embeddings = Part("embeddings")
    checkpoints = Part("checkpoints")
    prepared = Part("prepared")
    """Working files. They can be made again, and go when the run finishes."""

    @property
    def found(self) -> "RunFolder":
        """Return assignments/ and categories.json as the run found them, before any edit."""
        return RunFolder((self.upgrade or self.root) / "found")

    @property
    def edits(self) -> Location:
        return (self.upgrade or self.root) / "edits.jsonl"

    @property
    def derived(self) -> Location:
        """Return the working files of the writer, which it can make again."""
        return (self.upgrade or self.root) / "derived"

    @property
    def asked(self) -> Location:
        """Return the rows that have been in a question."""
        return (self.upgrade or self.root) / "asked.json"

    @property
    def texts(self) -> Location:
        is_added = self.upgrade and (self.upgrade / "texts").is_dir()
        return (self.upgrade if self.upgrade and is_added else self.root) / "texts"

    @property
    def assigned(self) -> Location:
        """Return each rank's assignments, before they are merged."""
        return self.prepared / "assigned"

    def own_parts(self) -> list[Location]:
        """Return the files and folders that a run may write, whether or not they exist."""
        members = vars(RunFolder).items()
        parts = [getattr(self, name) for name, own in members if isinstance(own, Part | property)]
        parts += [self.root / name for name in TRACKER_FOLDERS]
        return [part.root if isinstance(part, RunFolder) else part for part in parts]

    def owns(self, name: str) -> bool:
        """Return whether a file or folder of this name, directly in the run, would be its own."""
        name = name.casefold()  # As some file systems do.
        return name in {p.name for p in self.own_parts()} or bool(SET_ASIDE_NAMES.fullmatch(name))

    def record(self) -> RunRecord | None:
        file = self.record_file
        return read_record(file, RunRecord, FORMAT_VERSION) if file.is_file() else None

    def check_settings(self, settings: Settings) -> RunRecord | None:
        """Return the record of the run that `settings` would resume, or None if there is none."""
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
        recipe = f"format_version: {FORMAT_VERSION}\n{record.settings.to_yaml()}"
        self.config.write_bytes(recipe.encode())

    def save_metrics(self, history: list[dict[str, Any]], file: Location | None = None) -> None:
        lines = "".join(json.dumps(epoch) + "\n" for epoch in history)
        (file or self.metrics).write_bytes(lines.encode())

    def assignment_files(self) -> list[Location]:
        files = [file for file in self.assignments.files() if file.name.startswith("rows-")]
        if not files:
            raise InputError(f"{self.assignments} is missing. Restore it, or fit again.")
        return files

    def read_assignments(self) -> Iterator[tuple[str, pa.Table]]:
        """Yield the name and the rows of each file in assignments/, in input order."""
        for file in self.assignment_files():
            yield (
                file.name,
                read_part(file, lambda data: pq.read_table(pa.BufferReader(data))),
            )

    def read_changes(self) -> dict[str, Any]:
        return read_part(self.changes) if self.changes.is_file() else {}

    def save_sizes(self, sizes: dict[str, Any]) -> None:
        self.sizes.write_json(sizes) if sizes else self.sizes.delete()

    def read_sizes(self) -> dict[str, Any]:
        return read_part(self.sizes) if self.sizes.is_file() else {}

    def read_estimates(self) -> dict[str, Any]:
        return read_part(self.estimates) if self.estimates.is_file() else {}

    def read_metrics(self) -> list[dict[str, Any]]:
        return read_part(self.metrics, lambda lines: list(map(json.loads, lines.splitlines())))

    @contextmanager
    def replacing_model(self) -> Iterator[Location]:
        """Yield the model's folder, emptied. Until it is whole, readers get the earlier model.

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
        """Return the model's folder. A copy of it alone is enough to predict with."""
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


def read_part(file: Location, parse: Callable[[bytes], Any] = json.loads) -> Any:
    """Return the parsed content of one of a run's files, or refuse one that is damaged."""
    if not file.is_file():
        raise InputError(f"{file} is missing. Restore it, or fit again with a new --out.")
    content = file.read_bytes()
    try:
        return parse(content)
    except (ValueError, OSError):  # Parquet raises either for bytes that it cannot decode.
        raise InputError(
            f"{file} is damaged or cut short. Restore it, or fit again with a new --out."
        ) from None


def _delete_model(folder: Location) -> None:
    (folder / MODEL_FILE).delete()  # First, so that what is left is never taken for a model.
    folder.delete()
