"""Runs and trials in MLflow, W&B or TensorBoard, each through its own client."""

import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import util
from numbers import Real
from pathlib import Path
from typing import Any, Protocol

from star_dist.config import Settings
from star_dist.errors import InputError
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.run.records import Provenance
from star_dist.storage import without_secrets

PROJECT = "star-dist"


class _Entry(Protocol):
    """One fit or trial in a tracker. Several can be open at once."""

    def log_parameters(self, parameters: dict[str, Any]) -> None: ...

    def log_metrics(self, epoch: int, metrics: dict[str, float]) -> None: ...

    def end(self, failed: bool) -> None: ...


class Tracker:
    """Logs fits and trials by name. A failure gives a notice, and never stops the training."""

    def __init__(self, open_entry: Callable[[str], _Entry] | None, progress: Progress) -> None:
        self._open_entry = open_entry
        self._progress = progress
        self._entries: dict[str, _Entry] = {}
        self._has_warned = False

    def start(self, name: str, settings: Settings, provenance: Provenance) -> None:
        """Open an entry. One of the same name that is still open is ended as failed."""
        if self._open_entry:
            self.end(name, failed=True)
            # TensorBoard takes only scalars.
            parameters = {
                key: str(value) if isinstance(value, list | None) else value
                for key, value in {**settings.flat(), **provenance}.items()
            }
            with self._tolerating_failure():
                entry = self._entries[name] = self._open_entry(name)
                entry.log_parameters(parameters)

    def log(self, name: str, epoch: int, metrics: Mapping[str, float]) -> None:
        if entry := self._entries.get(name):
            numbers = {key: float(x) for key, x in metrics.items() if isinstance(x, Real)}
            with self._tolerating_failure():
                entry.log_metrics(epoch, numbers)

    def end(self, name: str, failed: bool = False) -> None:
        if entry := self._entries.pop(name, None):
            with self._tolerating_failure():
                entry.end(failed)

    def close(self) -> None:
        """End every entry that is still open as failed."""
        for name in list(self._entries):
            self.end(name, failed=True)

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each client has its own errors.
            if not self._has_warned:
                cause = without_secrets(str(error))
                self._progress.notice(f"The tracker failed, and will miss values: {cause}")
            self._has_warned = True


def require_tracker(settings: Settings) -> None:
    tracker = settings.runtime.tracker
    if tracker in ("mlflow", "wandb") and not util.find_spec(tracker):
        raise InputError(f"--track {tracker} needs its package. Run: pip install {tracker}")


@contextmanager
def tracking(kind: str | None, run: RunFolder, progress: Progress) -> Iterator[Tracker]:
    """Yield a tracker, which does nothing if `kind` is None. Its own files go in RUN/`kind`.

    Raises:
        InputError: If the client cannot be set up, as when it has no login or no server.
    """
    with ExitStack() as stack:
        open_entry = None
        if kind:
            target = run.root / kind
            folder = Path(target.path)
            if not target.is_local:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                stack.callback(target.upload_from, folder)
            connect = {"mlflow": _mlflow, "wandb": _wandb, "tensorboard": _tensorboard}[kind]
            try:
                open_entry = connect(run, folder)
            except Exception as error:
                cause = without_secrets(str(error)).rstrip(".")
                raise InputError(
                    f"Cannot track in {kind}: {cause}. Or leave out --track."
                ) from None
        tracker = Tracker(open_entry, progress)
        stack.callback(tracker.close)
        yield tracker


def _mlflow(run: RunFolder, folder: Path) -> Callable[[str], _Entry]:
    if not run.root.is_local and not os.environ.get("MLFLOW_TRACKING_URI"):
        raise InputError("the run folder is not local, so set MLFLOW_TRACKING_URI")
    uri = os.environ.get("MLFLOW_TRACKING_URI") or folder.as_uri()
    with _restoring_variables("MLFLOW_", "_RJEM_"):  # MLflow imports Polars, which sets one too.
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        # Its import would replace the handlers of other libraries' loggers.
        os.environ.setdefault("MLFLOW_CONFIGURE_LOGGING", "false")
        from mlflow import MlflowClient

        client = MlflowClient(uri, registry_uri=uri)
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        if id := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            client.get_experiment(id)
        elif found := client.get_experiment_by_name(name):
            id = found.experiment_id
        else:
            id = client.create_experiment(name)
    return lambda name: _MlflowEntry(client, str(id), f"{run.root.name}/{name}")


class _MlflowEntry:
    def __init__(self, client: Any, experiment_id: str, name: str) -> None:
        self._client = client
        created = client.create_run(experiment_id, tags={"trial_name": name}, run_name=name)
        self._id = created.info.run_id

    def log_parameters(self, parameters: dict[str, Any]) -> None:
        from mlflow.entities import Param

        self._client.log_batch(self._id, params=[Param(k, str(v)) for k, v in parameters.items()])

    def log_metrics(self, epoch: int, metrics: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = round(1000 * time.time())
        self._client.log_batch(self._id, [Metric(k, v, now, epoch) for k, v in metrics.items()])

    def end(self, failed: bool) -> None:
        self._client.set_terminated(self._id, "FAILED" if failed else "FINISHED")


def _wandb(run: RunFolder, folder: Path) -> Callable[[str], _Entry]:
    with _restoring_variables("WANDB_"):
        import wandb

        needs_login = wandb.setup().settings.mode not in ("offline", "dryrun", "disabled")
        if needs_login and not wandb.login():
            raise InputError("there is no login, so run `wandb login` or set WANDB_API_KEY")
    return partial(_WandbEntry, folder, run.root.name)


class _WandbEntry:
    def __init__(self, folder: Path, run_name: str, name: str) -> None:
        import wandb

        (folder / name).mkdir(parents=True, exist_ok=True)
        with _restoring_variables("WANDB_"):
            self._run = wandb.init(
                project=os.environ.get("WANDB_PROJECT", PROJECT),
                group=os.environ.get("WANDB_GROUP_NAME", run_name),
                name=f"{run_name}/{name}",
                id=uuid.uuid4().hex[:12],
                dir=folder / name,
                reinit="create_new",  # The other trials, and the caller's own run, stay open.
                settings=wandb.Settings(console="off", silent=True),
            )

    def log_parameters(self, parameters: dict[str, Any]) -> None:
        self._run.config.update(parameters)

    def log_metrics(self, epoch: int, metrics: dict[str, float]) -> None:
        self._run.log(metrics, step=epoch)

    def end(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


def _tensorboard(run: RunFolder, folder: Path) -> Callable[[str], _Entry]:
    with _restoring_variables("CRC32C_"):
        from tensorboardX import SummaryWriter  # type: ignore[import-untyped]

    return lambda name: _TensorBoardEntry(SummaryWriter(str(folder / name)))


class _TensorBoardEntry:
    def __init__(self, writer: Any) -> None:
        self._writer = writer
        self._parameters: dict[str, Any] = {}
        self._latest: dict[str, float] = {}

    def log_parameters(self, parameters: dict[str, Any]) -> None:
        """Keep them until the end, because their record must also name every metric."""
        self._parameters = parameters

    def log_metrics(self, epoch: int, metrics: dict[str, float]) -> None:
        for key, value in metrics.items():
            self._latest[key] = value
            self._writer.add_scalar(key, value, epoch)
        self._writer.flush()

    def end(self, failed: bool) -> None:
        from tensorboardX.summary import hparams  # type: ignore[import-untyped]

        with self._writer:
            # The writer's add_hparams would put them in a folder of their own, as another run.
            for summary in hparams(self._parameters, self._latest):
                self._writer.file_writer.add_summary(summary)


@contextmanager
def _restoring_variables(*markers: str) -> Iterator[None]:
    """Undo changes to the environment variables that have one of `markers` in their names.

    The clients set some as they start. All other variables are the caller's to change meanwhile.
    """

    def marked() -> dict[str, str]:
        return {k: v for k, v in os.environ.items() if any(marker in k for marker in markers)}

    before = marked()
    try:
        yield
    finally:
        for name in marked().keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
