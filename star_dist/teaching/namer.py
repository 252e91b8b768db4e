"""Asking a language model to name a run's categories, one by one."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from star_dist.errors import InputError
from star_dist.model.rows import RunRows
from star_dist.naming.chats import Chat
from star_dist.naming.masking import masked, masked_opening
from star_dist.naming.prompt import messages_for
from star_dist.naming.replies import BadReplyError, Naming, parse_reply
from star_dist.progress import Progress
from star_dist.run.embedded import EXAMPLE_CHARACTERS
from star_dist.taxonomy.edits import Change
from star_dist.taxonomy.record import EditRecord
from star_dist.taxonomy.results import Results
from star_dist.taxonomy.state import Taxonomy


class Tally(NamedTuple):
    named: int
    failed: int
    earlier: int  # These already had a name, from a person or a model.


def name_categories(rows: RunRows, connect: Callable[[], Chat], progress: Progress) -> Tally:
    """Each name is saved as it comes. Only a name that keywords gave is replaced."""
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
            naming = _ask(chat, category, categories, edits.taxonomy)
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
    return Tally(named, len(wanted) - named, len(categories) - len(wanted))


def _ask(
    chat: Chat, category: dict[str, Any], categories: list[dict[str, Any]], taxonomy: Taxonomy
) -> Naming:
    if not category["examples"]:
        raise BadReplyError("was not asked for, since it has no texts")
    ids = (own["id"] for own in categories if own["coarse"] == category["coarse"])
    family = {id: taxonomy.name(id) for id in ids}
    given = [name for id, name in family.items() if taxonomy.has_users_name(id)]
    # Even a local model gets masked texts, since it may repeat a secret in a name.
    examples = [masked_opening(text, EXAMPLE_CHARACTERS) for text in category["examples"]]
    category = {"examples": examples, "keywords": list(map(masked, category.get("keywords", [])))}
    messages = messages_for(category, given)  # Keyword names would only be imitated.
    others = list(family.values())
    try:
        return parse_reply(chat(messages, varied=False), others)
    except BadReplyError:
        return parse_reply(chat(messages, varied=True), others)
