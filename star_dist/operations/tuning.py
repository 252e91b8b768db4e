"""`tune`: a search for settings, which leaves its best trial's run."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

from star_dist.config import Settings
from star_dist.corpus.reader import Column
from star_dist.corpus.source import Source
from star_dist.operations.fitting import FitResult, read_result
from star_dist.operations.inputs import FINE_FIX, open_corpus, open_for_training
from star_dist.operations.loading import require_tracker
from star_dist.operations.outputs import output_folder
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.run.lock import locked
from star_dist.run.records import RunRecord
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
    from star_dist.tuning.record import Plan, check_search
    from star_dist.tuning.space import Space

    settings = checked_settings(settings)
    run = RunFolder(output_folder(out, [*source.paths, *options.labelled]))
    corpus = open_for_training(source, settings, progress)
    require_tracker(settings)
    options.check(settings)
    labelled = None
    if options.labelled:
        columns = settings.columns
        text = () if columns.embedding else columns.text
        judged = replace(source, paths=options.labelled, text=text, embedding=columns.embedding)
        rows = open_corpus(judged, progress, Column(options.fine, FINE_FIX), corpus.dimension)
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
        from star_dist.operations.searching import Search

        search = Search(corpus, settings, options, plan, labelled, run, progress)
        encoders = search.encoders()
        progress.stage("Starting Ray")
        with session(verbose):
            record = search.run_on_ray(record, encoders, claim)
        return read_result(cast(RunRecord, run.record()), run), record
