"""Asking a language model to name a run's categories and then its themes, one by one."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from star_dist.errors import InputError
from star_dist.model.rows import RunRows
from star_dist.naming.chats import Chat
from star_dist.naming.masking import masked, masked_opening
from star_dist.naming.prompt import TEXTS, messages_for
from star_dist.naming.replies import BadReplyError, Naming, parse_reply
from star_dist.progress import Progress
from star_dist.run.embedded import EXAMPLE_CHARACTERS
from star_dist.taxonomy.edits import Change, NameTheme
from star_dist.taxonomy.record import EditRecord
from star_dist.taxonomy.results import Results


class Tally(NamedTuple):
    named: int
    failed: int
    earlier: int  # These already had a name, from a person or a model.
    themes: int = 0  # This many themes were named too.


def name_categories(rows: RunRows, connect: Callable[[], Chat], progress: Progress) -> Tally:
    """Each name is saved as it comes. Only a name that the run chose is replaced."""
    run, edits = rows.run, EditRecord(rows.run, rows=rows)
    results = Results(rows, edits.model, edits.taxonomy)
    categories = results.categories
    wanted = [own for own in categories if not edits.taxonomy.has_users_name(own["id"])]
    if wanted and not any(category.get("examples") for category in wanted):
        raise InputError(f"{run.root} has no texts to name its categories from.")
    connect, named = functools.cache(connect), 0
    for done, category in enumerate(wanted):
        chat, id = connect(), category["id"]
        if not done:
            progress.stage("Naming")
        progress.advance(done, len(wanted))
        try:
            siblings = (own["id"] for own in categories if own["coarse"] == category["coarse"])
            family = {id: edits.taxonomy.name(id) for id in siblings}
            given = [name for id, name in family.items() if edits.taxonomy.has_users_name(id)]
            naming = _ask(chat, category, given, list(family.values()))
        except BadReplyError as error:
            progress.notice(
                f"Category {id} keeps its name, {category['name']!r}: the reply {error}."
            )
            continue
        edits = EditRecord(run, rows=rows)  # The user may have saved a file meanwhile.
        if not edits.taxonomy.has_users_name(id):
            changes = [Change(id=id, field="name", value=naming.name)]
            if naming.description and id not in edits.taxonomy.fields["description"]:
                changes.append(Change(id=id, field="description", value=naming.description))
            edits.add("model", changes)
            edits.save(results.parts)
            named += 1
    themes = _name_themes(rows, connect, progress)
    return Tally(named, len(wanted) - named, len(categories) - len(wanted), themes)


def _name_themes(rows: RunRows, connect: Callable[[], Chat], progress: Progress) -> int:
    """Name the themes that have no given name, from their largest categories. Count them."""
    edits, named = EditRecord(rows.run, rows=rows), 0
    results, members = Results(rows, edits.model, edits.taxonomy), defaultdict(list)
    for category in sorted(results.categories, key=lambda category: -category["size"]):
        if category.get("theme"):
            members[edits.taxonomy.theme(category["id"])].append(category)
    wanted = [theme for theme in members if theme not in edits.taxonomy.theme_names]
    for done, theme in enumerate(wanted):
        chat, own = connect(), members[theme]
        if not done:
            progress.stage("Naming the themes")
        progress.advance(done, len(wanted))
        turns = itertools.chain(*itertools.zip_longest(*(c["examples"] for c in own)))
        shown = {
            "examples": list(filter(None, turns))[:TEXTS],
            "keywords": [c["name"] for c in own],
        }
        given = [name for key, name in edits.taxonomy.theme_names.items() if key in members]
        others = {*edits.taxonomy.own_themes(edits.model).values()} - {own[0]["theme"]}
        try:
            name = _ask(chat, shown, given, list(others)).name
        except BadReplyError as error:
            progress.notice(f"The theme {own[0]['theme']!r} keeps its name: the reply {error}.")
            continue
        edits = EditRecord(rows.run, rows=rows)  # The user may have saved a file meanwhile.
        if theme is not None and theme not in edits.taxonomy.theme_names:
            edits.add("model", [NameTheme(theme=theme, name=name)])
            edits.save(results.parts)
            named += 1
    return named


def _ask(chat: Chat, category: dict[str, Any], given: list[str], others: list[str]) -> Naming:
    """Ask for a name that is none of the `others`. The model sees only those that were `given`."""
    if not category["examples"]:
        raise BadReplyError("was not asked for, since it has no texts")
    # Even a local model gets masked texts, since it may repeat a secret in a name.
    examples = [masked_opening(text, EXAMPLE_CHARACTERS) for text in category["examples"]]
    category = {"examples": examples, "keywords": list(map(masked, category.get("keywords", [])))}
    messages = messages_for(category, given)  # Keyword names would only be imitated.
    try:
        return parse_reply(chat(messages, varied=False), others)
    except BadReplyError:
        return parse_reply(chat(messages, varied=True), others)
