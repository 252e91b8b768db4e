"""A trial as Ray Tune runs it: a small actor that follows one Ray Train run."""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from ray import tune

from star_dist.cluster.placement import Cluster, Placement
from star_dist.cluster.train import train
from star_dist.config import RuntimeSettings
from star_dist.errors import StarDistError
from star_dist.run.folder import RunFolder
from star_dist.run.prepared import Prepared
from star_dist.training.task import TrainingTask
from star_dist.tuning.record import SearchRecord, Trial
from star_dist.tuning.space import encoding_of

SECONDS_BETWEEN_RESULTS = 1.0  # Tune can stop a trial only when it reports.

Result = dict[str, Any]


@dataclass(frozen=True)
class TrialContext:
    """What all the trials of one command share."""

    record: SearchRecord
    run: RunFolder
    runtime: RuntimeSettings
    cluster: Cluster
    placement: Placement
    owner: str

    def prepared(self, encoding: tuple[Any, ...]) -> Prepared:
        encodings = [encoding_of(s) for s in self.record.space.encodings(self.record.settings)]
        return Prepared(self.run.prepared / f"encoding-{encodings.index(encoding)}")

    def owner_of(self, trial: Trial) -> str:
        return f"{self.owner}{trial.name}:"

    def task(self, trial: Trial) -> TrainingTask:
        record = self.record
        settings = record.settings_of(trial).model_copy(update={"runtime": self.runtime})
        prepared = self.prepared(encoding_of(settings))
        return TrainingTask(
            settings,
            replace(prepared, is_sample=record.rows < record.data.trained),
            record.rows,
            list(record.data.coarse),
            RunFolder(self.run.trials / trial.name),
            self.placement,
            is_trial=True,
        )


class TrialRunner(tune.Trainable):
    """Unlike a function, a class is told when its trial is stopped, and can stop the workers."""

    def setup(self, config: dict[str, Any], context: TrialContext) -> None:
        self._context = context
        self._results = _results(context, Trial(**config["trial"]))

    def reset_config(self, config: dict[str, Any]) -> bool:
        self.cleanup()
        self._results = _results(self._context, Trial(**config["trial"]))
        return True

    def step(self) -> Result:
        return next(self._results)

    def cleanup(self) -> None:
        self._results.close()


def epoch_result(number: int, epoch: int, epochs: int, objective: float) -> Result:
    """What ASHA reads. Its clock is the share of the run, since trials may differ in length."""
    return {"number": number, "percent": 100 * epoch / epochs, "objective": objective}


def _results(context: TrialContext, trial: Trial) -> Generator[Result, None, None]:
    task, metric = context.task(trial), context.record.plan.metric
    epochs, seen, last, score = task.settings.training.epochs, 0, time.monotonic(), None
    try:
        with closing(train(task, context.owner_of(trial))) as events:
            for kind, value in events:
                if kind == "epoch":
                    for metrics in value[seen:]:
                        seen = metrics["epoch"]
                        result = epoch_result(trial.number, seen, epochs, metrics[metric])
                        yield {**result, "metrics": metrics}
                elif kind == "scores":
                    score = value[metric]
                elif kind == "notice":
                    yield {"notice": value}
                elif time.monotonic() - last > SECONDS_BETWEEN_RESULTS:
                    last = time.monotonic()
                    yield {"done": False}
    except StarDistError as error:
        yield {"failure": error, "done": True}
    else:
        yield {"score": score, "done": True}
