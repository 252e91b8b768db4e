"""What all the trials of one command share."""

from dataclasses import dataclass, replace

from star_dist.config import Settings
from star_dist.run.folder import RunFolder
from star_dist.run.partitions import Partitions
from star_dist.run.prepared import Prepared
from star_dist.sections import RuntimeSettings
from star_dist.training.placement import Placement
from star_dist.training.task import TrainingTask
from star_dist.tuning.record import SearchRecord, Trial
from star_dist.tuning.space import encoding_of


@dataclass(frozen=True)
class TrialContext:
    record: SearchRecord
    run: RunFolder
    runtime: RuntimeSettings
    placement: Placement

    def on_same_device(self) -> RuntimeSettings:
        """Return the runtime with the announced device, so that no later stage falls back."""
        return self.runtime.model_copy(update={"device": "cuda" if self.placement.gpu else "cpu"})

    def prepared(self, settings: Settings) -> Prepared:
        """Return the corpus as it is encoded for `settings`."""
        encodings = [encoding_of(s) for s in self.record.space.encodings(self.record.settings)]
        return Prepared(self.run.prepared / f"encoding-{encodings.index(encoding_of(settings))}")

    def trained_on(self, settings: Settings) -> Prepared:
        """Return the part of that corpus on which a trial trains."""
        is_sample = self.record.rows < self.record.data.trained
        return replace(self.prepared(settings), is_sample=is_sample)

    def task(self, trial: Trial) -> TrainingTask:
        record = self.record
        settings = record.settings_of(trial).on(self.runtime)
        return TrainingTask(
            settings,
            self.trained_on(settings),
            record.rows,
            list(record.data.coarse),
            RunFolder(self.run.trials / trial.name),
            self.placement,
            is_trial=True,
            partitions=Partitions(self.run.partitions),
        )
