"""The stages in their order, as both `fit` and `tune` run them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from star_dist.cleaning.cleaner import Cleaner
from star_dist.config import ResolvedSettings, Settings
from star_dist.corpus.labels import merged_counts, merged_labels, note_padded
from star_dist.corpus.reader import Corpus
from star_dist.encoders.hosted import HostedEncoder
from star_dist.encoders.languages import language_notice
from star_dist.encoders.limits import choose_limit
from star_dist.encoders.loading import TextEncoder, load_named, load_saved
from star_dist.encoders.precision import suits_int8
from star_dist.encoders.shape import EncoderShape
from star_dist.encoders.writing_systems import MULTILINGUAL, script_warning
from star_dist.errors import InputError
from star_dist.model.rows import RunRows
from star_dist.operations.initial_answers import InitialAnswers
from star_dist.operations.publishing import publish_first
from star_dist.progress import Progress
from star_dist.report.privacy import read_privacy, save_privacy
from star_dist.run.folder import RunFolder
from star_dist.run.prepared import Prepared
from star_dist.run.records import DataRecord, Record, RunRecord
from star_dist.sections import EncoderSettings, RuntimeSettings
from star_dist.sizes import Sizes, resolve
from star_dist.stages.assign import write_assignments
from star_dist.stages.encode import encode
from star_dist.stages.engine import Engine
from star_dist.stages.keep import date_order
from star_dist.stages.scan import (
    Scan,
    give_notes,
    learn_cleaner,
    read_corpus,
    sample_openings,
    summarise,
)
from star_dist.stages.shuffle import Shuffled, shuffle
from star_dist.storage import Location
from star_dist.taxonomy.replacing import drop_superseded, keep_superseded
from star_dist.tracking import Tracker
from star_dist.training.checks import check_labels
from star_dist.training.footprint import Footprint
from star_dist.training.placement import Placement
from star_dist.training.task import Event, TrainingTask

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone

TRACKED_NAME = "fit"


class ScannedCorpus(NamedTuple):
    """What is known once the corpus has been read."""

    settings: ResolvedSettings
    data: DataRecord
    shuffled: Shuffled | None
    scanned: Scan
    multilingual: "TextEncoder | None" = None  # This is the encoder, if the languages chose it.

    def release(self) -> None:
        """Give up the blocks. The stages that follow are long, and read only the run folder."""
        self.scanned.blocks.release()
        if self.shuffled:
            self.shuffled.blocks.release()

    def footprint(self, shape: EncoderShape, runtime: RuntimeSettings) -> Footprint:
        rows = self.data.trained
        settings = with_count(self.settings.on(runtime), math.isqrt(rows))
        return Footprint(settings, shape, rows, self.scanned.summary.longest)


@dataclass(frozen=True)
class Pipeline:
    engine: Engine
    corpus: Corpus
    run: RunFolder
    claim: Location
    """This file in the run folder lets the nodes check that they see the folder."""
    progress: Progress
    given: InitialAnswers

    def acquire(self, placement: Placement, doing: str = "Training") -> Placement:
        """Say which workers the command uses and why, and wait for them."""
        self.progress.notice(f"{doing} on {describe_workers(placement, self.engine)}.")
        return self.engine.acquire(placement)

    def read_new(
        self,
        requested: Settings,
        backbone: "TextEncoder | None",
        encoder: EncoderSettings,
        gpu: bool,
    ) -> ScannedCorpus:
        """Read and shuffle a new run's corpus, and resolve its settings. Nothing is written.

        The token limit and the precision are chosen for `encoder`, on a `gpu` or not, and are also
        fixed in `backbone`.
        """
        (scanned, data), notice = self._scan(requested), self.progress.notice
        check_labels(data, requested)
        found: dict[str, Any] = {
            "columns.date_order": date_order(scanned, requested.columns, notice),
            "encoder.name": encoder.name,
            "encoder.precision": "int8" if encoder.precision == "int8" else "fp32",
        }
        cleaner, multilingual = self._cleaner(scanned, requested), None
        if isinstance(backbone, HostedEncoder):
            found["encoder.max_tokens"] = backbone.max_tokens
            notice(f"The texts go to {backbone.shown}, to be embedded by {encoder.name}.")
        elif backbone:
            sample = sample_openings(scanned, cleaner)
            texts, is_open = [text for text, _ in sample], not requested.start_from
            if is_open and encoder.by_language and (reason := language_notice(texts)):
                notice(reason)
                found["encoder.name"] = MULTILINGUAL
                backbone = multilingual = cast("Backbone", load_named(requested.updated(found)))
            elif warning := script_warning(texts, backbone.tokenizer):
                notice(warning)
            limit = choose_limit(backbone, sample, encoder)
            backbone.max_tokens = min(limit.tokens, backbone.max_tokens)
            found["encoder.max_tokens"] = limit.tokens
            data.texts_cut, data.share_cut = limit.texts_cut, limit.share_cut
        shuffled = shuffle(scanned, requested, cleaner)
        data.copies, data.cleaning = shuffled.copies, cleaner.described()
        data.passages = shuffled.slots + shuffled.copies if cleaner.several else 0
        is_open = encoder.precision == "auto" and requested.has_frozen_backbone and not gpu
        if is_open and suits_int8(local := cast("Backbone", backbone), texts, data.trained):
            notice("The corpus is large, so it is embedded in int8.")
            found["encoder.precision"] = "int8"
            local.use_int8()
        if (requested.neighbors.k or 0) > (most := max(1, data.trained - 1)):
            notice(f"neighbors.k is lowered to {most:,}.")
        settings = resolve(requested, data.trained, found)
        return ScannedCorpus(settings, data, shuffled, scanned, multilingual)

    def read_again(self, begun: Record, needs_rows: bool) -> ScannedCorpus:
        """Read the corpus of a run that has `begun`, and refuse other data or other answers."""
        scanned, data = self._scan(begun.settings)
        begun.require_data(data, self.run.root)
        self.given.require_same(begun.data, self.run)
        settings, shuffled = begun.settings, None
        if needs_rows:
            shuffled = shuffle(scanned, settings, self._cleaner(scanned, settings))
        return ScannedCorpus(settings, begun.data, shuffled, scanned)

    def encode(
        self,
        shuffled: Shuffled,
        prepared: Prepared,
        backbone: "TextEncoder | None",
        settings: Settings,
        placement: Placement,
        release: Callable[[], None],
    ) -> None:
        """Write what the workers read: the answers, and then the rows."""
        for part in prepared.root.children():
            if part != prepared.received:
                part.delete()
        self.given.encode(prepared, backbone, shuffled.cleaner, settings)
        engine, progress = self.engine, self.progress
        encode(engine, shuffled, prepared, backbone, settings, placement, progress, release)

    def finish(self, task: TrainingTask, record: RunRecord, tracker: Tracker) -> RunRecord:
        """Train what is left, write the model and the assignments, and mark the run finished."""
        tracker.start(TRACKED_NAME, task.settings, record.provenance())
        old = self.given.predecessor or keep_superseded(self.run, self.progress.notice)
        task = replace(task, predecessor=old)
        self.engine.train(
            task, _Display(task.settings.training.epoch_count, tracker, self.progress)
        )
        self.progress.stage("Writing the assignments")
        task.prepared.passages.copy_to(self.run.embeddings)
        id = task.settings.columns.id
        write_assignments(self.engine, task.prepared, self.run, record.data.rows, id)
        record = record.model_copy(update={"finished": True})
        if record.settings.estimates_count:
            estimate = self.run.read_estimates()["untrained"]["chosen"]
            k = Sizes(with_count(record.settings, estimate), task.texts).neighbors
            record.settings = record.settings.updated({"neighbors.k": k})
        if task.start_from:
            save_privacy(self.run, read_privacy(task.start_from))
        rows, progress = RunRows(self.run, record), self.progress
        publish_first(rows, old, progress, lambda edits: self.given.add_to(edits, rows, progress))
        drop_superseded(self.run)
        self.run.save_record(record)
        tracker.end(TRACKED_NAME)
        return record

    def _scan(self, settings: Settings) -> tuple[Scan, DataRecord]:
        corpus, notice = self.corpus, self.progress.notice
        self.engine.require_shared([self.claim, corpus.files[0].location])
        self.progress.stage("Reading the corpus")
        non_answers = settings.texts.non_answers and not corpus.vector
        blocks = read_corpus(self.engine, corpus, non_answers).stored()
        summary = summarise(blocks)
        give_notes(summary, corpus, notice)
        labels = merged_labels(summary.labels, corpus.label_names, notice)
        note_padded(summary.padded, notice)
        data = DataRecord(
            files=[str(file) for file in corpus.files],
            fingerprint=summary.fingerprint,
            rows=summary.rows.total(),
            skipped=summary.rows.total() - summary.texts.total(),
            non_answers=summary.non_answers,
            unlabelled=summary.texts.total() - summary.labels.total(),
            coarse=merged_counts(summary.labels, labels),
            answers=self.given.fingerprint,
        )
        return Scan(blocks, summary, labels), data

    def _cleaner(self, scanned: Scan, settings: Settings) -> Cleaner:
        return Cleaner() if self.corpus.vector else learn_cleaner(scanned, settings.texts)


@dataclass
class _Display:
    """Shows the events of a training, and logs each epoch once."""

    epochs: int
    tracker: Tracker
    progress: Progress
    seen: int = 0

    def __call__(self, event: Event) -> None:
        kind, value = event
        self.progress.tick()
        if kind == "stage":
            self.progress.stage(value)
        elif kind in ("notice", "pretraining"):
            self.progress.notice(value)
        elif kind == "step":
            self.progress.advance(*value)
        elif kind == "epoch" and len(value) > self.seen:
            self.progress.epoch(value[-1], self.epochs)
            for metrics in value[self.seen :]:
                self.tracker.log(TRACKED_NAME, metrics["epoch"], metrics)
            self.seen = len(value)


def describe_workers(placement: Placement, engine: Engine) -> str:
    where = "with Ray" if engine.name == "ray" else "in this process"
    return f"{placement} {where}, because {placement.reason}"


def with_count(settings: Settings, estimate: int) -> Settings:
    """Return `settings`, with `estimate` for a number of categories that is left to `auto`."""
    return settings.updated({"categories.count": estimate} if settings.estimates_count else {})


def require_same_encoder(name: str, then: str | None, now: str | None, run: RunFolder) -> None:
    """Refuse to resume over another revision of the encoder than the checkpoints were made with."""
    if then and now and then != now:
        raise InputError(
            f"{run.root} was started with revision {then} of {name}, which is now at {now}. "
            "Restore that revision, or give another --out."
        )


def load_backbone(settings: Settings, old: RunFolder | None = None) -> TextEncoder:
    """Load the encoder that training starts from: the `old` run's, or else the named one."""
    if old:
        return load_saved(old.finished_model() / "backbone", settings.encoder)
    return load_named(settings)
