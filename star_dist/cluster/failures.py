"""When a training that keeps failing is given up, and how Ray's nested errors reach the user."""

from collections import Counter

import ray.exceptions
import ray.train

from star_dist.errors import StarDistError, WorkerError
from star_dist.training.task import TrainingTask


def root_cause(error: BaseException) -> BaseException:
    """Return the error that Ray has wrapped in its own."""
    if isinstance(error, ray.exceptions.RayTaskError):
        return root_cause(error.cause)
    if isinstance(error, ray.train.ControllerError):
        return root_cause(error.controller_failure)
    if isinstance(error, ray.train.WorkerGroupError):
        return next(map(root_cause, error.worker_failures.values()), error)
    return error


def describe(error: BaseException) -> str:
    cause = root_cause(error)
    return f"{type(cause).__name__}: {(str(cause).strip().splitlines() or [''])[0]}"


def plain_error(error: BaseException) -> StarDistError:
    cause = root_cause(error)
    return cause if isinstance(cause, StarDistError) else worker_error(describe(error))


def worker_error(description: str) -> WorkerError:
    return WorkerError(
        f"A Ray worker failed with {description}\n"
        "Repeat the command to resume from the last checkpoint, with --verbose for the details."
    )


class FailureBudget:
    """Counts crashes and lost nodes since the last checkpoint, and raises past the limit."""

    def __init__(self, task: TrainingTask) -> None:
        self._task = task
        self._saved = self._checkpoint_files()
        self._counts = Counter[str]()

    def crashed(self, description: str) -> None:
        if self._is_too_many("crashes"):
            raise worker_error(description)

    def lost_node(self) -> None:
        if self._is_too_many("nodes"):
            times = self._counts["nodes"]
            raise StarDistError(
                f"Stopped, because a node was lost {times} time{'s' * (times > 1)} with no new "
                "checkpoint in between. The run may be what takes its nodes down, for example by "
                "using up their memory or disk. If they were only reclaimed, lower "
                "runtime.checkpoint_minutes or raise runtime.max_failures. Repeat the command to "
                "resume."
            )

    def _is_too_many(self, kind: str) -> bool:
        if self._saved != (saved := self._checkpoint_files()):
            self._saved, self._counts = saved, Counter()
        self._counts[kind] += 1
        return self._counts[kind] > self._task.settings.runtime.max_failures

    def _checkpoint_files(self) -> list[str]:
        return [file.path for file in self._task.run.checkpoints.files() if not file.is_partial]
