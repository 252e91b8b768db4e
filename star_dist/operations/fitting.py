"""`fit`: from a corpus to a finished run."""

import json
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from star_dist.config import Settings
from star_dist.corpus.source import Source
from star_dist.operations.inputs import open_for_training
from star_dist.operations.loading import load_backbone, require_tracker
from star_dist.operations.outputs import output_folder
from star_dist.operations.previous import require_suitable
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.run.lock import locked
from star_dist.run.prepared import Prepared
from star_dist.run.records import RunRecord
from star_dist.training.checks import checked_settings

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class FitResult:
    record: RunRecord
    categories: list[dict[str, Any]]
    history: list[dict[str, Any]]
    estimates: dict[str, Any]
    changes: dict[str, Any] = field(default_factory=dict)


def fit(
    source: Source, out: str, settings: Settings, progress: Progress, verbose: bool = False
) -> FitResult:
    """Train on `source` into the run folder `out`, or resume the same run there."""
    settings = checked_settings(settings)
    run = RunFolder(output_folder(out, source.paths))
    corpus = open_for_training(source, settings, progress)
    require_tracker(settings)
    record = run.check_settings(settings)
    is_finished = record is not None and record.finished  # Then nothing will be written.
    if settings.start_from and not is_finished:
        require_suitable(settings.start_from, settings, run.root, corpus.dimension)
    with nullcontext(run.record_file) if is_finished else locked(run.root, progress) as claim:
        record = run.check_settings(settings)  # Another command may have just let go of it.

        backbone = None
        is_encoded = record and (record.finished or Prepared(run.prepared).manifest.is_file())
        if not (corpus.vector or is_encoded):
            progress.stage("Loading the encoder")
            backbone = load_backbone(settings)
        progress.stage("Starting Ray")
        from star_dist.cluster.session import session
        from star_dist.operations.pipeline import fit_on_ray

        with session(verbose):
            return read_result(fit_on_ray(corpus, settings, run, claim, backbone, progress), run)


def read_result(record: RunRecord, run: RunFolder) -> FitResult:
    categories = json.loads(run.categories.read_bytes())
    return FitResult(
        record, categories, run.read_metrics(), run.read_estimates(), run.read_changes()
    )
