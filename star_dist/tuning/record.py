"""search.json: what a search was asked, and how each trial went. Its other files follow from it."""

import json
from typing import Any, Literal

from pydantic import BaseModel, Field

from star_dist.config import BATCH_SIZE, ResolvedSettings, Settings
from star_dist.errors import InputError
from star_dist.run.folder import RunFolder
from star_dist.run.migrations import FORMAT_VERSION
from star_dist.run.records import ELSEWHERE, DataRecord, Record, RunRecord
from star_dist.sizes import rescale, resolve
from star_dist.storage import read_record
from star_dist.tuning.space import Space, encoding_of

RIVAL_SHARE = 0.25  # A trial whose K differs by more must disagree, so it says little.
OF_TRAINING = ("loss.", "neighbors.", "training.", "encoder.words")

Status = Literal["running", "stopped", "complete", "pruned", "diverged", "failed"]


class Trial(BaseModel):
    number: int
    values: dict[str, Any]  # Of the searched settings
    seed: int | None = None  # Set only in a repeat of the winner, which has the winner's number
    status: Status = "stopped"
    curve: list[float] = []  # The objective after each epoch
    score: float | None = None  # Of the final categories
    error: str | None = None

    @property
    def name(self) -> str:
        return f"trial-{self.number:03d}" + ("" if self.seed is None else f"-seed-{self.seed}")

    @property
    def is_open(self) -> bool:
        """Return whether the next command takes it up again."""
        return self.status in ("running", "stopped")

    def listed_values(self) -> str:
        return ", ".join(
            f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={json.dumps(value)}"
            for key, value in self.values.items()
        )


class Plan(BaseModel):
    """With the settings and the data, this must stay the same for scores to be comparable."""

    space: Space | None = None  # As the user gave it
    sample: int | None = None
    labelled: str | None = None  # The labelled rows' fingerprint

    @property
    def metric(self) -> str:
        return "acc" if self.labelled else "score"

    def rows_of(self, data: DataRecord) -> int:
        """Return how many texts each trial trains on."""
        return min(self.sample or data.trained, data.trained)


class SearchRecord(Record):
    """Its settings are for the whole corpus."""

    plan: Plan
    space: Space
    trial_batch: int
    """This is the batch of a trial, which on a sample may be smaller than the corpus's."""
    encoder_revisions: dict[str, str | None]  # By the encoder's name
    versions: dict[str, str]
    trials: list[Trial] = Field(default_factory=list)
    repeats: list[Trial] = Field(default_factory=list)

    @property
    def rows(self) -> int:
        return self.plan.rows_of(self.data)

    @property
    def defaults(self) -> ResolvedSettings:
        """Return the settings of the first trial."""
        settings = self.settings.updated({BATCH_SIZE: self.trial_batch})
        return rescale(settings, self.data.trained, self.rows)

    def ranked(self) -> list[Trial]:
        """Return the complete trials from best to worst. Of equals, the earlier is better."""
        complete = [trial for trial in self.trials if trial.status == "complete"]
        return sorted(complete, key=lambda trial: -(trial.score or 0))

    def is_new(self, values: dict[str, Any]) -> bool:
        """Return whether no trial has had these values, as far as they can change its result."""
        return all(_effective(values) != _effective(trial.values) for trial in self.trials)

    def rivals_of(self, winner: Trial) -> list[Trial]:
        """Return the other complete trials that sought about as many categories."""
        counts = {trial.number: self.settings_of(trial).category_count for trial in self.ranked()}
        own = counts.pop(winner.number)
        return [self.trials[n] for n in sorted(counts) if abs(counts[n] - own) <= RIVAL_SHARE * own]

    def repeats_of(self, trial: Trial) -> list[Trial]:
        return [repeat for repeat in self.repeats if repeat.number == trial.number]

    def settings_of(self, trial: Trial) -> ResolvedSettings:
        seed = self.settings.seed if trial.seed is None else trial.seed
        return resolve(self.defaults, self.rows, {**trial.values, "seed": seed})

    def run_of(self, trial: Trial) -> RunRecord:
        """Return the run that trains on the whole corpus with the trial's settings."""
        tried, defaults = self.settings_of(trial), self.defaults.flat()
        # What the trial left alone stays as it was resolved for the whole corpus.
        changes = {key: value for key, value in tried.flat().items() if value != defaults.get(key)}
        if "neighbors.k" in changes:
            changes["neighbors.k"] = rescale(tried, self.rows, self.data.trained).neighbors.k
        settings, data = self.settings.updated(changes), self.data
        if encoding_of(settings) != encoding_of(self.settings):  # The cut was measured for those.
            data = data.model_copy(update={"texts_cut": None, "share_cut": None})
        return RunRecord(
            settings=settings,
            requested=self.requested.updated(changes),
            data=data,
            encoder_revision=self.encoder_revisions[settings.encoder.name],
            versions=self.versions,
        )


def _effective(values: dict[str, Any]) -> dict[str, Any]:
    """Return the values, less those of training if the trial has no epoch."""
    if values.get("training.epochs") != 0:
        return values
    return {key: value for key, value in values.items() if not key.startswith(OF_TRAINING)}


def read_search(run: RunFolder) -> SearchRecord | None:
    return read_record(run.search, SearchRecord, FORMAT_VERSION) if run.search.is_file() else None


def check_search(run: RunFolder, settings: Settings, plan: Plan) -> SearchRecord | None:
    """Return the record of the search that these would continue, or None for a new folder."""
    if (record := read_search(run)) is None:
        if run.record_file.is_file():
            raise InputError(f"{run.root} holds a run of fit, not a search. {ELSEWHERE}")
        run.require_unused()
        return None
    record.require_settings(settings, run.root)
    for name, value in plan:
        if value != getattr(record.plan, name):
            raise InputError(f"{run.root} holds a search with another --{name}. {ELSEWHERE}")
    return record
