"""What happens when a trial starts, finishes an epoch, and ends."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from star_dist.errors import DivergedError, StarDistError, WorkerError
from star_dist.progress import Progress
from star_dist.run.partitions import Partitions
from star_dist.tracking import Tracker
from star_dist.tuning.folder import SearchFolder
from star_dist.tuning.judge import Judge
from star_dist.tuning.record import Trial


class Supervisor:
    """Tune swallows what its callbacks raise, so an error that ends the search waits in `fatal`."""

    def __init__(
        self,
        search_folder: SearchFolder,
        tracker: Tracker,
        progress: Progress,
        seconds: float | None = None,
        judge: Judge | None = None,
    ) -> None:
        self.search_folder = search_folder
        self.progress = progress
        self.fatal: Exception | None = None
        self.is_interrupted = False
        self._record = search_folder.record
        self._tracker = tracker
        self._judge = judge
        self._deadline = time.monotonic() + (seconds or math.inf)
        self._expected = 0
        self._percent: dict[str, int] = {}

    def expect(self, trials: int) -> None:
        self._expected = trials

    def must_stop(self) -> bool:
        """Return whether to stop.

        A search that is out of time goes on until it has a trial to make a model of.
        """
        is_late = time.monotonic() > self._deadline and bool(self._record.ranked())
        return is_late or self.is_interrupted or self.fatal is not None

    def start(self, trial: Trial) -> None:
        trial.status = "running"
        provenance = self._record.run_of(trial).provenance()
        self._tracker.start(trial.name, self._record.settings_of(trial), provenance)
        self._save()

    def epoch(self, trial: Trial, metrics: Mapping[str, Any]) -> None:
        """Record an epoch. A resumed trial reports its earlier ones again."""
        trial.curve[metrics["epoch"] - 1 :] = [metrics[self._record.plan.metric]]
        self._tracker.log(trial.name, metrics["epoch"], metrics)
        epochs = self._record.settings_of(trial).training.epoch_count
        self._advance(trial, 100 * metrics["epoch"] // epochs)

    def suspend(self, trial: Trial, cause: str) -> None:
        """Record that a trial has lost its process, and will start again."""
        trial.status = "stopped"
        self._tracker.end(trial.name, failed=True)
        self.progress.notice(f"Trial {trial.number}: {cause}. Resuming it.")

    def score_of(self, trial: Trial, accuracy: float | None) -> float | None:
        """Return the objective of a trial that has left its partition."""
        if self._judge is None:
            return accuracy
        categories = Partitions(self.search_folder.run.partitions).read(trial.name)
        count = self._record.settings_of(trial).category_count
        return self._judge.score(categories, count)

    def end(self, trial: Trial, score: float | None, failure: Exception | None) -> None:
        if score is not None:
            trial.status, trial.score = "complete", score
            self._tracker.log(trial.name, len(trial.curve), {"final_objective": score})
        elif isinstance(failure, DivergedError | WorkerError):
            trial.status = "diverged" if isinstance(failure, DivergedError) else "failed"
            trial.error = str(failure).splitlines()[0].partition(". ")[0]  # Without the advice
        else:
            # A full disk or an unshared folder is not the trial's fault, and would fail them all.
            self.fatal = self.fatal or failure
            trial.status = "stopped" if self.must_stop() else "pruned"
        self._tracker.end(trial.name, failed=failure is not None)
        self.progress.notice(self._line(trial))
        self._advance(trial, 100)
        self._save()
        if self.fatal is None:
            with suppress(OSError):  # A dying worker may still write. The next call tries again.
                self.search_folder.prune()

    def _advance(self, trial: Trial, percent: int) -> None:
        self._percent[trial.name] = percent
        self.progress.advance(sum(self._percent.values()), 100 * self._expected)

    def _save(self) -> None:
        try:
            self.search_folder.save()
        except (StarDistError, OSError) as error:
            self.fatal = self.fatal or error

    def _line(self, trial: Trial) -> str:
        outcome = f"{trial.status} after epoch {len(trial.curve)}"
        if trial.status == "complete":
            outcome = f"{self._record.plan.metric} {trial.score:.4g}"
        elif trial.error:
            outcome = f"{trial.status}: {trial.error}"
        if trial.seed is not None:
            return f"Trial {trial.number} with seed {trial.seed}  {outcome}"
        return f"Trial {trial.number}  {outcome}  ({trial.listed_values()})"
