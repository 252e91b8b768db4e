"""ASHA, which stops a trial whose early epochs score worse than most."""

from collections.abc import Iterable
from typing import Any, Self

from ray.tune import experiment
from ray.tune.schedulers import ASHAScheduler

from star_dist.cluster.trial import Result, epoch_result
from star_dist.tuning.record import SearchRecord, Trial

FIRST_RUNG_PERCENT = 30  # Earlier scores say little about the final one.
REDUCTION = 6  # One in so many passes a rung, and the next rung is so many times further.


class Pruning(ASHAScheduler):
    """It spares the defaults, which the winner is compared with, and a trial that has ended."""

    def __init__(self) -> None:
        super().__init__(
            time_attr="percent",
            metric="objective",
            mode="max",
            max_t=100,
            grace_period=FIRST_RUNG_PERCENT,
            reduction_factor=REDUCTION,
            stop_last_trials=False,
        )
        self._passed = {0: 100.0}  # The percent up to which a trial is safe, by its number

    @classmethod
    def after(cls, record: SearchRecord) -> Self:
        """Return a scheduler that knows the trials which earlier commands ran."""
        pruning = cls()
        for trial in record.trials:
            take_in = pruning.resume if trial.is_open else pruning.replay
            take_in(trial, record.settings_of(trial).training.epoch_count)
        return pruning

    def on_trial_result(self, tune_controller: Any, trial: Any, result: Result) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        percent, passed = result.get("percent", 0), self._passed.get(result.get("number", -1), 0)
        return decision if passed < percent < 100 else self.CONTINUE

    def resume(self, trial: Trial, epochs: int) -> None:
        """A resumed trial reports its earlier epochs again, and is not judged on them twice."""
        passed = max(self._passed.get(trial.number, 0), 100 * len(trial.curve) / epochs)
        self._passed[trial.number] = passed

    def replay(self, trial: Trial, epochs: int) -> int:
        """Take in an earlier trial's epochs. Returns how many it would have let it train."""
        earlier = experiment.Trial(trial.name, trial_id=trial.name, stub=True)
        self.on_trial_add(None, earlier)
        results: Iterable[Result] = (
            epoch_result(trial.number, epoch, epochs, objective)
            for epoch, objective in enumerate(trial.curve, start=1)
        )
        for epoch, result in enumerate(results, start=1):
            if self.on_trial_result(None, earlier, result) == self.STOP:
                return epoch
        return len(trial.curve)
