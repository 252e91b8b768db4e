"""Any sequence of edits, undos, stale saves, kills, recuts and refreshes, against a plain model.

The run is a real one on vectors. Only its report is left out, which would take most of the time.
"""

import copy
import csv
import functools
import shutil
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from pyarrow import parquet as pq

import star_dist
from star_dist import operations
from star_dist.operations import publishing
from star_dist.progress import Progress
from star_dist.review.changes import CategoryEdit, Replies, Reply, Undo
from star_dist.review.session import Session
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from tests.helpers import blobs, categories_of, edit_names

ROWS, IGNORE, QUIET = 120, "(ignore)", Progress(quiet=True)
VECTORS, COARSE, _ = blobs(ROWS)
DATA = pa.table({"text": [f"text {n}" for n in range(ROWS)], "vec": [*VECTORS], "coarse": COARSE})
OPTIONS = {"embedding": "vec", "settings": {"training.epochs": 0}, "quiet": True}
picks, rows = st.integers(0, 50), st.integers(0, 11)


@dataclass
class Reference:
    """What the user has decided, in dictionaries."""

    names: dict
    answers: dict = field(default_factory=dict)
    merges: dict = field(default_factory=dict)
    descriptions: dict = field(default_factory=dict)
    ignored: set = field(default_factory=set)
    made: set = field(default_factory=set)  # These exist only while they have an answer.
    themes: dict = field(default_factory=dict)  # Each category's own, by name

    def exists(self, id):
        return id not in self.made or id in self.answers.values()

    def chain(self, id):
        return [id, *self.chain(self.merges[id])] if id in self.merges else [id]

    def target(self, id):
        return [own for own in self.chain(id) if self.exists(own)][-1]

    def shown(self, id):
        return IGNORE if id in self.ignored else self.names[id]

    def theme(self, id):
        return None if id in self.ignored else self.themes[id]

    def answer(self, row, id):
        if row not in self.answers or self.target(self.answers[row]) != id:
            self.answers[row] = id


class KilledError(BaseException):
    pass


class Editing(RuleBasedStateMachine):
    def __init__(self, first, folders, patch):
        super().__init__()
        self.folder, self.patch, self.count = folders.mktemp("sequence"), patch, 0
        self.open(shutil.copytree(first, self.folder / "run"))
        self.expected = Reference({id: own["name"] for id, own in categories_of(self.run).items()})
        self.apply()

    def open(self, run):
        self.run, self.page, self.undos, self.stale = run, Session(str(run)), [], {}

    def new_name(self):
        self.count += 1
        return f"name {self.count}"

    def pick(self, number, unignored=False):
        """Return one of the categories that the page lists."""
        ids = [own["id"] for own in self.page.overview()["categories"]]
        ids = [id for id in ids if self.expected.exists(id) and self.expected.target(id) == id]
        ids = [id for id in ids if not unignored or id not in self.expected.ignored]
        return ids[number % len(ids)] if ids else None

    def named(self, number, is_new):
        """Return an answer's name, and a function that gives its id once it has been saved."""
        if not is_new and (id := self.pick(number, unignored=True)) is not None:
            return self.expected.names[id], lambda: id
        name = self.new_name()

        def made():
            taxonomy = publishing.EditRecord(self.page._run, rows=self.page._rows).taxonomy
            (id,) = (id for id, own in taxonomy.first_names.items() if own == name)
            assert id not in self.expected.names
            self.expected.names[id] = name
            self.expected.made.add(id)
            return id

        return name, made

    def on_page(self, action, request):
        before = copy.deepcopy(self.expected)
        if entry := action(request)["entry"]:
            self.undos.append((entry, before))

    def killed(self, writes, command):
        """Run `command`, and end it just before one of its writes. Return whether it was ended."""
        writing, left = Location.writing, iter(range(writes))

        def failing(file):
            if not file.name.startswith(".lock") and next(left, None) is None:
                raise KilledError
            return writing(file)

        with self.patch.context() as patch, suppress(KilledError):
            patch.setattr(Location, "writing", failing)
            command()
            return False
        return True

    @rule(row=rows, number=picks, is_new=st.booleans())
    def answer_on_the_page(self, row, number, is_new):
        name, id = self.named(number, is_new)
        self.on_page(self.page.answer, Replies(replies=[Reply(row=row, name=name)]))
        self.expected.answer(row, id())

    @rule(row=rows)
    def take_an_answer_back(self, row):
        self.on_page(self.page.answer, Replies(replies=[Reply(row=row, name=None)]))
        self.expected.answers.pop(row, None)

    @rule(row=rows, number=picks, is_new=st.booleans(), writes=st.integers(0, 16))
    def teach_a_file(self, row, number, is_new, writes):
        name, id = self.named(number, is_new)
        answers = {"text": [f"text {row}"], "answer": [name]}
        if self.killed(writes, lambda: star_dist.teach(self.run, answers, quiet=True)):
            star_dist.teach(self.run, answers, quiet=True)
        self.expected.answer(row, id())
        self.undos = []

    @rule(number=picks, in_file=st.booleans())
    def rename(self, number, in_file):
        id, name = self.pick(number), self.new_name()
        if in_file:
            edit_names(self.run, {id: {"name": name, "description": name}})
            self.expected.descriptions[id], self.undos = name, []
        else:
            self.on_page(self.page.edit, CategoryEdit(ids=[id], name=name))
        self.expected.names[id] = name
        self.expected.ignored.discard(id)

    @rule(one=picks, other=picks)
    def merge(self, one, other):
        id, into = self.pick(one), self.pick(other)
        if id not in self.expected.chain(into):
            self.on_page(self.page.edit, CategoryEdit(ids=[id], merge_into=into))
            self.expected.merges[id] = into

    @rule(number=picks)
    def ignore_or_bring_back(self, number):
        ignored = (id := self.pick(number)) not in self.expected.ignored
        self.on_page(self.page.edit, CategoryEdit(ids=[id], ignored=ignored))
        self.expected.ignored ^= {id}

    def record(self):
        return publishing.EditRecord(self.page._run, rows=self.page._rows)

    @rule(
        one=picks,
        other=picks,
        kind=st.sampled_from(["move", "new", "rename"]),
        in_file=st.booleans(),
    )
    def change_a_theme(self, one, other, kind, in_file):
        self.apply()
        themes, listed = self.expected.themes, categories_of(self.run)
        if (id := self.pick(one, unignored=True)) is None:
            return
        shown = [own for own in listed if listed[own]["theme"]]
        siblings = [own for own in shown if listed[own]["coarse"] == listed[id]["coarse"]]
        name = themes[siblings[other % len(siblings)]] if kind == "move" else self.new_name()
        whole = [own for own in self.record().model.ids if themes.get(own) == themes[id]]
        ids = whole if kind == "rename" else [id]
        if in_file:
            edit_names(self.run, {own: {"theme": name} for own in ids})
            self.undos = []
        else:
            ids = [own for own in ids if own in shown]
            self.on_page(self.page.edit, CategoryEdit(ids=ids, theme=name))
            ids = ids if set(whole) & set(shown) - set(ids) else whole
        themes.update(dict.fromkeys(ids, name))

    @rule(count=st.integers(3, 5), writes=st.integers(0, 40))
    def recut_into_other_themes(self, count, writes):
        self.apply()
        new, before = self.folder / self.new_name(), pq.read_table(self.run / "assignments")
        recut = functools.partial(operations.recut, str(self.run), str(new), None, QUIET, count)
        self.killed(writes, recut)
        if not ((record := RunFolder(Location.parse(new)).record()) and record.finished):
            recut()
        assert pq.read_table(new / "assignments").drop("theme").equals(before.drop("theme"))
        counted = [own for own in categories_of(new).values() if own["name"] != IGNORE]
        assert len({own["theme"] for own in counted}) == min(count, len(counted))
        self.open(new)
        self.expected.themes = {}
        self.apply()

    @precondition(lambda self: self.undos)
    @rule()
    def undo(self):
        entry, before = self.undos.pop()
        self.page.undo(Undo(entry=entry))
        before.names, before.made = self.expected.names | before.names, self.expected.made
        self.expected = before

    @rule(number=picks, writes=st.integers(0, 16))
    def split(self, number, writes):
        self.apply()
        id, before = self.pick(number), categories_of(self.run)
        if before[id]["size"] < 12 or id in self.expected.made:
            return
        if self.killed(writes, lambda: operations.split(str(self.run), id, 2, QUIET)):
            operations.split(str(self.run), id, 2, QUIET)
        (part,) = (own for own in categories_of(self.run).values() if own["id"] not in before)
        assert part["id"] not in self.expected.names
        assert part["theme"] in (before[id]["theme"], self.expected.themes[id])
        self.expected.names[part["id"]], self.undos = part["name"], []

    @rule()
    def open_the_files_in_a_spreadsheet(self):
        self.apply()
        for file in self.run.glob("[an]*s.csv"):
            with file.open(encoding="utf-8-sig", newline="") as stream:
                self.stale[file.name] = list(csv.reader(stream))

    @precondition(lambda self: self.stale)
    @rule(row=st.integers(12, ROWS - 1), number=picks)
    def save_them_with_one_change(self, row, number):
        self.apply()
        id, description = self.pick(number, unignored=True), self.new_name()
        for line in self.stale["names.csv"]:
            if line[0] == str(id):
                line[3] = self.expected.descriptions[id] = description
        if "answers.csv" in self.stale and id is not None and row not in self.expected.answers:
            self.stale["answers.csv"].append([row, "", self.expected.names[id], ""])
            self.expected.answer(row, id)
        for name, lines in self.stale.items():
            with (self.run / name).open("w", newline="") as stream:
                csv.writer(stream).writerows(lines)
        self.stale, self.undos = {}, []

    @rule(is_recut=st.booleans(), more=st.integers(0, 2))
    def make_a_new_run(self, is_recut, more):
        old, new = self.expected, self.folder / self.new_name()
        count = len(publishing.EditRecord(self.page._run).taxonomy.found) + more
        self.apply()
        listed = {id for own in categories_of(self.run).values() for id in own.get("merged", [])}
        listed = {id for id in listed if id not in old.made} | categories_of(self.run).keys()
        if is_recut:
            operations.recut(str(self.run), str(new), count, QUIET)
        else:
            star_dist.fit(DATA.take([*range(ROWS), 0]), new, count, start_from=self.run, **OPTIONS)
        self.open(new)
        taxonomy = publishing.EditRecord(self.page._run).taxonomy
        edited = {id for id in listed if old.names[id].startswith("name ")} | old.ignored & listed
        assert {old.target(id) for id in edited} <= categories_of(new).keys()
        if not (new / "changes.json").exists():  # A run with no edits is cut anew.
            self.expected = old = Reference({})
        old.names = taxonomy.first_names | old.names
        old.made = old.names.keys() - set(taxonomy.found)
        assert all(own["size"] for own in categories_of(new).values())
        self.apply()

    @rule()
    def apply(self):
        operations.teach(str(self.run), None, QUIET)
        expected, categories = self.expected, categories_of(self.run)
        assigned = pq.read_table(self.run / "assignments")[:ROWS].to_pydict()
        # A category that is new, or that comes back, is told its theme. Any other keeps its own.
        record = self.record()
        own = record.taxonomy.own_themes(record.model)
        expected.themes = {id: expected.themes.get(id, name) for id, name in own.items()}
        assert assigned["theme"] == [expected.theme(id) for id in assigned["category"]]
        labels = {(own["theme"], own["coarse"]) for own in categories.values() if own["theme"]}
        assert len(labels) == len(dict(labels))
        for row, id in expected.answers.items():
            assert assigned["category"][row] == expected.target(id)
        assert assigned["name"] == [expected.shown(id) for id in assigned["category"]]
        for id, category in categories.items():
            assert (expected.target(id), category["name"]) == (id, expected.shown(id))
            assert category["description"] == expected.descriptions.get(id)
            assert all(expected.target(part) == id for part in category.get("merged", []))
        alone = star_dist.load(self.run / "model").predict(DATA)
        assert alone["name"].to_pylist() == assigned["name"]
        assert alone["theme"].to_pylist() == assigned["theme"]

    @invariant()
    def the_page_counts_every_answer(self):
        assert self.page.changes()["answers"] == len(self.expected.answers)

    def teardown(self):
        self.apply()


@pytest.mark.parametrize("sequences", [4, pytest.param(16, marks=pytest.mark.slow)])
def test_any_sequence_ends_as_the_reference_says(sequences, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(publishing, "write_report", lambda *_: None)
    monkeypatch.setattr(publishing.Overview, "points", lambda _: None)
    star_dist.fit(DATA, first := tmp_path_factory.mktemp("first") / "run", 6, themes=4, **OPTIONS)
    chosen = settings(
        max_examples=sequences,
        stateful_step_count=20,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(
        lambda: Editing(first, tmp_path_factory, monkeypatch), settings=chosen
    )
