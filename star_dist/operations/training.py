"""The operations that make a run."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from star_dist.config import Settings
from star_dist.corpus.files import DEFAULT_ENCODING
from star_dist.corpus.reader import Column, Embedding
from star_dist.environment import persistent_location
from star_dist.errors import InputError
from star_dist.model.description import model_id
from star_dist.operations.inputs import (
    FINE_FIX,
    check_labels,
    checked_settings,
    load_backbone,
    open_corpus,
    open_for_training,
    output_folder,
    require_tracker,
)
from star_dist.operations.previous import require_suitable
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder, RunRecord
from star_dist.run.lock import locked
from star_dist.run.prepared import Prepared
from star_dist.storage import Location
from star_dist.tuning.options import LabelledTexts, SearchOptions

if TYPE_CHECKING:
    from star_dist.tuning.record import SearchRecord


@dataclass(frozen=True)
class FitResult:
    record: RunRecord
    categories: list[dict[str, Any]]
    history: list[dict[str, Any]]
    estimates: dict[str, Any]
    changes: dict[str, Any] = field(default_factory=dict)


def fit(
    data: Sequence[str],
    out: str,
    settings: Settings,
    progress: Progress,
    verbose: bool = False,
    encoding: str = DEFAULT_ENCODING,
) -> FitResult:
    """Train on `data` into the run folder `out`, or resume the same run there."""
    settings = checked_settings(settings)
    run = RunFolder(output_folder(out, data))
    corpus = open_for_training(data, settings, progress, encoding)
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
        from star_dist.cluster.fit import fit_on_ray
        from star_dist.cluster.session import session

        with session(verbose):
            return _result(fit_on_ray(corpus, settings, run, claim, backbone, progress), run)


def tune(
    data: Sequence[str],
    out: str,
    settings: Settings,
    options: SearchOptions,
    progress: Progress,
    verbose: bool = False,
    encoding: str = DEFAULT_ENCODING,
) -> tuple[FitResult, "SearchRecord"]:
    """Search for settings, and leave the best trial's run in `out`. Or continue the same search."""
    from star_dist.tuning.record import Plan, check_search
    from star_dist.tuning.space import Space

    settings = checked_settings(settings)
    run = RunFolder(output_folder(out, [*data, *options.labelled]))
    corpus = open_for_training(data, settings, progress, encoding)
    require_tracker(settings)
    options.check(settings)
    labelled = None
    if options.labelled:
        fine, text = Column(options.fine, FINE_FIX), settings.columns.text
        vectors = corpus.vector and Embedding(corpus.vector.name, corpus.dimension)
        rows = open_corpus(
            options.labelled, [] if vectors else text, fine, None, progress, vectors, encoding
        )
        labelled = LabelledTexts.read(rows)
    plan = Plan(
        space=None if options.space is None else Space.load(options.space, settings),
        sample=options.sample,
        labelled=labelled.fingerprint if labelled else None,
    )
    check_search(run, settings, plan)
    with locked(run.root, progress) as claim:
        record = check_search(run, settings, plan)  # Another command may have just let go of it.

        if not corpus.vector:
            progress.stage("Loading the encoder")
        from star_dist.cluster.session import session
        from star_dist.tuning.search import Search

        search = Search(corpus, settings, options, plan, labelled, run, progress)
        encoders = search.encoders()
        progress.stage("Starting Ray")
        with session(verbose):
            record = search.run_on_ray(record, encoders, claim)
        return _result(cast(RunRecord, run.record()), run), record


def recut(run: str, out: str, count: int | str, progress: Progress) -> FitResult:
    """Make a new run from the encoder and the embeddings of `run`, with `count` categories."""
    source, target = RunFolder(Location.parse(run)), RunFolder(persistent_location(out))
    if f"{target.root}/".startswith(f"{source.root}/"):
        raise InputError(f"recut leaves {source.root} as it is. Give a folder outside it as --out.")
    model, record = source.finished_model(), source.record()
    if not (record and record.finished and source.embeddings.files()):
        raise InputError(
            f"{source.root} has no embeddings to cut. Only a whole, finished run has them, and "
            "only with runtime.keep_embeddings on. Fit again with a new --out."
        )
    settings = record.settings.updated({"categories.count": count})
    check_labels(record.data, settings)
    if not settings.estimates_count and settings.category_count > record.data.texts:
        raise InputError(f"Cannot find {count:,} categories in {record.data.texts:,} texts.")
    changes = {"settings": settings, "finished": False, "recut_of": model_id(model)}
    record = record.model_copy(update=changes)
    target.check_recut(record)
    with locked(target.root, progress):
        target.check_recut(record)  # Another command may have just let go of it.
        from star_dist.training.recut import write_recut

        write_recut(source, target, record, progress)
    return _result(record, target)


def _result(record: RunRecord, run: RunFolder) -> FitResult:
    categories = json.loads(run.categories.read_bytes())
    return FitResult(
        record, categories, run.read_metrics(), run.read_estimates(), run.read_changes()
    )
