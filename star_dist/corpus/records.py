"""The rows of JSON files: an object on each line, or an array of objects."""

import itertools
import json
import re
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import pyarrow as pa

from star_dist.corpus import limits
from star_dist.corpus.cells import TEXT, TEXTS
from star_dist.corpus.columns import Batch, ColumnRequest, column_key
from star_dist.corpus.kept import kept_places, values_array
from star_dist.corpus.nested import fields_of, scalar_text, texts_of
from star_dist.corpus.streams import DataFile, Text, open_text
from star_dist.corpus.wrapped import is_empty_page, unwrapped
from star_dist.errors import InputError

Record = tuple[int, str, dict[str, Any]]
"""The line on which an object starts, its JSON, and its value."""

LAYOUTS = "star-dist reads an array of objects, or one whole object on each line."
# Numbers stay as they were typed, so that the label 1.10 is not 1.1.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)
_SPACE = re.compile(r"\s*")


def read_json(file: DataFile, wanted: ColumnRequest) -> Iterator[Batch]:
    names: dict[str, None] = {}
    with open_text(file) as text:
        start = text.read()
        is_free = re.match(r"\s*(\[|\{\s*\n)", start)
        records = _free_records(file, text, start) if is_free else _line_records(file, text, start)
        opening = list(itertools.islice(records, 2))
        is_alone = len(opening) == 1 and start.lstrip()[0] != "["
        records = itertools.chain(opening, records)
        # The first object shows whether the file's objects are records, or hold them.
        if opening and unwrapped(first := opening[0][2], is_alone, file, wanted) != [first]:
            records = (own for outer in records for own in _inner(file, outer, is_alone, wanted))
        for chunk in limits.chunks(records, itemgetter(1)):
            if not chunk:
                return
            values = [record for *_, record in chunk]
            own = dict.fromkeys(itertools.chain.from_iterable(values))
            own.update(_lift_fields(values, list(own), wanted))
            names.update(own)
            columns = {name: _column(file, chunk, name, wanted) for name in names if wanted(name)}
            if wanted.keeps_any:
                columns |= _kept_columns(chunk, wanted)
            table = pa.table(columns or {"": pa.nulls(len(chunk))})
            yield [scalar_text(name) or "" for name in names], table


def _inner(
    file: DataFile, outer: Record, is_alone: bool, wanted: ColumnRequest
) -> Iterator[Record]:
    line, text, value = outer
    records = unwrapped(value, is_alone, file, wanted)
    if records == [value] and is_empty_page(value, wanted):
        return
    typed = unwrapped(json.loads(text.removeprefix("\ufeff")), is_alone, file, wanted)
    for record, own in zip(records, typed, strict=True):
        yield line, json.dumps(own), record


def _kept_columns(chunk: list[Record], wanted: ColumnRequest) -> dict[str, pa.Array]:
    """Decode the records once more, this time with their numbers as numbers."""
    records = [json.loads(text.removeprefix("\ufeff")) for _, text, _ in chunk]
    keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    if wanted.kept:
        keys += _lift_fields(records, keys, wanted)
    places = kept_places([scalar_text(key) or "" for key in keys], wanted.keeps)
    return {n: values_array([own.get(keys[at]) for own in records]) for n, at in places.items()}


def _line_records(file: DataFile, text: Text, start: str) -> Iterator[Record]:
    for number, line in enumerate(text.lines(start), start=1):
        if line.isspace():
            continue
        try:
            record = _DECODER.decode(line.removeprefix("\ufeff"))  # Joined files keep their BOMs.
        except json.JSONDecodeError as error:
            raise _not_an_object(file, number, error.msg) from None
        except RecursionError:
            raise limits.too_deep(f"{file}, line {number}") from None
        if not isinstance(record, dict):
            raise _not_an_object(file, number, _kind(record))
        yield number, line, record


def _free_records(file: DataFile, text: Text, start: str) -> Iterator[Record]:
    """Yield the objects of one or more arrays, or a series of indented objects."""
    cursor = _Cursor(file, text, start)
    while mark := cursor.peek():
        if mark != "[":
            yield cursor.record()
            continue
        cursor.place += 1
        while cursor.peek() != "]":
            yield cursor.record()
            if cursor.peek() == ",":
                cursor.place += 1
            elif cursor.peek() != "]":
                raise _not_an_object(file, cursor.line, "the array needs a ',' or its final ']'")
        cursor.place += 1


class _Cursor:
    """A place in a JSON file, of which little more than one record is held."""

    def __init__(self, file: DataFile, text: Text, start: str) -> None:
        self._file, self._text, self._held = file, text, start
        self.place, self.line = 0, 1

    def peek(self) -> str:
        """Skip white space, and return the next character, or nothing at the end."""
        while True:
            if space := _SPACE.match(self._held, self.place):
                self._advance(space.end())
            if self.place < len(self._held) or not self._read_more():
                return self._held[self.place : self.place + 1]

    def record(self) -> Record:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._held, self.place)
                break
            except RecursionError:
                raise limits.too_deep(f"{self._file}, line {self.line}") from None
            except json.JSONDecodeError as error:
                is_cut = "Unterminated" in error.msg or error.pos > len(self._held) - 20
                line = self.line + self._held.count("\n", self.place, error.pos)
                if is_cut and len(self._held) - self.place > limits.ROW_BYTES:
                    raise limits.row_too_long(self._file, self.line) from None
                if not (is_cut and self._read_more()):
                    raise _not_an_object(self._file, line, error.msg) from None
        if not isinstance(value, dict):
            raise _not_an_object(self._file, self.line, _kind(value))
        return self.line, self._advance(end), value

    def _advance(self, end: int) -> str:
        passed, self.place = self._held[self.place : end], end
        self.line += passed.count("\n")
        return passed

    def _read_more(self) -> bool:
        """Double what is held, so that a long record is parsed only a few times."""
        rest = self._held[self.place :]
        more = self._text.read(min(len(rest), limits.ROW_BYTES + 1 - len(rest)))
        self._held, self.place = rest + more, 0
        return bool(more)


def _kind(value: object) -> str:
    return "it is an array" if isinstance(value, list) else "it is a bare value"


def _not_an_object(file: DataFile, line: int, cause: str) -> InputError:
    return InputError(f"{file}, line {line}: not a JSON object ({cause}). {LAYOUTS}")


def _lift_fields(
    records: list[dict[str, Any]], names: list[str], wanted: ColumnRequest
) -> dict[str, None]:
    """Give the records dotted keys on the way to the wanted fields, and return those keys."""
    lifted: dict[str, None] = {}
    for name in filter(wanted.is_parent, names):
        for record in records:
            for key, value in fields_of(record.get(name)).items():
                record.setdefault(f"{name}.{key}", value)
                lifted[f"{name}.{key}"] = None
    return lifted | _lift_fields(records, list(lifted), wanted) if lifted else lifted


def _column(file: DataFile, chunk: list[Record], name: str, wanted: ColumnRequest) -> pa.Array:
    """Return a column of texts, or of lists of texts if any record has a list."""
    values = [record.get(name) for *_, record in chunk]
    if column_key(name) == wanted.vector:  # Make it the text that CSV would hold.
        values = [
            ",".join(str(x or "nan") for x in value) if isinstance(value, list) else value
            for value in values
        ]
    kinds = set(map(type, values))
    if kinds & {list, dict}:
        places = (f"{file}, line {line}" for line, *_ in chunk)
        return pa.array(list(map(texts_of, values, itertools.repeat(name), places)), TEXTS)
    try:
        return pa.array(values, TEXT)
    except (UnicodeError, pa.ArrowTypeError):
        return pa.array(list(map(scalar_text, values)), TEXT)
