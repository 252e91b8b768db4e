"""run.json: what a run was asked, which keeps another run from overwriting it."""

from typing import Any

from pydantic import BaseModel, model_validator

from star_dist.config import Settings
from star_dist.errors import InputError
from star_dist.run.migration import migrate
from star_dist.storage import Location

FORMAT_VERSION = 5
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
    answers: str | None = None  # A fingerprint of those that the run began with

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
    """These are resolved: what the command left to the corpus has the value that was chosen."""
    requested: Settings
    """These are as the command gave them."""
    data: DataRecord
    pinned: list[str] = []
    """The release that began the run had no such settings, so no command changes them."""
    follows_declarations: bool = True
    """Up to format 3, an encoder's own prompt, token limit and the like were ignored."""

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, content: dict[str, Any]) -> dict[str, Any]:
        if content.get("format_version", FORMAT_VERSION) < FORMAT_VERSION:
            content = migrate(content)
        return {"requested": content["settings"], **content, "format_version": FORMAT_VERSION}

    def continued(self, settings: Settings) -> Settings:
        """Return `settings`, with this run's value wherever they repeat its request."""
        requested, stored = self.requested.flat(), self.settings.flat()
        return settings.updated(
            {
                key: stored[key]
                for key, value in settings.flat().items()
                if key in stored and not key.startswith("runtime.")
                if key in self.pinned or value == requested.get(key)
            }
        )

    def require_settings(self, settings: Settings, folder: Location) -> None:
        """Refuse to go on in `folder` with `settings`, if they make another experiment."""
        changed = self.settings.differences(self.continued(settings).resolved(self.data.trained))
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
    engine: str | None = None  # It was finished on this engine, if it trained at all.

    def provenance(self) -> Provenance:
        """Return what a tracker records beside the settings."""
        return {
            "data.fingerprint": self.data.fingerprint,
            "encoder.revision": self.encoder_revision,
            **{f"versions.{name}": version for name, version in self.versions.items()},
        }
