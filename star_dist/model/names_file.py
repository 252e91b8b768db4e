"""names.csv, in which users rename and merge a run's categories."""

import csv
import difflib
import hashlib
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.corpus.columns import ColumnRequest, column_key
from star_dist.corpus.files import DataFile
from star_dist.corpus.sheets import delimited_tables
from star_dist.corpus.writer import guarded, unguarded
from star_dist.errors import InputError
from star_dist.storage import Location

EDITABLE = ("name", "merge_into", "description")
COLUMNS = ("id", *EDITABLE, "coarse", "size", "keywords")
# The mark is a column, since spreadsheets and pandas keep nothing else of a CSV file. It starts
# with letters, so that neither takes it for a number.
MARK_COLUMN = "run_mark"
MARK = re.compile(r"run-[0-9a-f]{12}")
OWN_COLUMNS = (*COLUMNS, MARK_COLUMN)


@dataclass(frozen=True)
class Edits:
    """The file's rows by id, with any columns that the user added, over the model's `catalog`."""

    catalog: Catalog
    rows: dict[int, dict[str, str]]
    title: str = ""
    """The lines that the user wrote above the header."""

    @classmethod
    def read(cls, file: Location, catalog: Catalog) -> Self:
        """Read and check `file`. A missing file, row or name leaves the model's own."""
        if not file.is_file():
            return cls(catalog, {})
        title, rows = _read_file(file)
        edits, known = cls(catalog, {}, title), set(catalog.ids)
        marks = {row.get(MARK_COLUMN, "").lower() for row in rows} - {edits.mark()}
        if any(map(MARK.fullmatch, marks)):
            raise InputError(
                f"{file} was written for another run, whose ids stand for other categories. "
                "Restore this run's own file, or delete this one. To apply it all the same, "
                f"delete its column {MARK_COLUMN}."
            )
        for row in rows:
            for column in (name for name in ("id", "merge_into") if name in row):
                row[column] = value = row[column].removesuffix(".0")  # As pandas saves it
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

    def mark(self) -> str:
        """Return what ties a file to these categories: a hash of the found centroids."""
        centroids = self.catalog.centroids[: self.catalog.found].astype(np.float32).tobytes()
        return f"run-{hashlib.sha256(centroids).hexdigest()[:12]}"

    def added_columns(self) -> list[str]:
        """Return the names of the columns that the user added."""
        names = dict.fromkeys(column for row in self.rows.values() for column in row)
        return [name for name in names if name not in OWN_COLUMNS]

    def mistyped_columns(self) -> dict[str, str]:
        """Return the added columns that seem to hold edits, each with the name it should have."""
        ids, meant = set(map(str, self.catalog.ids)), {}
        can_merge = any("merge_into" in row for row in self.rows.values())
        for column in filter(None, self.added_columns()):  # pandas' index has no name.
            cells = {self.cell(id, column).removesuffix(".0") for id in self.rows} - {""}
            key = _key(column)
            close = difflib.get_close_matches(key, EDITABLE, n=1)
            close += [name for name in EDITABLE if key[:4] == name[:4]]
            close += ["merge_into"] if not can_merge and cells <= ids else []
            if cells and close:
                meant[column] = close[0]
        return meant

    def cell(self, id: int, column: str) -> str:
        return self.rows.get(id, {}).get(column, "")

    def name(self, id: int) -> str:
        return self.cell(id, "name") or self.catalog.names[self.catalog.ids.index(id)]

    def target(self, id: int) -> int:
        """Return the category that `id` has become a part of, or else itself."""
        seen = {id}
        while (into := int(self.cell(id, "merge_into") or id)) not in seen:
            seen.add(id := into)
        return id

    def applied(self) -> Catalog:
        """Return the edited catalog. A merged category keeps the centroids of all its parts."""
        own, ids = self.catalog, [self.target(id) for id in self.catalog.ids]
        places = {id: place for place, id in enumerate(own.ids)}
        names = [self.cell(id, "name") or own.names[places[id]] for id in ids]
        return replace(own, ids=ids, names=names, coarse=[own.coarse[places[id]] for id in ids])

    def digest(self) -> str | None:
        """Return a hash of the edits that change predictions, or None if there are none."""
        edited = self.applied()
        if (edited.ids, edited.names) == (self.catalog.ids, self.catalog.names):
            return None
        return hashlib.sha256(ascii((edited.ids, edited.names)).encode()).hexdigest()[:8]

    def is_empty(self) -> bool:
        """Return whether the run's results are the same with and without these edits."""
        return not (self.digest() or any(self.cell(id, "description") for id in self.rows))

    def described(self, categories: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Return the entries of categories.json, from those that the run had before any edit."""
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
        return [c for id, c in kept.items() if id not in self.catalog.emptied or c["size"]]

    def write(self, file: Location, categories: Iterable[Mapping[str, Any]]) -> None:
        """Write a row for each of the unedited `categories`, with what helps to recognise it."""
        mark = self.mark()
        rows = [
            {
                **self.rows.get(category["id"], {}),
                "id": category["id"],
                "name": self.cell(category["id"], "name") or category["name"],
                "coarse": category["coarse"] or "",
                "size": category["size"],
                "keywords": ", ".join(category.get("keywords", [])),
                MARK_COLUMN: mark,
            }
            for category in categories
        ]
        columns = [*COLUMNS, *self.added_columns(), MARK_COLUMN]
        text = io.StringIO()
        text.write(self.title)
        for cells in [columns, *([row.get(column, "") for column in columns] for row in rows)]:
            csv.writer(text).writerow(guarded(str(cell)) for cell in cells)
        file.write_bytes(text.getvalue().encode("utf-8-sig"))  # Excel needs the BOM to see UTF-8.


def _read_file(file: Location) -> tuple[str, list[dict[str, str]]]:
    """Return the lines above the header, and the rows below it."""
    wanted = ColumnRequest(set(COLUMNS), {"id", "name"}, "", None, lambda _: None)
    try:
        tables = [list(table) for table in delimited_tables(DataFile(file, "csv"), wanted)]
        lines = file.read_bytes().decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f'{file} is not UTF-8. Save it again, as "CSV UTF-8".') from None
    header, *rows = ([unguarded(cell) for cell in row] for row in (tables or [[[]]])[0])
    if not wanted.is_header(header):
        raise InputError(
            f"{file} must have the columns id and name. Restore its header, or delete the file."
        )
    headers = (n for n, line in enumerate(lines) if wanted.is_header(re.split('[,;\t|"]', line)))
    # Excel's line "sep=;" would be wrong above the commas that `Edits.write` puts.
    above = [line for line in lines[: next(headers, 0)] if not re.fullmatch("sep=.", line)]
    title = "".join(f"{line}\r\n" for line in above) if any(above) else ""
    return title, [dict(zip(_distinct(header), row, strict=True)) for row in rows if any(row)]


def _key(name: str) -> str:
    return re.sub("[ -]", "_", column_key(name))


def _distinct(header: list[str]) -> list[str]:
    """Return the names, with ours as we spell them. A repeated name gets its column's number."""
    names: list[str] = []
    for number, name in enumerate(header, start=1):
        key = _key(name)
        name = key if key in OWN_COLUMNS and key not in header else name
        names.append(f"{name} ({number})".strip() if name in names else name)
    return names
