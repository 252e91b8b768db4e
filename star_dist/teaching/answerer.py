"""A language model's answers to one round of questions."""

from collections import Counter
from collections.abc import Mapping
from threading import Lock

import numpy as np

from star_dist.naming.chats import Chat
from star_dist.naming.labelling import question_about, require_proposal, shown
from star_dist.naming.replies import BadReplyError, parse_answer, require_name
from star_dist.naming.spellings import Spellings
from star_dist.naming.words import words_of
from star_dist.taxonomy.edits import IGNORE
from star_dist.taxonomy.results import Results

MOST_SHOWN = 200  # Of the run's categories, and again of the round's new names
VOCABULARY_TEXTS = 5000


class Answerer:
    """Threads may share it. Each new name is shown in the requests that follow it."""

    def __init__(
        self, results: Results, chat: Chat, goal: str | None, texts: Mapping[int, str]
    ) -> None:
        rows, taxonomy, catalog = results.rows, results.taxonomy, results.catalog
        self._chat, self._goal, self._lock = chat, goal, Lock()
        self._texts = texts
        ids = [category["id"] for category in results.categories]
        waiting = sorted(taxonomy.listed - set(catalog.ids))
        described = {id: taxonomy.fields["description"].get(id, "") for id in (*waiting, *ids)}
        self._shown = {id: shown(taxonomy.name(id), own) for id, own in described.items()}
        self._names = {name: taxonomy.name(id) for id, (name, _) in self._shown.items()}
        self._names |= {name: name for name in (IGNORE, *map(taxonomy.name, described))}
        self._nearest: dict[int, set[int]] = {}
        if len(ids) > MOST_SHOWN:
            features = rows.features(np.array([*texts]))[0]
            cosines = features[:, : catalog.centroids.shape[1]] @ catalog.centroids.T
            nearest = np.array(catalog.ids)[np.argsort(-cosines)[:, :MOST_SHOWN]].tolist()
            self._nearest = {
                slot: {*own, *waiting[:MOST_SHOWN]}
                for slot, own in zip(self._texts, nearest, strict=True)
            }
        sample = rows.cleaned(np.arange(min(VOCABULARY_TEXTS, len(rows.first_rows))))
        self._spellings = Spellings({word for text in sample for word in words_of(text)})
        for name in self._names:
            self._spellings.add(name)
        self._proposed: list[str] = []

    def __call__(self, slot: int) -> str | BadReplyError:
        """Return the name that the model gives a slot's text, or why its reply is of no use."""
        text, nearest = self._texts[slot], self._nearest.get(slot, self._shown)
        categories = dict(own for id, own in self._shown.items() if id in nearest)
        categories |= map(shown, self._proposed[-MOST_SHOWN:])
        try:
            reply = self._chat(question_about(text, categories, self._goal), varied=False)
            if not self._spellings.find(name := parse_answer(reply)):
                require_name(name)
                require_proposal(name, text)
        except BadReplyError as error:
            return error
        self.note(name)
        return name

    def note(self, name: str) -> str:
        """Return the first spelling of a name, which is proposed from now on if it is new."""
        with self._lock:
            if first := self._spellings.find(name):
                return first
            self._spellings.add(name)
            self._proposed.append(name)
            return name

    def joined(self, replies: Mapping[int, str]) -> dict[int, str]:
        """Return the replies under the run's names. A new name takes its commonest spelling."""
        names = dict[str, str](self._names)
        for name, _ in Counter(sorted(replies.values())).most_common():
            names.setdefault(self.note(name), name)
        return {slot: names[self.note(name)] for slot, name in sorted(replies.items())}
