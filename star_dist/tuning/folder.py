"""A search's folder, kept in step with its record."""

import pyarrow as pa

from star_dist.corpus.writer import write_tables
from star_dist.run.folder import RunFolder
from star_dist.run.records import RunRecord
from star_dist.sections import RuntimeSettings
from star_dist.tuning.options import SearchOptions
from star_dist.tuning.record import SearchRecord, Trial
from star_dist.tuning.space import scalar
from star_dist.tuning.study import untried

MAX_SEED = 2**32


class SearchFolder:
    def __init__(self, run: RunFolder, record: SearchRecord) -> None:
        self.run = run
        self.record = record

    def add(self, values: dict[str, object]) -> Trial:
        self.record.trials.append(Trial(number=len(self.record.trials), values=values))
        return self.record.trials[-1]

    def reopened(self) -> list[Trial]:
        """Return the trials that a command starts with: those left open, or else the defaults.

        If none has completed, the fault was probably not in the trials, so they get another try.
        """
        record = self.record
        if not record.trials:
            self.add({key: record.defaults.flat()[key] for key in record.space.root})
        for trial in record.trials:
            if trial.status == "failed" and not record.ranked():
                trial.status, trial.error = "stopped", None
        return [trial for trial in record.trials if trial.is_open]

    def repeats(self, winner: Trial, seeds: int) -> list[Trial]:
        """Return the runs that the winner still lacks, to have been trained with so many seeds."""
        record = self.record
        record.repeats = [r for r in record.repeats if r.number == winner.number or not r.is_open]
        wanted = [(record.settings.seed + step) % MAX_SEED for step in range(1, seeds)]
        for seed in wanted:
            if seed not in (repeat.seed for repeat in record.repeats_of(winner)):
                record.repeats.append(Trial(number=winner.number, values=winner.values, seed=seed))
        return [r for r in record.repeats_of(winner) if r.is_open and r.seed in wanted]

    def has_trials_left(self, options: SearchOptions) -> bool:
        trials = self.record.trials
        can_add = len(trials) < options.trials and untried(self.record) is not None
        return can_add or any(trial.is_open for trial in trials)

    def is_finished(self, options: SearchOptions) -> bool:
        return not self.has_trials_left(options) and any(
            self.is_published(winner) and not self.repeats(winner, options.seeds)
            for winner in self.record.ranked()[:1]
        )

    def is_published(self, winner: Trial) -> bool:
        current = self._run_of(winner)
        return current is not None and current.finished

    def adopt(self, winner: Trial, runtime: RuntimeSettings) -> RunRecord:
        """Make the folder an unfinished run of the winner. An earlier model stays usable."""
        record = self._run_of(winner)
        if record is None:
            record = self.record.run_of(winner)
            self.run.checkpoints.delete()
        record.settings = record.settings.on(runtime)
        self.run.save_record(record)
        if self.record.rows == record.data.trained:
            RunFolder(self.run.trials / winner.name).checkpoints.copy_to(self.run.checkpoints)
        return record

    def _run_of(self, trial: Trial) -> RunRecord | None:
        """Return the folder's run, if it is this trial's."""
        current = self.run.record()
        if current and not current.settings.differences(self.record.run_of(trial).settings):
            return current
        return None

    def mark_stopped(self) -> None:
        for trial in self.record.trials:
            if trial.is_open:
                trial.status = "stopped"
        self.save()

    def tidy(self, options: SearchOptions) -> None:
        """Delete the working files that a search whose winner is published no longer needs."""
        self.prune(keep_best=False)
        if not self.has_trials_left(options):
            self.run.prepared.delete()

    def save(self) -> None:
        self.run.search.write_json(self.record.model_dump(mode="json"))
        table = trials_table(self.record)
        write_tables(self.run.trials_table, table.schema, [table])

    def prune(self, keep_best: bool = True) -> None:
        """Delete the checkpoints that no trial will resume from. Save the record first."""
        record = self.record
        kept = [trial for trial in (*record.trials, *record.repeats) if trial.is_open]
        names = {trial.name for trial in kept + record.ranked()[:keep_best]}
        for folder in self.run.trials.children():
            if folder.name not in names:
                folder.delete()
        if not names:
            self.run.trials.delete()


def trials_table(record: SearchRecord) -> pa.Table:
    """Return trials.csv. Only a complete trial has a `score`, so sorting finds the winner."""
    trials = record.trials
    return pa.table(
        {
            "trial": [trial.number for trial in trials],
            **{key: [scalar(trial.values[key]) for trial in trials] for key in record.space.root},
            "score": [trial.score for trial in trials],
            "status": [trial.status for trial in trials],
            "epochs": [len(trial.curve) for trial in trials],
            "last_epoch_score": [trial.curve[-1] if trial.curve else None for trial in trials],
            "error": [trial.error for trial in trials],
        }
    )
