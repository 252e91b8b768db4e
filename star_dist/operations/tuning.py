"""`tune`: a search for settings, which leaves its best trial's run."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

from star_dist.config import Settings
from star_dist.corpus.reader import Column, Corpus
from star_dist.corpus.source import Source
from star_dist.operations.engines import needs_ray, open_engine
from star_dist.operations.fitting import FitResult, read_result
from star_dist.operations.initial_answers import InitialAnswers
from star_dist.operations.inputs import FINE_FIX, open_corpus, open_for_training
from star_dist.operations.outputs import output_folder
from star_dist.operations.pipeline import Pipeline
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.run.lock import locked
from star_dist.run.records import RunRecord
from star_dist.tracking import require_tracker
from star_dist.training.checks import checked_settings
from star_dist.tuning.options import LabelledTexts, SearchOptions

if TYPE_CHECKING:
    from star_dist.tuning.record import SearchRecord


def tune(
    source: Source,
    out: str,
    settings: Settings,
    options: SearchOptions,
    progress: Progress,
    verbose: bool = False,
) -> tuple[FitResult, "SearchRecord"]:
    """Search for settings, and leave the best trial's run in `out`. Or continue the same search."""
    from star_dist.operations.searching import Search, load_encoders
    from star_dist.tuning.record import Plan, check_search
    from star_dist.tuning.space import Space

    answers, settings = settings.answers, checked_settings(settings)
    run = RunFolder(output_folder(out, [*source.paths, *options.labelled]))
    corpus = open_for_training(source, settings, progress)
    given = InitialAnswers.read(source, answers, settings, None, progress)
    require_tracker(settings)
    options.check(settings)
    labelled = _read_labelled(source, corpus, settings, options, progress)
    plan = Plan(
        space=None if options.space is None else Space.load(options.space, settings),
        sample=options.sample,
        labelled=labelled.fingerprint if labelled else None,
    )
    check_search(run, settings, plan)
    with locked(run.root, progress) as claim:
        record = check_search(run, settings, plan)  # Another command may have just let go of it.
        begun = record.settings if record and record.resumable else settings
        encoders = load_encoders(corpus, begun, plan, progress)
        # The trials always run on Ray. What comes before and after them runs where `fit` would.
        on_ray = needs_ray(settings.runtime, corpus)
        with open_engine(on_ray, settings.runtime, progress, verbose) as engine:
            pipeline = Pipeline(engine, corpus, run, claim, progress, given)
            search = Search(pipeline, settings, options, plan, labelled, verbose)
            record = search.run(record, encoders)
        return read_result(cast(RunRecord, run.record()), run), record


def _read_labelled(
    source: Source, corpus: Corpus, settings: Settings, options: SearchOptions, progress: Progress
) -> LabelledTexts | None:
    if not options.labelled:
        return None
    columns = settings.columns
    judged = replace(source, paths=options.labelled, text=columns.text, embedding=columns.embedding)
    fine = Column(options.fine, FINE_FIX)
    return LabelledTexts.read(
        open_corpus(judged, progress, fine, corpus.dimension), progress.notice
    )
