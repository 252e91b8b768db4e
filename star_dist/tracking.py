"""Runs and trials in MLflow, W&B or TensorBoard, through Ray Tune's integrations."""

import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from star_dist.config import Settings
from star_dist.errors import InputError
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.run.records import Provenance

PROJECT = "star-dist"


class _Entry:
    """As much of a Tune trial as the integrations read."""

    def __init__(self, name: str, group: str, config: dict[str, Any], folder: Path) -> None:
        self.name = name
        self.trial_id = uuid.uuid4().hex[:12]
        self.experiment_dir_name = group
        self.config = self.evaluated_params = config
        self.local_path = str(folder / name)

    def __str__(self) -> str:
        return f"{self.experiment_dir_name}/{self.name}"

    def init_local_path(self) -> None:
        Path(self.local_path).mkdir(parents=True, exist_ok=True)


class Tracker:
    """Does nothing if there is no logger. A logger's failure never stops the training."""

    def __init__(self, logger: Any, folder: Path, group: str, progress: Progress) -> None:
        self._logger = logger
        self._folder = folder
        self._group = group
        self._progress = progress
        self._entries: dict[str, _Entry] = {}
        self._has_warned = False

    def start(self, name: str, settings: Settings, provenance: Provenance) -> None:
        if self._logger:
            config = {**settings.flat(), **provenance}
            # TensorBoard would drop the values that are not scalars.
            config = {k: str(v) if isinstance(v, list | None) else v for k, v in config.items()}
            entry = self._entries[name] = _Entry(name, self._group, config, self._folder)
            with self._tolerating_failure():
                entry.init_local_path()
                self._logger.log_trial_start(entry)

    def log(self, name: str, epoch: int, metrics: Mapping[str, float]) -> None:
        if entry := self._entries.get(name):
            with self._tolerating_failure():
                self._logger.log_trial_result(
                    epoch, entry, {**metrics, "training_iteration": epoch}
                )

    def end(self, name: str, failed: bool = False) -> None:
        if entry := self._entries.pop(name, None):
            with self._tolerating_failure():
                self._logger.log_trial_end(entry, failed=failed)

    def close(self) -> None:
        for name in list(self._entries):
            self.end(name, failed=True)
        if self._logger:
            with self._tolerating_failure():
                self._logger.on_experiment_end([])

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each client has its own errors.
            if not self._has_warned:
                self._progress.notice(f"The tracker failed, and will miss values: {error}")
            self._has_warned = True


@contextmanager
def tracking(kind: str | None, run: RunFolder, progress: Progress) -> Iterator[Tracker]:
    """A tracker's own files go in the run folder, under its name."""
    with ExitStack() as stack:
        logger, folder = None, Path()
        if kind:
            target = run.root / kind
            folder = Path(target.path)
            if not target.is_local:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                stack.callback(target.upload_from, folder)
            logger = _logger(kind, folder, run.root.is_local, stack)
        tracker = Tracker(logger, folder, run.root.name, progress)
        stack.callback(tracker.close)
        yield tracker


def _logger(kind: str, folder: Path, is_local: bool, stack: ExitStack) -> Any:
    try:
        if kind == "tensorboard":
            from ray.tune.logger import TBXLoggerCallback

            return TBXLoggerCallback()
        if kind == "wandb":
            from ray.air.integrations.wandb import WandbLoggerCallback

            logger = WandbLoggerCallback(project=os.environ.get("WANDB_PROJECT", PROJECT))
        else:
            from ray.air.integrations.mlflow import MLflowLoggerCallback

            if not is_local and not os.environ.get("MLFLOW_TRACKING_URI"):
                raise InputError("the run folder is not local, so set MLFLOW_TRACKING_URI")
            uri = os.environ.get("MLFLOW_TRACKING_URI") or folder.as_uri()
            stack.enter_context(patch.dict(os.environ, MLFLOW_ALLOW_FILE_STORE="true"))
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
            logger = MLflowLoggerCallback(uri, registry_uri=uri, experiment_name=name)
        logger.setup()
    except Exception as error:
        raise InputError(f"Cannot track in {kind}: {error}. Or leave out --track.") from None
    return logger
