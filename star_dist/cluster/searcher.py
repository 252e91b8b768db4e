"""Optuna's TPE as Tune's searcher, which starts from what the search's record holds."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import optuna
from ray.tune.search.optuna import OptunaSearch

from star_dist.cluster.trial import Result
from star_dist.tuning.record import Trial
from star_dist.tuning.study import STUDY_NAME, frozen, untried
from star_dist.tuning.supervisor import Supervisor

SPREAD_TRIALS = 10  # TPE would draw this many at random.


class NotSaved:
    """Tune pickles what it is given, to resume from. We resume from search.json instead."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Searcher(NotSaved, OptunaSearch):
    """Gives the waiting trials first, and never the same values twice."""

    def __init__(self, supervisor: Supervisor, waiting: Sequence[Trial], new: int) -> None:
        record = self._record = supervisor.search_folder.record
        seed = (record.settings.seed + len(record.trials)) % 2**32
        sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        study = {"storage": optuna.storages.InMemoryStorage(), "study_name": STUDY_NAME}
        super().__init__(record.space.distributions(), "score", "max", sampler=sampler, **study)
        self._study = optuna.load_study(**study)  # type: ignore[arg-type]
        self._supervisor = supervisor
        self._waiting = deque(waiting)
        self._new_left = new
        self._suggested: set[str] = set()
        self.trials: dict[str, Trial] = {}
        for trial in record.trials:
            if not trial.is_open:
                self._recall(trial)

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self._supervisor.must_stop():
            return self.FINISHED
        trial = self._waiting.popleft() if self._waiting else self._new(trial_id)
        if trial is None:  # A trial that is still running may yet come back to be retried.
            is_busy = any(own.status == "running" for own in self.trials.values())
            return None if is_busy else self.FINISHED
        self.trials[trial_id] = trial
        self._supervisor.start(trial)
        return {"trial": trial.model_dump(include={"number", "values", "seed"})}

    def on_trial_result(self, trial_id: str, result: Result) -> None:
        pass  # `learn` passes the epochs on.

    def on_trial_complete(self, trial_id: str, *_: Any, **__: Any) -> None:
        pass  # Tune calls this before the trial's status is known.

    def retry(self, trial_id: str) -> None:
        """Have a trial that failed start again, from its checkpoint, before any new one."""
        if trial_id in self._suggested:  # Optuna hears of it as it does of an earlier command's.
            super().on_trial_complete(trial_id, error=True)
        self._waiting.appendleft(self.trials[trial_id])

    def learn(self, trial_id: str) -> None:
        trial = self.trials[trial_id]
        if trial_id not in self._suggested:
            return self._recall(trial)
        for epoch, objective in enumerate(trial.curve, start=1):
            super().on_trial_result(trial_id, {"score": objective, "training_iteration": epoch})
        super().on_trial_complete(trial_id, {"score": trial.score}, error=trial.status != "pruned")

    def save_to_dir(self, *_: Any, **__: Any) -> None:
        pass

    def _new(self, trial_id: str) -> Trial | None:
        if not self._new_left:
            return None
        self._new_left -= 1
        if len(self._record.trials) >= SPREAD_TRIALS:
            values = self._record.space.from_optuna(super().suggest(trial_id))
            if self._record.is_new(values):
                self._suggested.add(trial_id)
                return self._supervisor.search_folder.add(values)
            super().on_trial_complete(trial_id, error=True)
        other = untried(self._record)
        return None if other is None else self._supervisor.search_folder.add(other)

    def _recall(self, trial: Trial) -> None:
        if trial.seed is None and self._record.space.holds(trial.values):
            self._study.add_trial(frozen(trial, self._record.space))
