"""Ray Tune, run from a search's own record.

Tune's saved state is pickled, and would tie a search to one release of Ray. So every command starts
a new experiment, and tells Optuna and ASHA what the earlier trials scored.
"""

import functools
import tempfile
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

from ray import tune

from star_dist.cluster import process_state
from star_dist.cluster.attempt import SECONDS_TO_STOP
from star_dist.cluster.background import in_background
from star_dist.cluster.demand import Wait, is_any_pending
from star_dist.cluster.engine import RayEngine
from star_dist.cluster.failures import FailureBudget, describe
from star_dist.cluster.nodes import HEAD_RESOURCE, lost_nodes
from star_dist.cluster.pruning import Pruning
from star_dist.cluster.searcher import NotSaved, Searcher
from star_dist.cluster.trial import Result, TrialRunner, owner_of
from star_dist.errors import StarDistError
from star_dist.tuning.context import TrialContext
from star_dist.tuning.record import Trial
from star_dist.tuning.supervisor import Supervisor

TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new one prints even when told to be quiet.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
# An actor that only follows Ray Train takes no CPU, which the workers may need all of. It runs on
# the head, which is not a spot node.
FOLLOWER_RESOURCES = {HEAD_RESOURCE: 0.001}


def run_trials(
    engine: RayEngine,
    context: TrialContext,
    supervisor: Supervisor,
    waiting: Sequence[Trial],
    new: int,
    at_once: int,
    prune: bool,
) -> None:
    """Run the `waiting` trials, and then `new` ones that Optuna chooses."""
    is_distributed = context.placement.workers > 1
    resources = FOLLOWER_RESOURCES if is_distributed else context.placement.resources
    registry = engine.registry if is_distributed else None
    runner = tune.with_parameters(
        TrialRunner, context=context, registry=registry, owner=engine.owner
    )
    searcher = Searcher(supervisor, waiting, new)
    pruning = Pruning.after(context.record) if prune else None
    follower = _Follower(engine, context, supervisor, searcher, pruning)
    supervisor.expect(len(waiting) + new)
    # Tune would otherwise ask for one trial's node at a time.
    environment = {**TUNE_ENVIRONMENT, "TUNE_MAX_PENDING_TRIALS_PG": str(at_once)}
    with (
        tempfile.TemporaryDirectory() as scratch,
        process_state.variables(environment),
    ):
        tuner = tune.Tuner(
            tune.with_resources(runner, tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=pruning,
                num_samples=-1,  # The searcher knows when it is done.
                max_concurrent_trials=at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=engine.owner,
                storage_path=scratch,
                stop=_Stopper(supervisor, follower),
                callbacks=[follower],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        )
        running = in_background(tuner.fit)
        try:
            running.result()
        except KeyboardInterrupt:
            # Tune frees its actors and their placement groups only if it ends by itself.
            supervisor.is_interrupted = True
            supervisor.progress.notice("Stopping the workers...")
            futures.wait([running], SECONDS_TO_STOP)
            raise
        finally:
            follower.end_open_trials()
    if supervisor.fatal:
        raise supervisor.fatal


def _keeping_errors(callback: Callable[..., None]) -> Callable[..., None]:
    """Have an error of ours end the search in order. Raised into Tune, it skips the clean-up."""

    @functools.wraps(callback)
    def call(self: "_Follower", **arguments: Any) -> None:
        try:
            callback(self, **arguments)
        except StarDistError as error:
            self._supervisor.fatal = self._supervisor.fatal or error

    return call


class _Follower(NotSaved, tune.Callback):
    """Passes Tune's news to the supervisor, and watches over the wait for nodes."""

    def __init__(
        self,
        engine: RayEngine,
        context: TrialContext,
        supervisor: Supervisor,
        searcher: Searcher,
        pruning: Pruning | None,
    ) -> None:
        self._engine = engine
        self._context = context
        self._supervisor = supervisor
        self._searcher = searcher
        self._pruning = pruning
        self._budgets: dict[str, FailureBudget] = {}  # These are kept by the trial's name.
        self._wait: Wait | None = None
        self.is_idle = True

    @_keeping_errors
    def on_step_end(self, trials: list[Any], **_: Any) -> None:
        running = (trial for trial in trials if trial.status == "RUNNING")
        self.is_idle = all(trial.last_result.get("is_waiting") for trial in running)
        runtime, placement = self._context.runtime, self._context.placement
        wait = self._wait or Wait(placement, runtime.wait_minutes, self._engine.show)
        # A trial that has its room is idle too, until its process has started.
        self._wait = wait if self.is_idle and is_any_pending() else None
        if self._wait:
            self._wait.tick()
        self._supervisor.progress.tick()

    @_keeping_errors
    def on_trial_result(self, trial: Any, result: Result, **_: Any) -> None:
        own = self._searcher.trials[trial.trial_id]
        if "metrics" in result:
            self._supervisor.epoch(own, result["metrics"])
        if "notice" in result:
            self._supervisor.progress.notice(f"Trial {own.number}: {result['notice']}")

    @_keeping_errors
    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        own, result = self._searcher.trials[trial.trial_id], trial.last_result
        is_complete = "accuracy" in result  # It is None where the search has no labels.
        score = self._supervisor.score_of(own, result["accuracy"]) if is_complete else None
        self._end(trial, score, result.get("failure"))

    @_keeping_errors
    def on_trial_error(self, trial: Any, **_: Any) -> None:
        """Retry the trial. Tune's own count of failures would never be reset by a checkpoint."""
        own, node = self._searcher.trials[trial.trial_id], trial.last_result.get("node")
        error = trial.get_pickled_error() or trial.get_error()
        cause = describe(error) if error else "Its process died"
        if own.name not in self._budgets:
            self._budgets[own.name] = FailureBudget(self._context.task(own))
        try:
            if lost_nodes([node] if node else []):
                cause = "Its node was lost"
                self._budgets[own.name].lost_node()
            else:
                self._budgets[own.name].crashed(cause)
        except StarDistError as failure:
            return self._end(trial, None, failure)
        self._dismiss(own)
        if self._pruning:
            self._pruning.resume(own, self._context.record.settings_of(own).training.epoch_count)
        self._searcher.retry(trial.trial_id)
        self._supervisor.suspend(own, cause.rstrip("."))

    def end_open_trials(self) -> None:
        for trial in self._searcher.trials.values():
            if trial.is_open:
                self._dismiss(trial)

    def _end(self, trial: Any, score: float | None, failure: Exception | None) -> None:
        own = self._searcher.trials[trial.trial_id]
        self._dismiss(own)
        self._supervisor.end(own, score, failure)
        self._searcher.learn(trial.trial_id)

    def _dismiss(self, trial: Trial) -> None:
        """End a trial's Ray Train workers. Its actor may be dead, or idle until it is reused."""
        if self._context.placement.workers > 1:
            self._engine.dismiss(owner_of(self._engine.owner, trial))


class _Stopper(tune.Stopper):
    def __init__(self, supervisor: Supervisor, follower: _Follower) -> None:
        self._supervisor = supervisor
        self._follower = follower

    def __call__(self, trial_id: str, result: Result) -> bool:
        return self._supervisor.must_stop()

    def stop_all(self) -> bool:
        """End the trials that wait for a node. A running one may have a final score on its way."""
        return self._supervisor.must_stop() and self._follower.is_idle

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.stopper.NoopStopper, ()  # Tune pickles it into each trial's state.
