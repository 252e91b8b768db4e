"""The course of a search: encode once, run the trials, and make the best into an ordinary run."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from star_dist.config import BATCH_SIZE, Settings
from star_dist.corpus.labels import merged_values
from star_dist.corpus.reader import Corpus
from star_dist.encoders.loading import TextEncoder
from star_dist.encoders.shape import EncoderShape
from star_dist.environment import package_versions
from star_dist.errors import InputError, StarDistError
from star_dist.model.inputs import new_inputs
from star_dist.model.rows import RunRows
from star_dist.operations.engines import open_engine
from star_dist.operations.pipeline import (
    Pipeline,
    ScannedCorpus,
    describe_workers,
    load_backbone,
    require_same_encoder,
)
from star_dist.operations.publishing import publish
from star_dist.progress import Progress
from star_dist.run.migrations.unfinished import require_no_model, start_again
from star_dist.run.partitions import Partitions
from star_dist.run.prepared import stratified_quotas
from star_dist.run.records import RunRecord
from star_dist.sizes import Sizes, rescale
from star_dist.stages.keep import keep_texts
from star_dist.stages.shuffle import Shuffled
from star_dist.taxonomy.record import EditRecord
from star_dist.tracking import Tracker, tracking
from star_dist.training.checks import check_labels
from star_dist.training.methods import method_of
from star_dist.training.placement import Placement
from star_dist.training.scoring import Labelled
from star_dist.training.task import TrainingTask
from star_dist.tuning.compared import prepare_comparison
from star_dist.tuning.context import TrialContext
from star_dist.tuning.folder import SearchFolder
from star_dist.tuning.options import LabelledTexts, SearchOptions
from star_dist.tuning.record import Plan, SearchRecord, Trial
from star_dist.tuning.space import ENCODING_SETTINGS, Space
from star_dist.tuning.study import export_study
from star_dist.tuning.supervisor import Supervisor

if TYPE_CHECKING:
    from star_dist.cluster.engine import RayEngine

TRIALS_RUN = "Running each trial"


class Encoders(NamedTuple):
    revisions: dict[str, str | None]  # This has every encoder that a trial might use, by name.
    first: "TextEncoder | None"  # This is the first trial's.


def load_encoders(corpus: Corpus, settings: Settings, plan: Plan, progress: Progress) -> Encoders:
    """Load every encoder that a trial might use, so that a wrong name is refused at once."""
    if corpus.dimension:
        return Encoders({settings.encoder.name: None}, None)
    progress.stage("Loading the encoder")
    revisions: dict[str, str | None] = {}
    first = None
    for encoding in (plan.space or Space({})).encodings(settings):
        if encoding.encoder.name not in revisions or encoding.masks_tokens:
            backbone = load_backbone(encoding)
            revisions[encoding.encoder.name] = backbone.revision()
            first = first or backbone
    return Encoders(revisions, first)


@dataclass(frozen=True)
class Search:
    pipeline: Pipeline
    settings: Settings
    options: SearchOptions
    plan: Plan
    labelled: LabelledTexts | None
    verbose: bool

    def run(self, record: SearchRecord | None, encoders: Encoders) -> SearchRecord:
        """Start or continue the search. Nothing is written until every check has passed."""
        run, progress, options = self.pipeline.run, self.pipeline.progress, self.options
        if record and SearchFolder(run, record).is_finished(options):
            self.pipeline.read_again(record, needs_rows=False)
            progress.notice("This search has already finished. Raise --trials to go on.")
            SearchFolder(run, record).tidy(options)
            return record
        if record and not record.resumable:
            require_no_model(run)
            record = None
        context, waiting = self._prepare(record, encoders)
        record, folder = context.record, SearchFolder(run, context.record)
        progress.stage("Preparing to compare the trials")
        judge = prepare_comparison(context)
        prune = options.prune and record.space.has_comparable_epochs
        with tracking(context.runtime.tracker, run, progress) as tracker, self._ray() as ray:
            new = max(0, options.trials - len(record.trials))
            supervisor = Supervisor(folder, tracker, progress, options.seconds, judge)
            try:
                self._try(ray, context, supervisor, "Searching", waiting, new, prune)
            finally:
                if supervisor.fatal is None:
                    folder.mark_stopped()
                    export_study(record, run.study)
            winner = self._winner(folder)
            is_outdated = folder.is_published(winner)
            if not is_outdated:
                self._publish(winner, folder, context, tracker)
            repeats, stage = folder.repeats(winner, options.seeds), "Repeating the winner"
            supervisor = Supervisor(folder, tracker, progress, judge=judge)
            self._try(ray, context, supervisor, f"{stage} with other seeds", repeats)
        folder.tidy(options)
        if is_outdated:  # The report lists the trials.
            rows = RunRows(run, cast(RunRecord, run.record()))
            publish(rows, EditRecord(run, progress.notice, rows), progress)
        return record

    def _prepare(
        self, record: SearchRecord | None, encoders: Encoders
    ) -> tuple[TrialContext, list[Trial]]:
        """Run the stages before training, and return the trials that the search starts with."""
        pipeline, runtime, options = self.pipeline, self.settings.runtime, self.options
        for name, revision in encoders.revisions.items() if record else ():
            assert record
            require_same_encoder(name, record.encoder_revisions[name], revision, pipeline.run)
        most, is_asked_for = options.concurrency or options.trials, bool(options.concurrency)
        each, at_once = pipeline.engine.place_copies(runtime, most, is_asked_for)
        pipeline.acquire(each, TRIALS_RUN if pipeline.engine.name == "ray" else "Encoding")

        corpus = self._read(record, encoders.first, each.gpu)
        if chosen := corpus.multilingual:
            encoders = Encoders({corpus.settings.encoder.name: chosen.revision()}, chosen)
        is_outdated = record is None and pipeline.run.search.is_file()
        record = record or self._new_record(corpus, encoders.revisions)
        if each.workers > record.rows:
            raise InputError(
                f"{record.rows} distinct texts are too few for {each.workers} workers."
            )
        dimension = pipeline.corpus.dimension or 0
        shape = encoders.first.shape() if encoders.first else EncoderShape(dimension)
        pipeline.engine.require_memory(corpus.footprint(shape, runtime), each)
        if is_outdated:
            start_again(pipeline.run, pipeline.progress)
        folder = SearchFolder(pipeline.run, record)
        waiting = folder.reopened()
        folder.save()

        context = TrialContext(record, pipeline.run, runtime, each)
        pool = each._replace(workers=each.workers * at_once)
        keep_texts(corpus.scanned, pipeline.run, corpus.settings)
        self._encode(corpus, context, pool)
        corpus.release()
        return context, waiting

    def _read(
        self, record: SearchRecord | None, backbone: "TextEncoder | None", gpu: bool
    ) -> ScannedCorpus:
        """Read the corpus, with the token limit of the trial that reads the fewest by default."""
        if record:
            return self.pipeline.read_again(record, needs_rows=True)
        encoder, space = self.settings.encoder, self.plan.space or Space({})
        if "encoder.name" in space.root:
            encoder = encoder.model_copy(update={"by_language": False})
        if encoder.precision == "auto" and space.root.keys() & set(ENCODING_SETTINGS):
            encoder = encoder.model_copy(update={"precision": "fp32"})  # Not all may bear int8.
        if "backbone" in space.extremes("encoder.train"):
            encoder = encoder.model_copy(update={"train": "backbone"})
        return self.pipeline.read_new(self.settings, backbone, encoder, gpu)

    def _new_record(self, corpus: ScannedCorpus, revisions: dict[str, str | None]) -> SearchRecord:
        settings, data, rows = corpus.settings, corpus.data, self.plan.rows_of(corpus.data)
        unresolved = settings.updated({BATCH_SIZE: self.settings.training.batch_size})
        on_sample = rescale(unresolved, data.trained, rows)
        ranges = method_of(self.settings).default_space(Sizes(on_sample, rows))
        space = self.plan.space or Space.model_validate(ranges)
        for count in (settings.category_count, *space.extremes("categories.count")):
            check_labels(data, settings.updated({"categories.count": count}))
            if count > min(self.plan.sample or data.texts, data.texts):
                raise InputError(f"Cannot find {count:,} categories in {rows:,} texts.")
        return SearchRecord(
            settings=settings,
            requested=self.settings,
            data=data,
            plan=self.plan,
            space=space,
            trial_batch=Sizes(on_sample, rows).batch,
            encoder_revisions=revisions,
            versions=package_versions(),
        )

    def _encode(self, corpus: ScannedCorpus, context: TrialContext, pool: Placement) -> None:
        """Write whatever is missing of each encoding: its rows, its sample, its labelled rows."""
        record, progress = context.record, self.pipeline.progress
        shuffled = cast(Shuffled, corpus.shuffled)
        for settings in (encodings := record.space.encodings(record.settings)):
            release = corpus.release if settings is encodings[-1] else lambda: None
            prepared = context.prepared(settings)
            lacks_rows = not prepared.manifest.is_file()
            if lacks_rows or (self.labelled and not prepared.labelled.is_file()):
                backbone = None if self.pipeline.corpus.vector else load_backbone(settings)
                if lacks_rows:
                    self.pipeline.encode(shuffled, prepared, backbone, settings, pool, release)
                if self.labelled:
                    rows, frozen = self.labelled.texts, settings.encoder.train == "adapter"
                    inputs = new_inputs(backbone, frozen, shuffled.cleaner, rows)
                    fine = merged_values(self.labelled.fine, progress.notice)
                    Labelled(*inputs, np.array(fine)).save(prepared.labelled)
            if record.rows < record.data.trained and not prepared.sample.manifest.is_file():
                prepared.write_sample(stratified_quotas(shuffled.counts, record.rows))

    @contextmanager
    def _ray(self) -> Iterator[Callable[[], "RayEngine"]]:
        """Give a function that returns the trials' engine, and starts Ray if it has to."""
        with ExitStack() as stack:

            @functools.cache
            def started() -> "RayEngine":
                engine, progress = self.pipeline.engine, self.pipeline.progress
                if engine.name != "ray":
                    opening = open_engine(True, self.settings.runtime, progress, self.verbose)
                    engine = stack.enter_context(opening)
                return cast("RayEngine", engine)

            yield started

    def _try(
        self,
        ray: Callable[[], "RayEngine"],
        context: TrialContext,
        supervisor: Supervisor,
        stage: str,
        waiting: list[Trial],
        new: int = 0,
        prune: bool = False,
    ) -> None:
        if not (count := len(waiting) + new):
            return
        engine, concurrency = ray(), self.options.concurrency
        from star_dist.cluster.tuner import run_trials

        most = min(count, concurrency or count)
        placement, at_once = engine.place_copies(context.on_same_device(), most, bool(concurrency))
        placement = placement._replace(reason=context.placement.reason)
        if engine is not self.pipeline.engine and new:  # The first lines spoke only of encoding.
            self.pipeline.progress.notice(f"{TRIALS_RUN} on {describe_workers(placement, engine)}.")
        self.pipeline.progress.stage(f"{stage}, {at_once} at a time")
        context = replace(context, placement=placement)
        run_trials(engine, context, supervisor, waiting, new, at_once, prune)

    def _winner(self, folder: SearchFolder) -> Trial:
        record, notice = folder.record, self.pipeline.progress.notice
        if not record.ranked():
            raise StarDistError(
                f"No trial completed. The defaults {record.trials[0].status}: "
                f"{record.trials[0].error}. See {folder.run.trials_table}."
            )
        if folder.has_trials_left(self.options):
            notice("The time budget is spent. Repeat the command to search on.")
        elif len(record.trials) < self.options.trials:
            notice(f"The space holds only {len(record.trials)} different trials.")
        return record.ranked()[0]

    def _publish(
        self, winner: Trial, folder: SearchFolder, context: TrialContext, tracker: Tracker
    ) -> None:
        """Finish the winner's run, from its checkpoint if it has trained on every text."""
        engine, placement = self.pipeline.engine, context.placement
        is_refit = folder.record.rows < folder.record.data.trained
        if engine.name == "local":
            placement = engine.place(context.on_same_device())
        elif is_refit:  # One run now has the room of all the trials.
            workers = None if placement.gpu else placement.workers
            wide = engine.place(context.on_same_device().model_copy(update={"workers": workers}))
            placement = wide if wide.workers >= placement.workers else placement
        runtime = context.runtime.model_copy(update={"workers": placement.workers})
        record = folder.adopt(winner, runtime)
        record.engine = engine.name if is_refit else "ray"  # Otherwise a trial trained it.
        if is_refit:
            notice = f"Refitting trial {winner.number} on every text"
            self.pipeline.progress.notice(f"{notice}, with k = {record.settings.neighbors.k}.")
        settings, data = record.settings, record.data
        prepared, labels = context.prepared(settings), list(data.coarse)
        task = TrainingTask(settings, prepared, data.trained, labels, folder.run, placement)
        partitions = Partitions(folder.run.partitions)
        names = (trial.name for trial in folder.record.rivals_of(winner))
        rivals = [name for name in names if partitions.file(name).is_file()]
        self.pipeline.finish(replace(task, partitions=partitions, rivals=rivals), record, tracker)
