"""Values inside values: the fields of an object, and lists of texts or of messages."""

import json
from typing import Any

from star_dist.corpus import limits
from star_dist.corpus.columns import column_key, listed
from star_dist.errors import InputError

# The keys under which chat APIs and help desks keep what a message says.
CONTENT_KEYS = ("content", "text", "body", "value", "message", "parts")
# Instructions to a model are the same in every conversation, and would fill what an encoder reads.
INSTRUCTING_ROLES = ("system", "developer")


def fields_of(value: Any) -> dict[str, Any]:
    """Return an object's fields. A field of a list of objects is the list of their values."""
    if not isinstance(value, list):
        return value if isinstance(value, dict) else {}
    fields: dict[str, Any] = {}
    for item in value:
        for key, own in fields_of(item).items():
            fields.setdefault(key, []).append(own)
    return fields


def texts_of(value: Any, name: str, where: str) -> list[str]:
    """Return the texts, none of them blank, in a value of the column `name`."""
    if isinstance(value, dict):
        raise _object_error(value, name, where)
    return [text for text in map(str.strip, _texts(value, name, where, 0)) if text]


def scalar_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can hold half an emoji; UTF-8 cannot.
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return None if value is None or value != value else str(value)


def _texts(value: Any, name: str, where: str, depth: int) -> list[str]:
    if depth > limits.NESTING:
        raise limits.too_deep(where)
    if isinstance(value, list):
        return [text for item in value for text in _texts(item, name, where, depth + 1)]
    if not isinstance(value, dict):
        return [scalar_text(value) or ""]
    message = {column_key(key): own for key, own in value.items()}
    if message.get("role", message.get("from")) in INSTRUCTING_ROLES:
        return []
    contents = [message[key] for key in CONTENT_KEYS if key in message]
    # Pictures and calls of tools are messages, or parts of one, that say nothing.
    if not contents and message and "role" not in message and (depth < 2 or "type" not in message):
        raise _object_error(value, name, where)
    return _texts(next((own for own in contents if own is not None), None), name, where, depth + 1)


def _object_error(value: dict[str, Any], name: str, where: str) -> InputError:
    return InputError(
        f"{where}: {name!r} holds an object, not a text. Name one of its fields: "
        f"{listed([f'{name}.{key}' for key in value]) or 'it has none'}."
    )
