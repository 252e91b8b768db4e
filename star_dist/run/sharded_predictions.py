"""A folder of predictions: Parquet files in input order, and what they were made from."""

from dataclasses import dataclass
from typing import Any

from pyarrow import parquet as pq
from pydantic import BaseModel, model_validator

from star_dist.errors import InputError
from star_dist.progress import Progress
from star_dist.run.folder import Part
from star_dist.run.migrations import FORMAT_VERSION, upgraded
from star_dist.run.records import ELSEWHERE
from star_dist.storage import PARTIAL_SUFFIX, Location, read_record

PART_ROWS = 32_768


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    model_id: str
    fingerprint: str  # Of the input
    id: str | None
    rows: int
    skipped: int  # Rows with no text
    part_rows: int = PART_ROWS
    kept: list[str] = []
    top: int = 1
    threshold: float | None = None
    resumable: bool = True  # Whether this release may add files

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, content: dict[str, Any]) -> dict[str, Any]:
        return upgraded("manifest", content)


@dataclass(frozen=True)
class Shards:
    """Parquet readers pass over names that start with an underscore or a dot."""

    root: Location

    marker = Part("_SUCCESS")
    """Written last, with the manifest's content."""
    manifest = Part("_manifest.json")

    def part(self, first_row: int) -> Location:
        return self.root / f"rows-{first_row:012d}.parquet"

    def check_model(self, model_id: str) -> Manifest | None:
        """Return the manifest of the predictions that this model would go on with, if any."""
        if not self.manifest.is_file():
            if self.root.is_file() or any(f.name[0] != "." for f in self.root.files()):
                raise InputError(
                    f"{self.root} exists, and does not hold sharded predictions. Give a new "
                    "folder as --out."
                )
            return None
        stored = read_record(self.manifest, Manifest, FORMAT_VERSION)
        if stored.model_id != model_id:
            raise InputError(
                f"{self.root} holds predictions of the model {stored.model_id}, and this one is "
                f"{model_id}. An edit of names.csv makes another model. {ELSEWHERE}"
            )
        return stored

    def start(self, wanted: Manifest, progress: Progress) -> Manifest:
        """Begin the predictions that are `wanted`, or return the manifest of those begun."""
        stored = self.check_model(wanted.model_id)
        if stored and not stored.resumable and sum(map(_row_count, self._parts())) < stored.rows:
            progress.notice(f"An earlier release left {self.root} unfinished, so it starts again.")
            for file in (self.marker, *self._parts()):
                file.delete()
            stored = None
        if stored is None:
            self.manifest.write_json(wanted.model_dump())
        elif (stored.fingerprint, stored.id) != (wanted.fingerprint, wanted.id):
            raise InputError(f"{self.root} holds predictions of other rows. {ELSEWHERE}")
        elif any(
            getattr(stored, key) != getattr(wanted, key) for key in ("kept", "top", "threshold")
        ):
            raise InputError(
                f"{self.root} holds predictions with other columns. Repeat --keep, --top and "
                f"the threshold as they were, or start anew. {ELSEWHERE}"
            )
        return stored or wanted

    def finish(self, manifest: Manifest) -> None:
        for file in self.root.children():
            if file.name.endswith(PARTIAL_SUFFIX) and file.name.startswith(".rows-"):
                file.delete()  # Left by a worker that was killed.
        if not self.marker.is_file():
            self.marker.write_json(manifest.model_dump())

    def _parts(self) -> list[Location]:
        return [file for file in self.root.children() if file.name.startswith("rows-")]


def _row_count(part: Location) -> int:
    return pq.read_metadata(part.path, filesystem=part.filesystem).num_rows
