"""names.csv, in which users rename and merge a run's categories."""

import csv
import hashlib
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from star_dist.categories.catalog import Catalog
from star_dist.corpus.columns import ColumnRequest, column_key
from star_dist.corpus.files import DataFile
from star_dist.corpus.sheets import delimited_tables
from star_dist.corpus.writer import FORMULA_START
from star_dist.errors import InputError
from star_dist.storage import Location

EDITABLE = ("name", "merge_into", "description")
COLUMNS = ("id", *EDITABLE, "coarse", "size", "keywords")


@dataclass(frozen=True)
class Edits:
    """The file's rows by id, with any columns that the user added, over the model's `catalog`."""

    catalog: Catalog
    rows: dict[int, dict[str, str]]

    @classmethod
    def read(cls, file: Location, catalog: Catalog) -> Self:
        """A missing file, row or name leaves the model's own."""
        edits, known = cls(catalog, {}), set(catalog.ids)
        for row in _read_rows(file) if file.is_file() else ():
            for column in ("id", "merge_into"):
                row[column] = value = row.get(column, "").removesuffix(".0")  # As pandas saves it
                if (value or column == "id") and not (value.isdecimal() and int(value) in known):
                    raise InputError(
                        f"{file}: {column} is {value!r} in the row named {row['name']!r}, and the "
                        f"run has no category with that id. Correct {column}, or delete the row."
                    )
            if edits.rows.setdefault(int(row["id"]), row) is not row:
                raise InputError(f"{file} has two rows with the id {row['id']}. Delete one.")
        for id in edits.rows:
            if edits.cell(edits.target(id), "merge_into") not in ("", str(edits.target(id))):
                raise InputError(
                    f"{file}: the merges that start at category {id} go round in a circle. "
                    "Leave merge_into empty for the category that stays."
                )
        return edits

    def cell(self, id: int, column: str) -> str:
        return self.rows.get(id, {}).get(column, "")

    def target(self, id: int) -> int:
        """The category that `id` has become a part of, or else itself."""
        seen = {id}
        while (into := int(self.cell(id, "merge_into") or id)) not in seen:
            seen.add(id := into)
        return id

    def applied(self) -> Catalog:
        """A merged category keeps the centroids of all its parts."""
        own, ids = self.catalog, [self.target(id) for id in self.catalog.ids]
        places = {id: place for place, id in enumerate(own.ids)}
        names = [self.cell(id, "name") or own.names[places[id]] for id in ids]
        return replace(own, ids=ids, names=names, coarse=[own.coarse[places[id]] for id in ids])

    def digest(self) -> str | None:
        """Of the edits that change predictions, if there are any."""
        edited = self.applied()
        if (edited.ids, edited.names) == (self.catalog.ids, self.catalog.names):
            return None
        return hashlib.sha256(ascii((edited.ids, edited.names)).encode()).hexdigest()[:8]

    def is_empty(self) -> bool:
        return not (self.digest() or any(self.cell(id, "description") for id in self.rows))

    def described(self, categories: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """The entries of categories.json, from those that the run had before any edit."""
        kept = {c["id"]: dict(c) for c in categories if self.target(c["id"]) == c["id"]}
        for id, category in kept.items():
            category["name"] = self.cell(id, "name") or category["name"]
            category["description"] = self.cell(id, "description") or None
        for part in (c for c in categories if c["id"] not in kept):
            whole = kept[self.target(part["id"])]
            whole["merged"] = [*whole.get("merged", []), part["id"]]
            whole["size"] += part["size"]
            for key in ("keywords", "examples"):
                whole[key] = list(dict.fromkeys([*whole.get(key, []), *part.get(key, [])]))
        return list(kept.values())

    def write(self, file: Location, categories: Iterable[Mapping[str, Any]]) -> None:
        """A row for each of the unedited `categories`, with what helps to recognise it."""
        rows = [
            {
                **self.rows.get(category["id"], {}),
                "id": category["id"],
                "name": self.cell(category["id"], "name") or category["name"],
                "coarse": category["coarse"] or "",
                "size": category["size"],
                "keywords": ", ".join(category.get("keywords", [])),
            }
            for category in categories
        ]
        columns = list(dict.fromkeys([*COLUMNS, *(column for row in rows for column in row)]))
        text = io.StringIO()
        for cells in [columns, *([row.get(column, "") for column in columns] for row in rows)]:
            csv.writer(text).writerow(re.sub(FORMULA_START, r"'\1", str(cell)) for cell in cells)
        file.write_bytes(text.getvalue().encode("utf-8-sig"))  # Excel needs the BOM to see UTF-8.


def _read_rows(file: Location) -> list[dict[str, str]]:
    wanted = ColumnRequest(set(COLUMNS), {"id", "name"}, "", None, lambda _: None)
    try:
        tables = [list(table) for table in delimited_tables(DataFile(file, "csv"), wanted)]
    except UnicodeDecodeError:
        raise InputError(f'{file} is not UTF-8. Save it again, as "CSV UTF-8".') from None
    header, *rows = ([_unguarded(cell) for cell in row] for row in (tables or [[[]]])[0])
    if not wanted.is_header(header):
        raise InputError(
            f"{file} must have the columns id and name. Restore its header, or delete the file."
        )
    return [dict(zip(_distinct(header), row, strict=True)) for row in rows if any(row)]


def _distinct(header: list[str]) -> list[str]:
    """Our columns by their own spelling. A repeated name gets its column's number."""
    names: list[str] = []
    for number, name in enumerate(header, start=1):
        key = re.sub("[ -]", "_", column_key(name))
        name = key if key in COLUMNS and key not in header else name
        names.append(f"{name} ({number})".strip() if name in names else name)
    return names


def _unguarded(cell: str) -> str:
    return (cell[1:] if cell[:1] == "'" and re.match(FORMULA_START, cell[1:]) else cell).strip()
