"""A search's trials in Optuna's terms."""

import warnings
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from star_dist.storage import Location, temporary_folder
from star_dist.tuning.record import SearchRecord, Trial
from star_dist.tuning.space import Space

STUDY_NAME = "star-dist"
FEWEST_DRAWS, DRAWS_PER_TRIAL = 500, 20  # The sequence starts anew, and passes what was tried.
STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


def frozen(trial: Trial, space: Space) -> FrozenTrial:
    """Return Optuna's form of a trial, whose values `space` must hold.

    Optuna has one state for all that did not finish.
    """
    state = STATES.get(trial.status, TrialState.FAIL)
    return optuna.trial.create_trial(
        state=state,
        value=trial.curve[-1] if state == TrialState.PRUNED else trial.score,
        params=space.to_optuna(trial.values),
        distributions=space.distributions(),
        intermediate_values=dict(enumerate(trial.curve, start=1)),
        user_attrs={"status": trial.status, "error": trial.error},
    )


def export_study(record: SearchRecord, file: Location) -> None:
    """Write the study anew. SQLite cannot work in place on an object store or a network disk."""
    space = record.space.including(record.defaults)
    with temporary_folder() as folder:
        local = folder / file.name
        storage = optuna.storages.RDBStorage(f"sqlite:///{local}")
        study = optuna.create_study(storage=storage, study_name=STUDY_NAME, direction="maximize")
        study.add_trials(frozen(trial, space) for trial in record.trials)
        storage.engine.dispose()
        Location.parse(local).copy_file_to(file)


def untried(record: SearchRecord) -> dict[str, Any] | None:
    """Return values that no trial has had, or None if the space seems to hold no more.

    After one random draw they follow a Sobol sequence, which leaves smaller gaps in each range.
    """
    optuna.logging.set_verbosity(max(optuna.logging.get_verbosity(), optuna.logging.WARNING))
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        sampler = optuna.samplers.QMCSampler(
            scramble=True, seed=record.settings.seed, warn_independent_sampling=False
        )
    study = optuna.create_study(sampler=sampler)
    for _ in range(FEWEST_DRAWS + DRAWS_PER_TRIAL * len(record.trials)):
        trial = study.ask(record.space.distributions())
        study.tell(trial, 0)  # The sampler learns the space from a finished trial.
        if record.is_new(values := record.space.from_optuna(trial.params)):
            return values
    return None
