"""The stages of `tune`: prepare once, run the trials, and make the best into an ordinary run."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from star_dist.cluster.placement import current_cluster, place, place_many, widen, worker_memory
from star_dist.cluster.reservations import new_owner
from star_dist.cluster.train import SECONDS_TO_SETTLE
from star_dist.cluster.trial import TrialContext
from star_dist.cluster.tuner import run_trials
from star_dist.config import Settings
from star_dist.corpus.labels import merged_values
from star_dist.corpus.reader import Corpus
from star_dist.corpus.vectors import vector_inputs
from star_dist.encoders.backbone import Backbone
from star_dist.encoders.shape import EncoderShape
from star_dist.environment import package_versions
from star_dist.errors import InputError, StarDistError
from star_dist.operations.loading import load_backbone
from star_dist.operations.pipeline import finish, limit_tokens, read, require_same_encoder
from star_dist.operations.reporting import publish
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.run.prepared import stratified_quotas
from star_dist.run.records import DataRecord, RunRecord
from star_dist.stages.encode import prepare
from star_dist.stages.scan import Shuffled, shuffle
from star_dist.storage import Location
from star_dist.tracking import Tracker, tracking
from star_dist.training.checks import check_labels
from star_dist.training.footprint import Footprint
from star_dist.training.scoring import Labelled
from star_dist.training.task import TrainingTask
from star_dist.tuning.folder import SearchFolder
from star_dist.tuning.options import LabelledTexts, SearchOptions
from star_dist.tuning.record import Plan, SearchRecord, Trial
from star_dist.tuning.space import ENCODING_SETTINGS, Space, encoding_of
from star_dist.tuning.study import export_study
from star_dist.tuning.supervisor import Supervisor


class Encoders(NamedTuple):
    revisions: dict[str, str | None]  # Of every encoder that a trial might use, by name
    first: Backbone | None  # The first trial's


@dataclass(frozen=True)
class Search:
    corpus: Corpus
    settings: Settings
    options: SearchOptions
    plan: Plan
    labelled: LabelledTexts | None
    run: RunFolder
    progress: Progress

    def encoders(self) -> Encoders:
        """Load every encoder that a trial might use, so that a wrong name is refused at once."""
        if self.corpus.dimension:
            return Encoders({self.settings.encoder.name: None}, None)
        revisions: dict[str, str | None] = {}
        first = None
        for settings in (self.plan.space or Space({})).encodings(self.settings):
            if settings.encoder.name not in revisions or settings.masks_tokens:
                backbone = load_backbone(settings)
                revisions[settings.encoder.name] = backbone.revision()
                first = first or backbone
        return Encoders(revisions, first)

    def run_on_ray(
        self, record: SearchRecord | None, encoders: Encoders, claim: Location
    ) -> SearchRecord:
        """Start or continue the search. Nothing is written until every check has passed."""
        runtime, options = self.settings.runtime, self.options
        cluster = current_cluster()  # Later, what we have just let go of would look taken.
        wide = place(runtime, cluster)
        scanned, data = read(self.corpus, self.settings, record, claim, wide, self.progress)
        settings, shape = record.settings if record else self.settings, None
        if encoders.first:
            train = settings.encoder.train
            if self.plan.space and "backbone" in self.plan.space.extremes("encoder.train"):
                settings = settings.updated({"encoder.train": "backbone"})  # Its limit is lower.
            settings, data = limit_tokens(scanned, encoders.first, settings, data, self.progress)
            settings = settings.updated({"encoder.train": train})
            shape = encoders.first.shape()
        shuffled = shuffle(scanned, settings)
        data = data.model_copy(update={"copies": data.texts - shuffled.slots})
        longest = scanned.summary.longest
        del scanned  # Frees the object store.
        record = record or self._new_record(settings, data, encoders.revisions)
        record.data.require_same(data, self.run.root)
        search_folder = SearchFolder(self.run, record)
        if search_folder.is_finished(options):
            self.progress.notice("This search has already finished. Raise --trials to go on.")
            search_folder.tidy(options)
            return record
        for name, revision in encoders.revisions.items():
            require_same_encoder(name, record.encoder_revisions[name], revision, self.run)
        if wide.workers > record.rows:
            raise InputError(
                f"{record.rows} distinct texts are too few for {wide.workers} workers."
            )
        shape = shape or EncoderShape(self.corpus.dimension or 0)
        footprint = Footprint(record.settings, shape, data.trained, longest)
        footprint.require_host(wide.workers, wide.gpu, *worker_memory(wide, runtime, cluster))
        waiting = search_folder.reopened()
        search_folder.save()

        context = TrialContext(record, self.run, runtime, cluster, wide, new_owner())
        with tracking(runtime.tracker, self.run, self.progress) as tracker:
            self._prepare(shuffled, context)
            del shuffled
            new = max(0, options.trials - len(record.trials))
            supervisor = Supervisor(search_folder, tracker, self.progress, options.seconds)
            try:
                self._run(context, supervisor, "Searching", waiting, new, options.prune)
            finally:
                if supervisor.fatal is None:
                    search_folder.mark_stopped()
                    export_study(record, self.run.study)
            winner = self._winner(search_folder)
            is_outdated = search_folder.is_published(winner)
            self._publish(winner, search_folder, context, tracker)
            supervisor = Supervisor(search_folder, tracker, self.progress)
            repeats = search_folder.repeats(winner, options.seeds)
            self._run(context, supervisor, "Repeating the winner with other seeds", repeats)
        search_folder.tidy(options)
        if is_outdated:  # The report lists the trials.
            publish(self.run, cast(RunRecord, self.run.record()), self.progress)
        return record

    def _new_record(
        self, settings: Settings, data: DataRecord, revisions: dict[str, str | None]
    ) -> SearchRecord:
        settings, rows = settings.resolved(data.trained), self.plan.rows_of(data)
        k = settings.rescaled(data.trained, rows).neighbor_count(rows)
        rate, is_dec = settings.training.learning_rate, settings.method == "dec"
        space = self.plan.space or (Space.of_dec(rate) if is_dec else Space.default(k, rows))
        for count in (settings.category_count, *space.extremes("categories.count")):
            check_labels(data, settings.updated({"categories.count": count}))
            if count > min(self.plan.sample or data.texts, data.texts):
                raise InputError(f"Cannot find {count:,} categories in {rows:,} texts.")
        if not self.labelled and space.root.keys() & {"categories.count", *ENCODING_SETTINGS}:
            self.progress.notice(
                "The label-free score depends on K and on the untrained encoder, so it compares "
                "trials that differ in those poorly. Give --labelled for such a search."
            )
        return SearchRecord(
            settings=settings,
            data=data,
            automatic=self.settings.left_to_the_corpus(),
            plan=self.plan,
            space=space,
            encoder_revisions=revisions,
            versions=package_versions(),
        )

    def _prepare(self, shuffled: Shuffled, context: TrialContext) -> None:
        record, data = context.record, context.record.data
        placement = context.placement
        if placement.gpu:  # A pool that starts with one GPU, and grows to all the trials'.
            most = self.options.concurrency or self.options.trials
            each, at_once = place_many(context.runtime, context.cluster, most)
            placement = each._replace(workers=each.workers * at_once)
        for settings in record.space.encodings(record.settings):
            prepared, encoder = context.prepared(encoding_of(settings)), settings.encoder
            lacks_rows = not prepared.manifest.is_file()
            if lacks_rows or (self.labelled and not prepared.labelled.is_file()):
                backbone = None if self.corpus.vector else Backbone.load(encoder.name, encoder)
                if lacks_rows:
                    prepare(shuffled, prepared, backbone, settings, placement, self.progress)
                if self.labelled:
                    rows, frozen = self.labelled.texts, encoder.train == "adapter"
                    inputs = backbone.inputs(rows, frozen) if backbone else vector_inputs(rows)
                    fine = merged_values(self.labelled.fine, self.progress.notice)
                    Labelled(*inputs, np.array(fine)).save(prepared.labelled)
            if record.rows < data.trained and not prepared.sample.manifest.is_file():
                prepared.write_sample(stratified_quotas(shuffled.counts, record.rows))

    def _run(
        self,
        context: TrialContext,
        supervisor: Supervisor,
        stage: str,
        waiting: list[Trial],
        new: int = 0,
        prune: bool = False,
    ) -> None:
        if count := len(waiting) + new:
            most = min(count, self.options.concurrency or count)
            placement, at_once = place_many(context.runtime, context.cluster, most)
            self.progress.stage(f"{stage}, {at_once} at a time")
            context = replace(context, placement=placement)
            run_trials(context, supervisor, waiting, new, at_once, prune)

    def _winner(self, search_folder: SearchFolder) -> Trial:
        record = search_folder.record
        if not record.ranked():
            raise StarDistError(
                f"No trial completed. The defaults {record.trials[0].status}: "
                f"{record.trials[0].error}. See {self.run.trials_table}."
            )
        if search_folder.has_trials_left(self.options):
            self.progress.notice("The time budget is spent. Repeat the command to search on.")
        elif len(record.trials) < self.options.trials:
            self.progress.notice(f"The space holds only {len(record.trials)} different trials.")
        return record.ranked()[0]

    def _publish(
        self, winner: Trial, search_folder: SearchFolder, context: TrialContext, tracker: Tracker
    ) -> None:
        if search_folder.is_published(winner):
            return
        placement, is_refit = (
            context.placement,
            search_folder.record.rows < search_folder.record.data.trained,
        )
        if is_refit and placement.gpu:
            time.sleep(SECONDS_TO_SETTLE)
            placement = widen(placement, context.runtime, current_cluster())
        runtime = context.runtime.model_copy(update={"workers": placement.workers})
        record = search_folder.adopt(winner, runtime)
        if is_refit:
            k = record.settings.neighbors.k
            self.progress.notice(f"Refitting trial {winner.number} on every text, with k = {k}.")
        prepared = context.prepared(encoding_of(record.settings))
        labels = list(record.data.coarse)
        task = TrainingTask(
            record.settings, prepared, record.data.trained, labels, self.run, placement
        )
        finish(task, record, tracker, self.progress)
