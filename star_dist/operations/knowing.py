"""The answers that `fit` and `tune` start with: from a file, from a column, or from an old run."""

import hashlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from star_dist.cleaning.cleaner import Cleaner
from star_dist.config import Settings
from star_dist.corpus.reader import Column, Corpus
from star_dist.corpus.source import Source
from star_dist.errors import InputError
from star_dist.model.rows import RunRows
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.run.prepared import Prepared
from star_dist.run.records import ELSEWHERE, DataRecord, RunRecord
from star_dist.stages.known import NO_ROW, Known
from star_dist.teaching.answers import (
    IGNORE,
    Answer,
    checked,
    combined,
    marks_of,
    name_key,
    read_answers,
    read_stored,
    require_few,
    write_stored,
)
from star_dist.teaching.memory import Memory

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone

KNOWN_FIX = "Name the column of known categories with --known."
PLACEHOLDERS = ("n/a", "#n/a", "-", "null", "nan")  # Exports write these for an empty cell.


@dataclass(frozen=True)
class Given:
    answers: list[Answer]  # These shape the training.
    later: list[Answer]  # These are only taught after it: the old run's, and those that ignore.
    marks: list[int]  # Of all that the file and the column hold

    @classmethod
    def read(
        cls,
        source: Source,
        file: str | None,
        settings: Settings,
        old: RunFolder | None,
        progress: Progress,
    ) -> Self:
        """Read and check the answers. A file's go by their texts: its rows may be any run's."""
        answers = _from_column(source, settings) if settings.columns.known else []
        if file:  # The settings have it without the key that its URI may hold.
            filed = read_answers(Source([file]), progress.notice)
            if not (filed := [replace(answer, row=None) for answer in filed if answer.text]):
                raise InputError(f"No row of {settings.answers} has both a text and an answer.")
            answers += filed
        inherited = read_stored(old.answers) if old else []
        inherited = [replace(answer, row=None) for answer in inherited if answer.text]
        answers = combined(answers, None, progress.notice)
        marks = sorted(marks_of(answers))
        # The file or the column may still hold what the user has since corrected in the old run.
        withdrawn = set(Memory.read(old).given) - marks_of(inherited) if old else set()
        answers = [answer for answer in answers if not marks_of([answer]) & withdrawn]
        later = [*inherited, *(answer for answer in answers if answer.name == IGNORE)]
        answers = [answer for answer in answers if answer.name != IGNORE]
        if (marks or inherited) and not settings.runtime.keep_embeddings:
            raise InputError("A run with answers needs runtime.keep_embeddings, so leave that on.")
        names = len({name_key(answer.name) for answer in answers})
        if names:
            progress.notice(f"Known categories: {names:,}, from {len(answers):,} answers.")
        if not settings.estimates_count and names > settings.category_count:
            raise InputError(
                f"The answers name {names:,} categories, which is more than the "
                f"{settings.category_count:,} to find in all. Give --categories {names} or more."
            )
        if old and Memory.read(old).splits:
            progress.notice(
                "The old run's splits are not made again. A part keeps its id and name if the new "
                "run finds it, which a larger --categories helps with."
            )
        return cls(answers, later, marks)

    @property
    def fingerprint(self) -> str | None:
        digest = hashlib.blake2b(ascii(self.marks).encode(), digest_size=16).hexdigest()
        return digest if self.marks else None

    def require_same(self, begun: DataRecord, run: RunFolder) -> None:
        if begun.answers != self.fingerprint:
            raise InputError(
                f"{run.root} holds a run that began with other answers. Add new ones with teach. "
                f"Or else: {ELSEWHERE}"
            )

    def store(self, run: RunFolder) -> None:
        """Start the run's answers.csv. From then on it is the user's."""
        if (self.answers or self.later) and not run.answers.is_file():
            write_stored(run.answers, combined([*self.later, *self.answers], None, lambda _: None))

    def encode(
        self, prepared: Prepared, backbone: "Backbone | None", cleaner: Cleaner, settings: Settings
    ) -> None:
        """Write the answers as the workers read them."""
        if not self.answers:
            return
        names = {name_key(answer.name): answer.name for answer in reversed(self.answers)}
        codes = {key: code for code, key in enumerate(sorted(names))}
        texts = ["" if a.row is not None else cleaner.clean(a.text) for a in self.answers]
        inputs, lengths = np.empty((0, 0)), np.empty(0)
        if backbone and any(texts):
            inputs, lengths = backbone.inputs(
                [*filter(None, texts)], settings.encoder.train == "adapter"
            )
        Known(
            [names[key] for key in codes],
            np.array([codes[name_key(answer.name)] for answer in self.answers]),
            np.array([NO_ROW if answer.row is None else answer.row for answer in self.answers]),
            texts,
            inputs,
            lengths,
        ).save(prepared.known)


def teach_given(
    given: Given, run: RunFolder, record: RunRecord, old: RunFolder | None, progress: Progress
) -> None:
    """Teach a new model the run's answers, so that each answered text has its own."""
    if not (given.marks or run.answers.is_file()):
        return
    from star_dist.teaching.teacher import Teacher

    # Names keep their ids, and no id of the old run's is given out again.
    memory = Memory.read(old or run)
    Memory(ids=memory.ids, next_id=memory.next_id, given=given.marks).save(run)
    outcome = Teacher(RunRows(run, record), progress).teach()
    if changes := run.read_changes():  # The answers may have brought an old category back.
        back = {entry["id"] for entry in outcome.appeared} & {e["id"] for e in changes["vanished"]}
        vanished = [entry for entry in changes["vanished"] if entry["id"] not in back]
        run.changes.write_json(
            {**changes, "kept": [*changes["kept"], *sorted(back)], "vanished": vanished}
        )
    progress.notice(f"Answers applied, which answers.csv holds: {outcome.answers:,}.")


def _from_column(source: Source, settings: Settings) -> list[Answer]:
    column = Column(str(settings.columns.known), KNOWN_FIX)
    answers, first = [], 0
    for table in Corpus.open(source.with_columns(settings.columns), column).named_batches():
        pairs = zip(table["text"].to_pylist(), table["label"].to_pylist(), strict=True)
        answers += [
            checked(Answer(row, text, name), f"Row {row + 1:,} of the column {column.name!r}")
            for row, (text, name) in enumerate(pairs, start=first)
            if text is not None and name is not None and name.casefold() not in PLACEHOLDERS
        ]
        first += len(table)
        require_few(len(answers))
    if not answers:
        raise InputError(
            f"The column {column.name!r} is empty in every row that has a text. {KNOWN_FIX}"
        )
    return answers
