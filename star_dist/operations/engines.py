"""Which engine runs a command."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from star_dist import devices
from star_dist.cluster.address import cluster_address, is_connected
from star_dist.corpus.reader import Corpus
from star_dist.environment import JOB_VARIABLE
from star_dist.local.engine import LocalEngine, in_process_group
from star_dist.progress import Progress
from star_dist.sections import RuntimeSettings
from star_dist.stages.engine import Engine

# Past this size a run is long enough to want Ray's restarts. docs/speed.md has what Ray costs.
MOST_LOCAL_BYTES = 10**9


def needs_ray(runtime: RuntimeSettings, corpus: Corpus) -> bool:
    """Return whether the stages run on Ray, deciding it if `runtime.engine` is auto."""
    if runtime.engine != "auto":
        return runtime.engine == "ray"
    if JOB_VARIABLE in os.environ or is_connected() or cluster_address() or in_process_group():
        return True
    if (runtime.workers or 1) > 1:
        return True
    if runtime.workers is None and runtime.device != "cpu" and devices.gpu_count() > 1:
        return True
    return sum(file.size() for file in corpus.files) > MOST_LOCAL_BYTES


@contextmanager
def open_engine(
    on_ray: bool, runtime: RuntimeSettings, progress: Progress, verbose: bool
) -> Iterator[Engine]:
    if not on_ray:
        yield LocalEngine(runtime, progress)
        return
    progress.stage("Starting Ray")
    from star_dist.cluster.engine import ray_engine

    with ray_engine(runtime, progress, verbose) as engine:
        yield engine
