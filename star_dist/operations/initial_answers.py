"""The answers that `fit` and `tune` start with, from a file or from a column."""

import hashlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from star_dist.categories.taught import key_of
from star_dist.cleaning.cleaner import Cleaner
from star_dist.config import Settings
from star_dist.corpus.reader import Column, Corpus
from star_dist.corpus.source import Source
from star_dist.encoders.loading import TextEncoder
from star_dist.errors import InputError
from star_dist.model.inputs import encoder_inputs
from star_dist.model.rows import RunRows
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.run.prepared import Prepared
from star_dist.run.records import ELSEWHERE, DataRecord
from star_dist.stages.known import NO_ROW, Known
from star_dist.taxonomy.answer_files import (
    NamedAnswer,
    checked,
    require_few,
    require_names,
)
from star_dist.taxonomy.carrying import Predecessor
from star_dist.taxonomy.category_files import Listed, read_answers_and_lists, require_readable
from star_dist.taxonomy.edits import IGNORE, Create, Offered, name_key
from star_dist.taxonomy.record import EditRecord
from star_dist.taxonomy.state import Taxonomy

KNOWN_FIX = "Name the column of known categories with --known."
PLACEHOLDERS = ("n/a", "#n/a", "-", "null", "nan")  # Exports write these for an empty cell.


@dataclass(frozen=True)
class InitialAnswers:
    given: list[NamedAnswer]  # All that the file and the column hold
    answers: list[NamedAnswer]  # Those of them that shape the training
    listed: list[Listed]  # The categories in the file, if it is a list
    predecessor: Predecessor | None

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
        listed: list[Listed] = []
        if file:  # The settings have it without the key that its URI may hold.
            filed, listed = read_answers_and_lists(Source([file]), progress.notice)
            require_readable(listed, settings.columns.embedding is not None)
            filed = [replace(answer, row=None) for answer in filed if answer.text]
            if not (filed or listed):
                raise InputError(f"No row of {settings.answers} has both a text and an answer.")
            answers += filed
        given = list({answer.key: answer for answer in answers}.values())
        predecessor = Predecessor.read(old, progress.notice) if old else None
        taxonomy = predecessor.taxonomy if predecessor else Taxonomy([], {}, 0)
        ids, answered = taxonomy.ids_by_name(), taxonomy.answered
        audited = taxonomy.audited_texts
        require_names(given, ids)
        # The file or the column may still hold what the user has since corrected in the old run.
        answers = [
            answer
            for answer in given
            if answer.name != IGNORE and answer.key not in audited
            if _hash(answer) not in taxonomy.offered
            or answered.get(answer.key, -1) == ids.get(name_key(answer.name))
        ]
        if (given or listed or answered) and not settings.runtime.keep_embeddings:
            raise InputError("A run with answers needs runtime.keep_embeddings, so leave that on.")
        names = len({name_key(answer.name) for answer in answers})
        if names:
            progress.notice(f"Known categories: {names:,}, from {len(answers):,} answers.")
        if not settings.estimates_count and names > settings.category_count:
            raise InputError(
                f"The answers name {names:,} categories, which is more than the "
                f"{settings.category_count:,} to find in all. Give --categories {names} or more."
            )
        return cls(given, answers, listed, predecessor)

    @property
    def fingerprint(self) -> str | None:
        hashes = sorted({*map(_hash, self.given), *self._list_hashes})
        return (
            hashlib.blake2b(ascii(hashes).encode(), digest_size=16).hexdigest() if hashes else None
        )

    def require_same(self, begun: DataRecord, run: RunFolder) -> None:
        if begun.answers != self.fingerprint:
            raise InputError(
                f"{run.root} holds a run that began with other answers. Add new ones with teach. "
                f"Or else: {ELSEWHERE}"
            )

    @property
    def _list_hashes(self) -> list[int]:
        return [key_of(ascii(sorted(self.listed)))] if self.listed else []

    def add_to(self, edits: EditRecord, rows: RunRows, progress: Progress) -> None:
        """Put the answers and the list into the log, less what an earlier run was given."""
        self._add_answers(edits)
        if not edits.taxonomy.offered.issuperset(self._list_hashes):
            from star_dist.teaching.listing import add_list

            edits.add("fit", [Offered(hashes=self._list_hashes)])
            add_list(rows, edits, self.listed, "fit", progress)

    def _add_answers(self, edits: EditRecord) -> None:
        taxonomy = edits.taxonomy
        if not (new := [answer for answer in self.given if _hash(answer) not in taxonomy.offered]):
            return
        names = {name_key(answer.name) for answer in new}
        named = [id for id in taxonomy.found if name_key(taxonomy.first_names[id]) in names]
        created = (Create(id=id, name=taxonomy.first_names[id]) for id in named)
        edits.add("fit", [*created, Offered(hashes=list(map(_hash, new)))])
        edits.add_answers("fit", new)

    def encode(
        self,
        prepared: Prepared,
        backbone: "TextEncoder | None",
        cleaner: Cleaner,
        settings: Settings,
    ) -> None:
        """Write the answers as the workers read them."""
        # Only teaching can tell which of several passages an answer is about.
        read = ((answer, cleaner.passages(answer.text)) for answer in self.answers)
        if not (single := [(answer, own[0].cleaned) for answer, own in read if len(own) == 1]):
            return
        answers = [answer for answer, _ in single]
        names = {name_key(answer.name): answer.name for answer in reversed(answers)}
        codes = {key: code for code, key in enumerate(sorted(names))}
        texts = ["" if answer.row is not None else cleaned for answer, cleaned in single]
        inputs, lengths = np.empty((0, 0)), np.empty(0)
        if backbone and any(texts):
            inputs, lengths = encoder_inputs(
                backbone, settings.encoder.train == "adapter", [*filter(None, texts)]
            )
        Known(
            [names[key] for key in codes],
            np.array([codes[name_key(answer.name)] for answer in answers]),
            np.array([NO_ROW if answer.row is None else answer.row for answer in answers]),
            texts,
            inputs,
            lengths,
        ).save(prepared.known)


def _hash(answer: NamedAnswer) -> int:
    return key_of(f"{answer.key} {name_key(answer.name)}")


def _from_column(source: Source, settings: Settings) -> list[NamedAnswer]:
    column = Column(str(settings.columns.known), KNOWN_FIX)
    answers, first = [], 0
    for table in Corpus.open(source.with_columns(settings.columns), column).named_batches():
        pairs = zip(table["text"].to_pylist(), table["label"].to_pylist(), strict=True)
        answers += [
            checked(NamedAnswer(row, text, name), f"Row {row + 1:,} of the column {column.name!r}")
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
