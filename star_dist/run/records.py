"""run.json: what a run was asked, which keeps another run from overwriting it."""

from typing import Any

from pydantic import BaseModel, model_validator

from star_dist.config import BATCH_SIZE, MAX_AUTO_BATCH, UNSCALED, Settings
from star_dist.errors import InputError
from star_dist.storage import Location

FORMAT_VERSION = 3
FORMAT_2_TOKENS = 128  # The default token limit, up to that format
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
