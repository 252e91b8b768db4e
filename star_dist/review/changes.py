"""The changes that the page can ask for, and the edits that each of them adds to the run's log."""

from collections.abc import Collection, Sequence
from typing import Any

from pydantic import BaseModel, Field

from star_dist.auditing.sample import audit_edits
from star_dist.errors import InputError
from star_dist.model.rows import RunRows
from star_dist.review.index import Listing
from star_dist.taxonomy.answer_files import (
    LONGEST_NAME,
    NamedAnswer,
    answer_names,
    checked,
    require_names,
)
from star_dist.taxonomy.edits import IGNORE, Audited, Change, Edit, Withdraw, name_key, text_key
from star_dist.taxonomy.record import EditRecord
from star_dist.taxonomy.state import Taxonomy
from star_dist.taxonomy.themes import theme_edits


class Reply(BaseModel):
    row: int = Field(ge=0)
    name: str | None  # None takes the answer back.
    expected: str | None = None  # The answer that the page showed, or "" if it showed none
    passage: str | None = None  # The part of the text that was asked about, under `--several`


class Replies(Listing):
    replies: list[Reply]

    def edits(self, record: EditRecord, texts: Sequence[str]) -> list[Edit]:
        """Return the edits, unless one would replace an answer that the page did not show."""
        taxonomy, names = record.taxonomy, answer_names(record.taxonomy)
        answers, withdrawn = [], []
        for reply, text in zip(self.replies, texts, strict=True):
            earlier = taxonomy.answers.get(text_key(reply.row, text))
            name = names[earlier.id if earlier else None]
            harmless = {"", name_key(reply.expected or ""), name_key(reply.name or "")}
            if reply.expected is not None and name_key(name) not in harmless:
                raise InputError(
                    f"Row {reply.row} has meanwhile been given the answer “{name}”, so nothing "
                    "was saved. Do it again to replace that answer."
                )
            if reply.name or (earlier and earlier.notes):
                answer = NamedAnswer(reply.row, text, reply.name or "")
                answers.append(checked(answer, f"Row {reply.row}"))
            elif earlier:
                withdrawn.append(Withdraw(row=reply.row, text=text))
        require_names(answers, taxonomy.ids_by_name())
        return [*record.resolved(answers), *withdrawn]


class AuditReply(BaseModel):
    row: int = Field(ge=0)
    name: str = Field(pattern=r"\S")

    def edits(self, record: EditRecord, text: str, rows: RunRows) -> list[Audited]:
        answer = checked(NamedAnswer(self.row, text, self.name), f"Row {self.row}")
        return audit_edits([answer], rows, record.taxonomy, lambda _: None)


class CategoryEdit(BaseModel):
    """One of the fields after `ids` is given."""

    ids: list[int] = Field(min_length=1)
    name: str | None = Field(None, max_length=LONGEST_NAME)
    merge_into: int | None = None
    unmerge: bool = False
    ignored: bool | None = None
    theme: str | None = Field(None, max_length=LONGEST_NAME)

    def edits(self, record: EditRecord, listed: Collection[int]) -> list[Edit]:
        """Return the edits. `listed` has the categories that a page would show if opened now."""
        taxonomy = record.taxonomy
        if not {*self.ids, self.merge_into} <= {
            *(record.model.ids if self.unmerge else listed),
            None,
        }:
            raise InputError("That category has meanwhile been merged or emptied. Reload the page.")
        if self.merge_into in self.ids:
            raise InputError("Those are one category already.")
        if self.theme is not None:
            return _moves(self.ids, " ".join(self.theme.split()), record, listed)
        values: dict[str, Any]
        if self.unmerge or self.merge_into is not None:
            values = {"merge_into": self.merge_into}
        elif self.name is None:
            values = {"ignored": self.ignored or None}
        elif name_key(self.name) == IGNORE:
            values = {"ignored": True}
        else:
            _require_free(self.name, set(listed) - set(self.ids), taxonomy, record.model.ids)
            values = {"name": " ".join(self.name.split()) or None, "ignored": None}
        return [
            Change.model_validate({"id": id, "field": field, "value": value})
            for id in self.ids
            for field, value in values.items()
            if taxonomy.fields[field].get(id) != value
        ]


def _moves(ids: list[int], theme: str, record: EditRecord, listed: Collection[int]) -> list[Edit]:
    """Return the edits that give some categories a theme. Moving all of one renames it."""
    taxonomy, model = record.taxonomy, record.model
    own, coarse = taxonomy.own_themes(model), dict(zip(model.ids, model.coarse, strict=True))
    there = [id for id, name in own.items() if name_key(name) == name_key(theme)]
    if len({coarse[id] for id in (*ids, *there)}) > 1:
        raise InputError(
            "A theme stays within one coarse label, and that one is under another. Give another "
            "name."
        )
    # What the page does not list under a theme, such as a merged part, goes with the last that is.
    staying = set(listed) - set(ids) - taxonomy.fields["ignored"].keys()
    emptied = {own.get(id) for id in ids} - {own.get(id) for id in staying}
    wanted = dict.fromkeys([*ids, *(id for id, name in own.items() if name in emptied)], theme)
    return list(theme_edits(wanted, model, taxonomy, taxonomy))


def _require_free(name: str, others: set[int], taxonomy: Taxonomy, taught: list[int]) -> None:
    """Refuse a name that one of the `others` has, or a category that is not yet `taught`."""
    for id in others | (taxonomy.present() - set(taught)):
        if name_key(taxonomy.name(id)) == name_key(name):
            raise InputError(
                "Another category has that name. Merge the two, or give another."
                if id in others
                else "Some of your answers have that name. Apply them and merge the two "
                "categories, or give another."
            )


class Undo(BaseModel):
    entry: int = Field(ge=1)


class Skip(BaseModel):
    row: int = Field(ge=0)


class Division(BaseModel):
    id: int
    into: int
