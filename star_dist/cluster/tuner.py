"""Ray Tune and Optuna, run from a search's own record.

Tune's saved state is pickled, and would tie a search to one release of Ray. So every command starts
a new experiment, and tells Optuna and ASHA what the earlier trials scored.
"""

import os
import tempfile
from collections import deque
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import optuna
import ray
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from star_dist.cluster.failures import describe
from star_dist.cluster.pruning import Pruning
from star_dist.cluster.reservations import release
from star_dist.cluster.trial import Result, TrialContext, TrialRunner
from star_dist.errors import WorkerError
from star_dist.tuning.record import Trial
from star_dist.tuning.study import frozen, untried
from star_dist.tuning.supervisor import Supervisor

TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new one prints even when told to be quiet.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
NODE_SLIVER = 0.001


def run_trials(
    context: TrialContext,
    supervisor: Supervisor,
    waiting: Sequence[Trial],
    new: int,
    at_once: int,
    prune: bool,
) -> None:
    """Run the `waiting` trials, and then `new` ones that Optuna chooses."""
    record, scheduler = context.record, None
    if prune:
        scheduler = Pruning()
        for trial in record.trials:
            epochs = record.settings_of(trial).training.epochs
            if trial.is_open:
                scheduler.resume(trial, epochs)
            else:
                scheduler.replay(trial, epochs)
    searcher = _Searcher(supervisor, waiting)
    # No CPU, which the workers may need all of. And the driver's node, which is not a spot one.
    here = {f"node:{ray.util.get_node_ip_address()}": NODE_SLIVER}
    supervisor.expect(len(waiting) + new)
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, TUNE_ENVIRONMENT):
        try:
            tune.run(
                tune.with_parameters(TrialRunner, context=context),
                name=context.owner,
                storage_path=scratch,
                search_alg=searcher,
                scheduler=scheduler,
                stop=_Stopper(supervisor),
                callbacks=[_Follower(context, supervisor, searcher)],
                num_samples=len(waiting) + new,
                max_concurrent_trials=at_once,
                resources_per_trial=tune.PlacementGroupFactory([here]),
                reuse_actors=True,
                max_failures=context.runtime.max_failures,  # Of the actor that follows a trial
                trial_dirname_creator=lambda trial: trial.trial_id,
                raise_on_failed_trial=False,
                verbose=0,
            )
        except KeyboardInterrupt:
            supervisor.progress.notice("Stopping the workers...")
            raise
        finally:
            release(context.owner)
    if supervisor.fatal:
        raise supervisor.fatal


class _Searcher(OptunaSearch):
    """Gives the waiting trials first, and never the same values twice."""

    def __init__(self, supervisor: Supervisor, waiting: Sequence[Trial]) -> None:
        record = self._record = supervisor.search_folder.record
        seed = (record.settings.seed + len(record.trials)) % 2**32
        sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        super().__init__(record.space.distributions(), "score", "max", sampler=sampler)
        self._supervisor = supervisor
        self._waiting = deque(waiting)
        self._suggested: set[str] = set()
        self.trials: dict[str, Trial] = {}
        for trial in record.trials:
            if not trial.is_open:
                self._recall(trial)

    def suggest(self, trial_id: str) -> dict[str, Any] | str:
        if self._supervisor.must_stop():
            return self.FINISHED
        trial = self._waiting.popleft() if self._waiting else self._new(trial_id)
        if trial is None:
            return self.FINISHED
        self.trials[trial_id] = trial
        self._supervisor.start(trial)
        return {"trial": trial.model_dump(include={"number", "values", "seed"})}

    def on_trial_result(self, trial_id: str, result: Result) -> None:
        pass  # `learn` passes the epochs on.

    def on_trial_complete(self, trial_id: str, *_: Any, **__: Any) -> None:
        pass  # Tune calls this before the trial's status is known.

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
        values = self._record.space.from_optuna(super().suggest(trial_id))
        if all(values != trial.values for trial in self._record.trials):
            self._suggested.add(trial_id)
            return self._supervisor.search_folder.add(values)
        super().on_trial_complete(trial_id, error=True)
        other = untried(self._record)
        return None if other is None else self._supervisor.search_folder.add(other)

    def _recall(self, trial: Trial) -> None:
        if trial.seed is None and self._record.space.holds(trial.values):
            self._ot_study.add_trial(frozen(trial, self._record.space))


class _Stopper(tune.Stopper):
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def __call__(self, trial_id: str, result: Result) -> bool:
        return self._supervisor.must_stop()

    def stop_all(self) -> bool:
        return False  # That would drop a final score that is on its way.

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.stopper.NoopStopper, ()  # Tune pickles its state.


class _Follower(tune.Callback):
    def __init__(self, context: TrialContext, supervisor: Supervisor, searcher: _Searcher) -> None:
        self._context = context
        self._supervisor = supervisor
        self._searcher = searcher

    def on_trial_result(self, trial: Any, result: Result, **_: Any) -> None:
        own = self._searcher.trials[trial.trial_id]
        if "metrics" in result:
            self._supervisor.epoch(own, result["metrics"])
        if "notice" in result:
            self._supervisor.progress.notice(f"Trial {own.number}: {result['notice']}")

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        self._end(trial, trial.last_result.get("score"), trial.last_result.get("failure"))

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        error = trial.get_pickled_error() or trial.get_error()
        self._end(trial, None, WorkerError(describe(error) if error else "Its process kept dying"))

    def on_trial_recover(self, trial: Any, **_: Any) -> None:
        own = self._searcher.trials[trial.trial_id]
        release(self._context.owner_of(own))
        self._supervisor.progress.notice(f"Trial {own.number}: its process died. Resuming it.")

    def _end(self, trial: Any, score: float | None, failure: Exception | None) -> None:
        own = self._searcher.trials[trial.trial_id]
        release(self._context.owner_of(own))  # Its actor may be dead, or idle until it is reused.
        self._supervisor.end(own, score, failure)
        self._searcher.learn(trial.trial_id)
