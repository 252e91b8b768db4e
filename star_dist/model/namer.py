"""Asking a language model to name a run's categories, one by one, into names.csv."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from star_dist.errors import InputError
from star_dist.model.names_file import Edits
from star_dist.model.results import read_edits, unedited_categories
from star_dist.naming.chats import Chat, ServedChat
from star_dist.naming.masking import masked, masked_opening
from star_dist.naming.prompt import messages_for
from star_dist.naming.replies import BadReplyError, Naming, parse_reply
from star_dist.progress import Progress
from star_dist.run.embedded import EXAMPLE_CHARACTERS
from star_dist.run.folder import RunFolder


class Tally(NamedTuple):
    named: int
    failed: int
    earlier: int  # These already had a name, from a person or a model.


def name_categories(run: RunFolder, connect: Callable[[], Chat], progress: Progress) -> Tally:
    """Each name is saved as it comes. One that is no longer the model's own is left alone."""
    unedited, edits = unedited_categories(run), read_edits(run)
    categories = edits.described(unedited)
    wanted = [category for category in categories if _is_unnamed(edits, category["id"])]
    if wanted and not any(category.get("examples") for category in wanted):
        raise InputError(f"{run.root} has no texts to name its categories from.")
    connect, named = functools.cache(connect), 0
    for done, category in enumerate(wanted):
        chat, id = connect(), category["id"]
        if not done:
            progress.stage("Naming")
        progress.advance(done, len(wanted))
        try:
            naming = _ask(chat, category, edits)
        except BadReplyError as error:
            progress.notice(
                f"Category {id} keeps its name, {category['name']!r}: the reply {error}."
            )
            continue
        edits = read_edits(run)  # The user may have saved it meanwhile.
        if _is_unnamed(edits, id):
            description = edits.cell(id, "description") or naming.description
            edits.rows.setdefault(id, {}).update(name=naming.name, description=description)
            edits.write(run.names, unedited)
            named += 1
    return Tally(named, len(wanted) - named, len(categories) - len(wanted))


def _ask(chat: Chat, category: dict[str, Any], edits: Edits) -> Naming:
    if not category["examples"]:
        raise BadReplyError("was not asked for, since it has no texts")
    edited = edits.applied()
    entries = zip(edited.ids, edited.names, edited.coarse, strict=True)
    family = {id: name for id, name, coarse in entries if coarse == category["coarse"]}
    given = [name for id, name in family.items() if not _is_unnamed(edits, id)]
    if isinstance(chat, ServedChat):  # The texts leave this machine.
        examples = [masked_opening(text, EXAMPLE_CHARACTERS) for text in category["examples"]]
        keywords = list(map(masked, category.get("keywords", [])))
        category, given = {"examples": examples, "keywords": keywords}, list(map(masked, given))
    messages = messages_for(category, given)  # Keyword names would only be imitated.
    others = list(family.values())
    try:
        return parse_reply(chat(messages, varied=False), others)
    except BadReplyError:
        return parse_reply(chat(messages, varied=True), others)


def _is_unnamed(edits: Edits, id: int) -> bool:
    own = edits.catalog.names[edits.catalog.ids.index(id)]
    return edits.cell(id, "name") in ("", own)
