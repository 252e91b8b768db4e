"""The taxonomy: what follows from a run's found categories and the log of its edits."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from star_dist.categories.catalog import Catalog
from star_dist.taxonomy.edits import (
    IGNORE,
    Answer,
    Apply,
    Audited,
    Change,
    Create,
    Edit,
    Entry,
    Group,
    NameTheme,
    Offered,
    Split,
    TakeBack,
    TextKey,
    Title,
    Unsplit,
    Withdraw,
    name_key,
    text_key,
)


class Division(NamedTuple):
    split: Split
    round: int


@dataclass
class Taxonomy:
    """Names, merges, themes, answers and splits. `teaching/learning.py` learns the last two.

    A category that answers made exists only while it has an answer. Its other edits wait for it.
    """

    found: list[int]
    first_names: dict[int, str]  # This has every category that there has been.
    next_id: int
    created: set[int] = field(default_factory=set)  # The user gave these their first names.
    listed: set[int] = field(default_factory=set)  # These came in a file of categories.
    former_names: dict[str, int] = field(default_factory=dict)  # By `name_key`
    fields: dict[str, dict[int, Any]] = field(default_factory=lambda: defaultdict(dict))
    found_themes: dict[int, int] = field(default_factory=dict)  # By category
    first_theme_names: dict[int, str] = field(default_factory=dict)  # Of every theme there has been
    theme_names: dict[int, str] = field(default_factory=dict)  # From a person or a language model
    title: str = ""
    answers: dict[TextKey, Answer] = field(default_factory=dict)
    rounds: dict[TextKey, int] = field(default_factory=dict)  # Of each answer
    audited: dict[int, Audited] = field(default_factory=dict)  # By number
    divisions: list[Division] = field(default_factory=list)
    offered: set[int] = field(default_factory=set)
    round: int = 0  # Each `Apply` ends one, and each split has one to itself.

    @classmethod
    def replay(cls, model: Catalog, entries: Sequence[Entry]) -> Self:
        """Return the taxonomy of the `model`'s found categories, after the `entries`."""
        names = dict(zip(model.ids, model.names, strict=True))
        taxonomy, undone = cls(model.ids[: model.found], names, model.next_id), set[int]()
        for number, entry in reversed(list(enumerate(entries, start=1))):
            if number not in undone:
                undone.update(edit.entry for edit in entry.edits if isinstance(edit, TakeBack))
        for number, entry in enumerate(entries, start=1):
            for edit in entry.edits:
                taxonomy._register(edit) if number in undone else taxonomy.apply(edit)
        return taxonomy

    def apply(self, edit: Edit) -> None:
        """Make one edit. `TakeBack` needs a replay instead."""
        self._register(edit)
        match edit:
            case Change(field="merge_into", value=int(into)) if edit.id in self._chain(into):
                pass  # Taking back an entry can make a later merge go round in a circle.
            case Change(value=None):
                self.fields[edit.field].pop(edit.id, None)
            case Change():
                self.fields[edit.field][edit.id] = edit.value
                if edit.field == "name":
                    self.former_names[name_key(str(edit.value))] = edit.id
            case Group():
                self.found_themes = ({} if edit.replaces else self.found_themes) | edit.themes
            case NameTheme(name=str(name)):
                self.theme_names[edit.theme] = name
            case NameTheme():
                self.theme_names.pop(edit.theme, None)
            case Title():
                self.title = edit.lines
            case Answer():
                earlier = self.answers.get(key := text_key(edit.row, edit.text))
                if earlier is None or earlier.id != edit.id:
                    self.rounds[key] = self.round
                if earlier and edit.notes is None:
                    edit = edit.model_copy(update={"notes": earlier.notes})
                self.answers[key] = edit
            case Withdraw():
                self.answers.pop(text_key(edit.row, edit.text), None)
            case Audited():
                self.audited[edit.number] = edit
            case Split():
                self.divisions.append(Division(edit, self.round + 1))
                self.round += 2
            case Unsplit():
                undone = {edit.id}
                for split, _ in self.divisions:
                    undone.update(split.ids if split.ids[0] in undone else ())
                self.divisions = [own for own in self.divisions if own.split.ids[0] not in undone]
            case Apply():
                self.round += 1
            case Offered():
                self.offered.update(edit.hashes)

    def _register(self, edit: Edit) -> None:
        names = {}
        if isinstance(edit, Create):
            names = {edit.id: edit.name}
            self.created.add(edit.id)
            self.listed.update([edit.id] * edit.is_listed)
        elif isinstance(edit, Split):
            names = dict(zip(edit.ids[1:], edit.names, strict=True))
        elif isinstance(edit, Group):
            self.first_theme_names |= edit.names
        elif isinstance(edit, NameTheme) and edit.name:
            self.first_theme_names.setdefault(edit.theme, edit.name)
        self.first_names |= names
        self.next_id = max([self.next_id, *(id + 1 for id in names)])

    @property
    def answered(self) -> dict[TextKey, int]:
        """Return the category of each text that has an answer."""
        return {key: answer.id for key, answer in self.answers.items() if answer.id is not None}

    @property
    def certain(self) -> dict[TextKey, int]:
        """Return the answers that a person gave. Those of a model or a list may be wrong."""
        return {key: id for key, id in self.answered.items() if not self.answers[key].origin}

    @property
    def audited_texts(self) -> set[TextKey]:
        return {text_key(own.row, own.text) for own in self.audited.values()}

    @property
    def audited_rows(self) -> list[int]:
        return [own.row for own in self.audited.values() if own.row is not None]

    @property
    def teaching_answers(self) -> dict[TextKey, int]:
        """Return the answers that move other texts. An audited text only gets its own."""
        audited = self.audited_texts
        return {key: id for key, id in self.answered.items() if key not in audited}

    def standing_divisions(self) -> list[Division]:
        """Return the splits of the categories that exist."""
        present, standing = {*self.found, *self.answered.values()}, []
        for division in self.divisions:
            if division.split.ids[0] in present:
                present.update(division.split.ids)
                standing.append(division)
        return standing

    def present(self) -> set[int]:
        """Return the categories that the model has once every answer is applied."""
        parts = (id for split, _ in self.standing_divisions() for id in split.ids)
        return {*self.found, *self.answered.values(), *parts}

    def name(self, id: int) -> str:
        """Return a category's own name, whether or not it is merged or ignored."""
        return self.fields["name"].get(id) or self.first_names[id]

    def names(self) -> list[str]:
        """Return the names that a new category may not get from its texts."""
        return [*self.first_names.values(), *self.fields["name"].values()]

    def shown_name(self, id: int) -> str:
        return IGNORE if id in self.fields["ignored"] else self.name(id)

    def has_users_name(self, id: int) -> bool:
        return id in self.created or id in self.fields["name"] or id in self.fields["ignored"]

    def target(self, id: int, among: Collection[int]) -> int:
        """Return the category `among` some that `id` has become a part of, or else itself."""
        return next((own for own in reversed(self._chain(id)) if own in among), id)

    def _chain(self, id: int) -> list[int]:
        chain = [id]
        while (into := self.fields["merge_into"].get(chain[-1])) is not None:
            chain.append(into)
        return chain

    def ids_by_name(self) -> dict[str, int]:
        """Return the category that each `name_key` stands for. A present name comes first."""
        present, merged = self.present(), self.fields["merge_into"]
        ids = {name_key(name): id for id, name in self.first_names.items()} | self.former_names
        ids.pop(IGNORE, None)
        for id in sorted(self.first_names, key=lambda id: (id in present, id not in merged, -id)):
            ids[name_key(self.name(id))] = id
        return ids

    def theme(self, id: int) -> int | None:
        """Return the number of a category's own theme, whether or not it is merged or ignored."""
        return self.fields["theme"].get(id, self.found_themes.get(id))

    def own_themes(self, model: Catalog) -> dict[int, str]:
        """Return the name of each category's own theme, for those that have one.

        No theme spans coarse labels. A name belongs to the label that had it first, and under any
        other it gets that label after it.
        """
        coarse, moved = dict(zip(model.ids, model.coarse, strict=True)), self.fields["theme"]
        first = sorted(self.found_themes, key=lambda id: self.found_themes[id] in self.theme_names)
        owners, names = dict[str, tuple[str | None, str]](), {}
        for id in (*(id for id in first if id not in moved), *moved):
            if id in coarse and (theme := self.theme(id)) is not None:
                name = self.theme_names.get(theme) or self.first_theme_names[theme]
                while owners.setdefault(name_key(name), (coarse[id], name))[0] != coarse[id]:
                    name = f"{name} ({coarse[id] or 'no label'})"
                names[id] = owners[name_key(name)][1]
        return names

    def edited(self, model: Catalog) -> Catalog:
        """Return `model` with the names, merges and themes. Merged parts keep their centroids."""
        coarse = dict(zip(model.ids, model.coarse, strict=True))
        ids = [self.target(id, coarse) for id in model.ids]
        names = list(map(self.shown_name, ids))
        own, pairs = self.own_themes(model), zip(ids, map(name_key, names), strict=True)
        themes = [None if name == IGNORE else own.get(id) for id, name in pairs] if own else None
        model = replace(model, own_labels=model.coarse, themes=themes)
        return replace(model, ids=ids, names=names, coarse=[coarse[id] for id in ids])

    def described(self, parts: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Return the entries of categories.json, given one for each of the model's categories."""
        entries = {part["id"]: part for part in parts}
        descriptions = self.fields["description"]
        wholes = {
            id: {**entry, "name": self.shown_name(id), "description": descriptions.get(id)}
            for id, entry in entries.items()
            if self.target(id, entries) == id
        }
        for id in (id for id in entries if id not in wholes):
            whole, part = wholes[self.target(id, entries)], entries[id]
            whole["merged"] = [*whole.get("merged", []), id]
            whole["size"] += part["size"]
            for key in ("keywords", "examples"):
                whole[key] = list(dict.fromkeys([*whole.get(key, []), *part.get(key, [])]))
        return list(wholes.values())

    def changes_since(self, earlier: Self) -> int:
        """Count the answers, audited rows, splits and other edits that differ."""
        sides = [
            [
                own.answered,
                own.audited,
                {split.ids[1]: split.ids for split, _ in own.divisions},
                *(own.fields[name] for name in ("name", "description", "merge_into", "ignored")),
                own.fields["theme"],
                own.theme_names,
            ]
            for own in (self, earlier)
        ]
        pairs = zip(*sides, strict=True)
        return sum(one.get(key) != other.get(key) for one, other in pairs for key in one | other)
