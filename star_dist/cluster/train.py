"""Starting the workers with Ray Train, and relaying their progress."""

import functools
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray.train
from ray.train.torch import TorchTrainer
from ray.util.queue import Empty, Queue

from star_dist.cluster.placement import Placement
from star_dist.cluster.prepare import Prepared
from star_dist.cluster.rendezvous import torch_config
from star_dist.cluster.worker import Job, work
from star_dist.config import Settings
from star_dist.progress import Progress
from star_dist.run_folder import DataRecord, RunFolder


class _Trainer(TorchTrainer):
    """Acknowledges Ctrl-C at once, since Ray Train takes seconds to stop its workers."""

    progress: Progress

    def _register_sigint_handler(self, controller: object) -> None:
        super()._register_sigint_handler(controller)
        abort: Any = signal.getsignal(signal.SIGINT)

        def acknowledge(*arguments: object) -> None:
            self.progress.notice("Stopping the workers...")
            abort(*arguments)

        signal.signal(signal.SIGINT, acknowledge)


def train(
    settings: Settings, data: DataRecord, run: RunFolder, placement: Placement, progress: Progress
) -> None:
    """Train from the run's last checkpoint, and leave the model and each rank's assignments."""
    prepared = Prepared(run.prepared)
    prepared.assigned.delete()
    with _relayed(progress) as events, torch_config(placement.gpu) as backend:
        trainer = _Trainer(
            functools.partial(work, Job(settings, data, run, placement, events)),
            torch_config=backend,
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.gpu,
                resources_per_worker={"CPU": placement.cpus, "GPU": int(placement.gpu)},
            ),
            # A new name each time: the checkpoints are ours, so Ray has nothing to resume.
            run_config=ray.train.RunConfig(
                name=f"ray-train-{uuid.uuid4().hex[:8]}",
                storage_path=prepared.folder.path,
                storage_filesystem=prepared.folder.filesystem,
            ),
        )
        trainer.progress = progress
        handler = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit()
        except SystemExit:  # Ray Train's answer to Ctrl-C, with a status that says success.
            raise KeyboardInterrupt from None
        finally:
            signal.signal(signal.SIGINT, handler)


@contextmanager
def _relayed(progress: Progress) -> Iterator[Queue]:
    events = Queue(actor_options={"num_cpus": 0})
    finished = threading.Event()

    def relay() -> None:
        while not (finished.is_set() and events.empty()):
            with suppress(Empty):
                method, arguments = events.get(timeout=0.5)
                getattr(progress, method)(*arguments)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield events
    finally:
        finished.set()
        thread.join()
        events.shutdown(force=True)
