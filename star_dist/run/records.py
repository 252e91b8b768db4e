"""run.json: what a run was asked, which keeps another run from overwriting it."""

from typing import Any

from pydantic import BaseModel, model_validator

from star_dist.config import ResolvedSettings, Settings
from star_dist.errors import InputError
from star_dist.run.migrations import FORMAT_VERSION, upgraded
from star_dist.sizes import resolve
from star_dist.storage import Location

ELSEWHERE = "Give another --out, or delete that folder."
Provenance = dict[str, str | None]


class DataRecord(BaseModel):
    files: list[str]
    fingerprint: str
    rows: int
    skipped: int  # Rows with no text, or with a non-answer
    non_answers: int = 0
    unlabelled: int  # Rows with a text and no coarse label
    coarse: dict[str, int]  # Sorted by label
    copies: int = 0  # Rows that repeat an earlier row's text and label, and so do not train
    passages: int = 0  # With `--several`, these train in place of the texts, and are the copies.
    texts_cut: float | None = None  # The share of a sample that is longer than the token limit
    share_cut: float | None = None  # The mean share of a text's tokens that lie past it
    cleaning: dict[str, Any] = {}  # What it removes, in the words that model/ does not hold
    answers: str | None = None  # A fingerprint of those that the run began with

    @property
    def texts(self) -> int:
        return self.rows - self.skipped

    @property
    def trained(self) -> int:
        return (self.passages or self.texts) - self.copies


class Record(BaseModel):
    """What run.json and search.json share."""

    format_version: int = FORMAT_VERSION
    settings: ResolvedSettings
    requested: Settings
    data: DataRecord
    resumable: bool = True
    """Whether this release may add to the work. It does not if it would make it in another way."""

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, content: dict[str, Any]) -> dict[str, Any]:
        return {"requested": content["settings"], **upgraded("record", content)}

    def require_data(self, other: DataRecord, folder: Location) -> None:
        """Refuse to go on in `folder` with other rows than it was made from."""
        if self.data.fingerprint != other.fingerprint:
            doubt = "" if self.resumable else " An earlier release may have read them differently."
            raise InputError(
                f"{folder} holds a run on other data: {self.data.rows:,} rows from "
                f"{self.data.files[0]}, which differ from these {other.rows:,}.{doubt} {ELSEWHERE}"
            )

    def require_settings(self, settings: Settings, folder: Location) -> None:
        """Refuse to go on in `folder` with `settings`, if they make another experiment."""
        requested, stored = self.requested.flat(), self.settings.flat()
        # Wherever the command repeats the run's request, it means what the run made of that.
        repeated = {
            key: stored[key]
            for key, value in settings.flat().items()
            if key in stored and value == requested.get(key)
        }
        changed = self.settings.differences(resolve(settings, self.data.trained, repeated))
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
    engine: str | None = None  # The one that trained the model, if any did

    def provenance(self) -> Provenance:
        """Return what a tracker records beside the settings."""
        return {
            "data.fingerprint": self.data.fingerprint,
            "encoder.revision": self.encoder_revision,
            **{f"versions.{name}": version for name, version in self.versions.items()},
        }
