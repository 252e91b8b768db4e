"""When a run or a trial that keeps failing is given up."""

from collections import Counter

from star_dist.cluster.failures import worker_error
from star_dist.errors import StarDistError
from star_dist.training.task import TrainingTask


class Setbacks:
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
