"""A trial as Ray Tune runs it, in an actor that later trials reuse.

A trial of one worker trains in the actor itself, which keeps its imports and the encoded rows.
For a trial of several workers, the actor follows a Ray Train run.
"""

import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import ray
from ray import tune

from star_dist import devices
from star_dist.allocator import tune_memory_management
from star_dist.corpus.shard import Spool
from star_dist.errors import StarDistError
from star_dist.training.task import Event, TrainingTask
from star_dist.tuning.context import TrialContext
from star_dist.tuning.record import Trial

SECONDS_BETWEEN_RESULTS = 1.0  # Tune can stop a trial only when it reports.

Result = dict[str, Any]


def epoch_result(number: int, epoch: int, epochs: int, objective: float) -> Result:
    """Return what ASHA reads. Its clock is the share of the run, since trials differ in length."""
    return {"number": number, "percent": 100 * epoch / epochs, "objective": objective}


def owner_of(search: str, trial: Trial) -> str:
    """Return the prefix of the names of all that a trial reserves."""
    return f"{search}{trial.name}-run-"


class _Stopped(Exception):
    """Raised inside the training of a trial that Tune has ended."""


class _Reports:
    """Turns one trial's events into Tune's results. After an epoch, it waits for Tune's verdict."""

    def __init__(self, number: int, epochs: int, metric: str) -> None:
        self.results: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self.verdicts = threading.Semaphore(0)
        self.is_stopped = False
        self.is_waiting = False
        self.accuracy: float | None = None
        self._number, self._epochs, self._metric = number, epochs, metric
        self._seen = 0

    def post(self, event: Event) -> None:
        self.is_waiting = event.kind == "waiting"
        if event.kind == "complete":
            self.accuracy = event.value
        elif event.kind == "notice":
            self.results.put({"notice": event.value})
        for metrics in event.value[self._seen :] if event.kind == "epoch" else ():
            self._seen = metrics["epoch"]
            result = epoch_result(self._number, self._seen, self._epochs, metrics[self._metric])
            self.results.put({**result, "metrics": metrics})
            if not self.is_stopped:
                self.verdicts.acquire()
        if self.is_stopped:
            raise _Stopped


class TrialRunner(tune.Trainable):
    """Unlike a function, a class is told when its trial is stopped, and keeps its state."""

    _awaits_verdict: bool

    def setup(self, config: Result, context: TrialContext, registry: Any, owner: str) -> None:
        self._context, self._registry, self._owner = context, registry, owner
        self._rows: dict[str, Spool] = {}
        tune_memory_management()
        self._thread = ThreadPoolExecutor(1)
        self._start(config)

    def reset_config(self, config: Result) -> bool:
        self.cleanup()
        del self._running
        devices.free_gpu_memory()
        self._start(config)
        return True

    def step(self) -> Result:
        if self._awaits_verdict:  # Tune asks for more, so the trial goes on.
            self._reports.verdicts.release()
        try:
            result = self._reports.results.get(timeout=SECONDS_BETWEEN_RESULTS)
        except queue.Empty:
            result = {"done": False}
        self._awaits_verdict = "metrics" in result
        if result.get("done"):
            try:
                self._running.result()  # Any other error ends this process, for a retry.
                result["accuracy"] = self._reports.accuracy
            except StarDistError as error:
                # The traceback would keep the tensors of this trial alive during the next.
                result["failure"] = type(error)(*error.args)
        node = ray.get_runtime_context().get_node_id()
        return {**result, "node": node, "is_waiting": self._reports.is_waiting}

    def cleanup(self) -> None:
        self._reports.is_stopped = True
        self._reports.verdicts.release()
        self._running.exception()  # This waits for the training to end.

    def _start(self, config: Result) -> None:
        trial = Trial(**config["trial"])
        task, metric = self._context.task(trial), self._context.record.plan.metric
        reports = self._reports = _Reports(trial.number, task.settings.training.epoch_count, metric)
        self._awaits_verdict = False
        self._running: Future[None] = self._thread.submit(self._train, trial, task, reports)
        self._running.add_done_callback(lambda _: reports.results.put({"done": True}))

    def _train(self, trial: Trial, task: TrainingTask, reports: _Reports) -> None:
        if task.placement.workers > 1:
            from star_dist.cluster.train import train

            return train(task, self._registry, owner_of(self._owner, trial), reports.post)
        from star_dist.cluster.worker import require_usable
        from star_dist.local.worker import train_here
        from star_dist.stages.rank import load_rows

        require_usable(task.placement.gpu)
        if (encoding := task.prepared.root.path) not in self._rows:
            self._rows[encoding] = load_rows(task)
        train_here(task, reports.post, self._rows[encoding])
