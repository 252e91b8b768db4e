"""The records inside a JSON object: a page of an API, or a table as pandas lays it out."""

import re
from collections.abc import Iterator
from typing import Any

from star_dist.corpus.columns import ColumnRequest, column_key, listed
from star_dist.corpus.nested import fields_of
from star_dist.corpus.streams import DataFile
from star_dist.errors import InputError

Object = dict[str, Any]

DEEPEST = 4
CHAT_ROLES = ("system", "developer", "user", "assistant", "human", "gpt")
_ENVELOPE_KEY = re.compile(
    r"records|results?|data|rows|hits|next|(next_?)?(page(_?token)?|cursor|offset)|has_?more"
    r"|total(_?(count|size))?|@odata\..*"
)


def unwrapped(outer: Object, is_alone: bool, file: DataFile, wanted: ColumnRequest) -> list[Object]:
    """Return the records that `outer` holds, or else `outer`, which is then a record itself.

    An object `is_alone` if it is all of its file.
    """
    if not wanted.required:
        return [outer]
    if is_alone and file.suffix == ".json" and (records := _from_pandas(outer, wanted)):
        return records
    # A ticket's own list of comments is one text, and so is a conversation.
    keys = set(map(column_key, outer))
    is_envelope = is_alone or len(wanted.required) > 1 or any(map(_ENVELOPE_KEY.fullmatch, keys))
    is_envelope &= "id" not in keys or (is_alone and len(wanted.required) > 1)
    found = {}
    for path, items in _collections(outer, ""):
        prefix = f"{column_key(path)}."
        if all(key.startswith(prefix) for key in wanted.required):
            if is_envelope and items[0].get("role", items[0].get("from")) not in CHAT_ROLES:
                # The fields go by their dotted names, and the others by their own too.
                found[path] = [
                    {f"{path}.{key}": own for key, own in item.items()}
                    | {key: own for key, own in item.items() if wanted(key)}
                    for item in items
                ]
        elif not any(_has(outer, key) for key in wanted.required) and all(
            _has(items, key) for key in wanted.required
        ):
            found[path] = items
    if len(found) > 1:
        raise InputError(
            f"{file} holds records under each of {listed(list(found))}. Choose one by naming the "
            f"columns in full, as in {f'{next(iter(found))}.{wanted.text}'!r}."
        )
    if not found and is_alone and len(outer) == 1 and is_empty_page(outer, wanted):
        found = dict(_collections(outer, ""))  # The error then shows the records' own columns.
    return next(iter(found.values()), [outer])


def is_empty_page(outer: Object, wanted: ColumnRequest) -> bool:
    return not any(_has(outer, key) for key in wanted.required)


def _has(value: Any, key: str) -> bool:
    """Return whether an object, or any in a list, has the field with this dotted name."""
    fields = {column_key(name): own for name, own in fields_of(value).items()}
    return key in fields or any(
        _has(own, key[len(name) + 1 :])
        for name, own in fields.items()
        if key.startswith(name + ".")
    )


def _collections(value: Object, prefix: str) -> Iterator[tuple[str, list[Object]]]:
    """Yield the lists of objects below `value`, by their dotted names."""
    for name, own in value.items():
        if isinstance(own, list) and (items := [item for item in own if isinstance(item, dict)]):
            yield prefix + name, items
        elif isinstance(own, dict) and prefix.count(".") < DEEPEST:
            yield from _collections(own, f"{prefix}{name}.")


def _from_pandas(outer: Object, wanted: ColumnRequest) -> list[Object]:
    """Return the records of a table that is stored by its columns, or by its rows' keys."""
    values, names = list(outer.values()), outer.get("columns")
    rows = outer.get("data", outer.get("rows"))
    if isinstance(names, list) and isinstance(rows, list):
        if all(isinstance(row, list) and len(row) == len(names) for row in rows):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        return []
    is_by_column = wanted.is_header(outer) and wanted.vector is None
    if values and all(isinstance(value, dict) for value in values):
        if is_by_column and all(value.keys() == values[0].keys() for value in values):
            if len(values) > 1 or all(map(str.isdecimal, values[0])):
                return [{name: own[key] for name, own in outer.items()} for key in values[0]]
        elif not any(_has(outer, key) for key in wanted.required):
            return values if all(_has(values, key) for key in wanted.required) else []
    are_lists = all(isinstance(own, list) and not fields_of(own) for own in values)
    if is_by_column and are_lists and len(set(map(len, values))) == 1:
        return [dict(zip(outer, row, strict=True)) for row in zip(*values, strict=True)]
    return []
