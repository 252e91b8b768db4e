"""`teach --llm`: the rounds of questions and answers, with a language model in the user's place."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from star_dist.endpoints import AT_ONCE, OutageError, side_by_side
from star_dist.errors import InputError, StarDistError
from star_dist.model.rows import RunRows
from star_dist.naming.chats import Chat, open_chat
from star_dist.naming.labelling import FIELDS
from star_dist.naming.replies import BadReplyError
from star_dist.operations.publishing import learn, publish, save
from star_dist.progress import Progress
from star_dist.report.privacy import read_privacy
from star_dist.run.folder import RunFolder, read_part
from star_dist.taxonomy.answer_files import MOST_ANSWERS, NamedAnswer
from star_dist.taxonomy.edits import Answer, Edit, Withdraw, text_key
from star_dist.taxonomy.record import EditRecord
from star_dist.taxonomy.results import Results
from star_dist.teaching.answerer import Answerer

DEFAULT_COUNT, DEFAULT_PER_CATEGORY = 1000, 5
GROWTH = 0.5  # A later round has this share of the questions so far, as each takes time to learn.
# Two rounds in a row end it if each moves less than this share of the texts with so many questions.
FEWEST_MOVED, PER_QUESTIONS = 0.01, 100
MOST_UNUSABLE = 20  # In a row


@dataclass(frozen=True)
class Labeller:
    """The language model that answers, and what it is asked for."""

    llm: str | None = None
    url: str | None = None
    goal: str | None = None
    count: int | None = None
    forgets: bool = False  # Whether all earlier model-labelled answers are taken back first

    def check(self, rows: RunRows) -> None:
        if not self.llm and (self.url or self.goal or self.count is not None):
            raise InputError("--llm-url, --goal and --count need --llm, with the model's name.")
        if self.count is not None and not 1 <= self.count <= MOST_ANSWERS:
            raise InputError(f"--count takes a number from 1 to {MOST_ANSWERS:,}.")
        if self.url and read_privacy(rows.run) == "none":
            raise InputError(
                "This run hands on no texts, as report --texts none has chosen. Leave out "
                "--llm-url, or allow masked texts with report --texts masked."
            )


NO_LABELLER = Labeller()


class Unfinished(BaseModel):
    """replies.json, from which a command that was cut off goes on."""

    goal: str | None = None
    forgotten_for: str | None = None  # The model for which the earlier answers were taken back
    asked: int = 0  # In the rounds that are in the log
    unusable: list[int] = []  # The slots whose replies were of no use
    moved: list[float] = []  # The share of the texts that each round has moved, per `PER_QUESTIONS`
    questions: list[int] = []  # The slots of this round
    replies: dict[int, str | None] = {}  # Theirs so far, by slot


def _unfinished(run: RunFolder) -> Unfinished | None:
    return read_part(run.replies, Unfinished.model_validate_json) if run.replies.is_file() else None


def forget_answers(edits: EditRecord, labeller: Labeller, progress: Progress) -> None:
    """Take back the model-labelled answers, unless this command did so before it was cut off."""
    state = _unfinished(edits.run) if labeller.llm else None
    if state and (state.forgotten_for, state.goal) == (labeller.llm, labeller.goal):
        return
    edits.run.replies.delete()
    replaced = {
        text_key(edit.row, edit.text): edit
        for entry in edits.entries
        for edit in entry.edits
        if isinstance(edit, Withdraw) or (isinstance(edit, Answer) and edit.origin != "llm")
    }
    withdrawals: list[Edit] = []
    for key, answer in edits.taxonomy.answers.items():
        if answer.origin != "llm":
            continue
        if isinstance(earlier := replaced.get(key), Answer) and earlier.origin == "list":
            withdrawals.append(earlier.model_copy(update={"notes": None}))
        elif answer.notes:  # Its text stays in answers.csv.
            withdrawals.append(answer.model_copy(update={"id": None, "origin": None}))
        else:
            withdrawals.append(Withdraw(row=answer.row, text=answer.text))
    edits.add("teach", withdrawals)
    progress.notice(f"Model-labelled answers taken back: {len(withdrawals):,}.")


Choose = Callable[[Results, int, list[int]], list[int]]
"""Returns up to so many slots to ask about, other than some."""


def answer_in_rounds(
    rows: RunRows, edits: EditRecord, labeller: Labeller, choose: Choose, progress: Progress
) -> EditRecord:
    """Return the edits with the model's answers, all learned. The caller holds the lock."""
    from star_dist.teaching.questions import FEWEST_BY_DEFAULT, MOST_QUESTIONS

    chat = open_chat(labeller.llm, labeller.url, progress, FIELDS)
    if (state := _unfinished(rows.run)) and state.goal != labeller.goal:
        progress.notice("The goal has changed, so the interrupted round starts again.")
    if not state or state.goal != labeller.goal:
        forgotten_for = labeller.llm if labeller.forgets else None
        state = Unfinished(goal=labeller.goal, forgotten_for=forgotten_for)
    edits = learn(rows, edits, progress)
    count = labeller.count or max(DEFAULT_COUNT, DEFAULT_PER_CATEGORY * edits.model.found)
    left = max(0, min(count - state.asked - len(state.replies), len(rows.first_rows)))
    progress.notice(f"{labeller.llm} gets up to {left:,} requests, each with one masked text.")
    session = _Session(rows, chat, labeller, state, progress)
    while True:
        results = Results(rows, edits.model, edits.taxonomy)
        if len(state.moved) > 2 and max(state.moved[-2:]) < FEWEST_MOVED:
            progress.notice(
                f"More answers no longer pay: two rounds have each moved under {FEWEST_MOVED:.0%} "
                f"of the texts for {PER_QUESTIONS} questions."
            )
            break
        size = max(edits.model.found, FEWEST_BY_DEFAULT, int(GROWTH * state.asked))
        size = min(size, MOST_QUESTIONS, count - state.asked)
        if not state.questions and size > 0:
            state.questions = choose(results, size, state.unusable)
        if not state.questions:
            break
        edits = session.round(results, size)
    rows.run.replies.delete()
    if state.asked and len(state.unusable) == state.asked:
        raise StarDistError("No reply could be used. The notices say why. Try another --llm.")
    return edits


@dataclass
class _Session:
    rows: RunRows
    chat: Chat
    labeller: Labeller
    state: Unfinished
    progress: Progress

    def round(self, results: Results, size: int) -> EditRecord:
        """Ask what is left of the round's questions, and learn from all of its replies."""
        rows, state, progress, before = self.rows, self.state, self.progress, results.slot_ids
        texts = rows.quotes(np.array(state.questions))["text"].to_pylist()
        if not any(texts):
            raise InputError(
                "This run has only vectors, and no texts for a language model to read."
            )
        answerer = Answerer(
            results, self.chat, self.labeller.goal, dict(zip(state.questions, texts, strict=True))
        )
        try:
            self._ask(answerer, size)
        except (InputError, OutageError) as error:  # A key can expire half-way.
            publish(rows, self._logged(answerer), progress)
            raise type(error)(
                f"{error} The answers so far are saved and applied. Repeat the command to go on."
            ) from None
        edits = learn(rows, self._logged(answerer), progress)
        moved = Results(rows, edits.model, edits.taxonomy).slot_ids != before
        state.moved.append(float(moved.mean()) / max(1, len(texts) / PER_QUESTIONS))
        state.questions = []
        self._save()
        progress.notice(
            f"Round {len(state.moved)}: {state.asked:,} questions so far, and "
            f"{moved.mean():.1%} of the texts moved."
        )
        return edits

    def _ask(self, answerer: Answerer, size: int) -> None:
        state, problems, latest = self.state, Counter[str](), list[int]()

        def keep(replies: list[tuple[int, str | BadReplyError]]) -> None:
            for slot, reply in replies:
                state.replies[slot] = reply if isinstance(reply, str) else None
                if isinstance(reply, str):
                    latest.clear()
                else:
                    problems[str(reply)] += 1
                    latest.append(slot)
            self._save()
            self.progress.advance(len(state.replies), size)

        for name in filter(None, state.replies.values()):
            answerer.note(name)
        waiting = [slot for slot in state.questions if slot not in state.replies]
        waiting = waiting[: max(0, size - len(state.replies))]
        self._save()  # A full disk shows before anything is paid for.
        self.progress.stage(f"Asking {self.labeller.llm}")
        unfailing = (slot for slot in waiting if len(latest) < MOST_UNUSABLE)
        side_by_side(answerer, unfailing, keep, AT_ONCE if self.labeller.url else 1)
        for problem, count in problems.most_common():
            self.progress.notice(
                f"Texts left without an answer, as the reply {problem}: {count:,}."
            )
        if len(latest) >= MOST_UNUSABLE:
            state.replies = {slot: own for slot, own in state.replies.items() if slot not in latest}
            self._save()
            raise OutageError(
                f"No reply of the last {len(latest)} could be used. The notices say why. Check the "
                "server, or try another --llm."
            )

    def _logged(self, answerer: Answerer) -> EditRecord:
        """Move the replies into the log, less those that a person has answered meanwhile."""
        state, edits = self.state, EditRecord(self.rows.run, self.progress.notice, self.rows)
        names = answerer.joined({slot: name for slot, name in state.replies.items() if name})
        quotes = self.rows.quotes(np.array(list(names), np.int64)).to_pylist()
        answers = [
            NamedAnswer(quote["row"], quote["text"], name, origin="llm")
            for quote, name in zip(quotes, names.values(), strict=True)
        ]
        edits.add_guesses("model", answers)
        save(self.rows, edits)
        state.asked += len(state.replies)
        state.unusable += [slot for slot, name in state.replies.items() if name is None]
        state.questions = [slot for slot in state.questions if slot not in state.replies]
        state.replies = {}
        self._save()
        return edits

    def _save(self) -> None:
        self.rows.run.replies.write_bytes(self.state.model_dump_json().encode())
