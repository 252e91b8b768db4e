"""names.csv, in which users rename, describe and merge a run's categories, and group them."""

import csv
import difflib
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from star_dist.corpus.columns import ColumnRequest, column_key
from star_dist.corpus.files import DataFile
from star_dist.corpus.sheets import delimited_tables
from star_dist.corpus.writer import guarded, unguarded
from star_dist.errors import InputError
from star_dist.storage import Location
from star_dist.taxonomy.edits import IGNORE, Change, Edit, Title, name_key
from star_dist.taxonomy.marks import Mark
from star_dist.taxonomy.state import Taxonomy

EDITABLE = ("name", "merge_into", "description")
COLUMNS = ("id", *EDITABLE, "coarse", "size", "keywords")
MARK_COLUMN = "run_mark"
OWN_COLUMNS = (*COLUMNS, MARK_COLUMN, "theme")


@dataclass(frozen=True)
class NamesFile:
    """The file as the user saved it: its rows by id, and the lines above its header."""

    rows: dict[int, dict[str, str]]
    title: str = ""
    mark: Mark | None = None

    @classmethod
    def read(cls, file: Location, taxonomy: Taxonomy, own: Mark) -> Self:
        """Read and check the file of the run whose mark is `own`."""
        title, lines = _read_file(file)
        marks = Mark.among(row.get(MARK_COLUMN, "") for row in lines)
        if any(mark.run != own.run for mark in marks):
            raise InputError(
                f"{file} was written for another run, whose ids stand for other categories. "
                "Restore this run's own file, or move this one away. To apply it all the same, "
                f"delete its column {MARK_COLUMN}."
            )
        rows: dict[int, dict[str, str]] = {}
        for row in lines:
            for column in (name for name in ("id", "merge_into") if name in row):
                row[column] = value = row[column].removesuffix(".0")  # As pandas saves it
                is_known = value.isdecimal() and int(value) in taxonomy.first_names
                if (value or column == "id") and not is_known:
                    raise InputError(
                        f"{file}: {column} is {value!r} in the row named {row['name']!r}, and the "
                        f"run has no category with that id. Correct {column}, or delete the row."
                    )
            if rows.setdefault(int(row["id"]), row) is not row:
                raise InputError(f"{file} has two rows with the id {row['id']}. Delete one.")
        return cls(rows, title, marks[0] if marks else None)

    @classmethod
    def blank(cls, taxonomy: Taxonomy) -> Self:
        """Return what a deleted file stands for: every cell of the user's is empty."""
        return cls({id: dict.fromkeys([*EDITABLE, "theme"], "") for id in taxonomy.present()})

    @property
    def themes(self) -> dict[int, str]:
        """Return the cells of the column theme, if the file has it."""
        return {id: row["theme"] for id, row in self.rows.items() if "theme" in row}

    def edits(self, base: Taxonomy) -> Iterator[Edit]:
        """Yield how the file differs from `base`. A missing row or column changes nothing."""
        if self.title != base.title:
            yield Title(lines=self.title)
        for id, row in self.rows.items():
            notes = {name: cell for name, cell in row.items() if name not in OWN_COLUMNS and cell}
            values: dict[str, Any] = {"notes": notes or None}
            if "description" in row:
                values["description"] = row["description"] or None
            if "merge_into" in row:
                into = int(row["merge_into"] or id)
                values["merge_into"] = None if into == id else into
            if id not in base.first_names or row["name"] != base.shown_name(id):
                values["ignored"] = name_key(row["name"]) == IGNORE or None
                # Emptying the cell of an ignored category brings it back with the name that it had.
                if not values["ignored"] and (row["name"] or id not in base.fields["ignored"]):
                    is_first = row["name"] in ("", base.first_names.get(id))
                    values["name"] = None if is_first else row["name"]
            for field, value in values.items():
                if value != base.fields[field].get(id):
                    yield Change.model_validate({"id": id, "field": field, "value": value})

    def notices(self, file: Location, coarse: Mapping[int, str | None]) -> Iterator[str]:
        """Tell of the cells that look like edits, and have no effect."""
        for column, meant in self.mistyped_columns().items():
            yield (
                f"The column {column!r} of {file} has no effect. If it is meant as {meant}, put "
                "its values in a column of that name."
            )
        cells = {id: row["coarse"] for id, row in self.rows.items() if row.get("coarse")}
        if ids := [id for id in cells if id in coarse and cells[id] != coarse[id]]:
            yield (
                f"The column coarse of {file} has no effect, and differs from the run's for "
                f"category {ids[0]}. A category has the coarse label of its texts. To rename a "
                "label, change it in the input, and refresh with fit --from."
            )

    def mistyped_columns(self) -> dict[str, str]:
        """Return the added columns that seem to hold edits, each with the name it should have."""
        columns, meant = dict.fromkeys(name for row in self.rows.values() for name in row), {}
        for column in (name for name in columns if name and name not in OWN_COLUMNS):
            cells = {row[column].removesuffix(".0") for row in self.rows.values()} - {""}
            close = difflib.get_close_matches(key := _key(column), EDITABLE, n=1)
            close += [name for name in EDITABLE if key[:4] == name[:4]]
            if "merge_into" not in columns and all(cell.isdecimal() for cell in cells):
                close.append("merge_into")
            if cells and close:
                meant[column] = close[0]
        return meant


def names_content(
    taxonomy: Taxonomy, parts: Sequence[Mapping[str, Any]], themes: Mapping[int, str], mark: Mark
) -> bytes:
    """Return the file, with a row for each of the model's categories."""
    notes = [taxonomy.fields["notes"].get(part["id"], {}) for part in parts]
    added = list(dict.fromkeys(name for own in notes for name in own))
    rows = (
        [
            *_editable_cells(taxonomy, part["id"]),
            part["coarse"] or "",
            part["size"],
            ", ".join(part.get("keywords", [])),
            *(own.get(name, "") for name in added),
            mark,
            *[themes.get(part["id"], "")] * bool(themes),
        ]
        for part, own in zip(parts, notes, strict=True)
    )
    header = [*COLUMNS, *added, MARK_COLUMN, *["theme"] * bool(themes)]
    return csv_content([header, *rows], taxonomy.title)


def model_names_content(taxonomy: Taxonomy, ids: Sequence[int], themes: Mapping[int, str]) -> bytes:
    """Return the file that travels with a copy of model/. It holds none of the user's notes."""
    rows = [_editable_cells(taxonomy, id) for id in ids]
    for row in rows:
        row[2] = "" if (target := taxonomy.target(row[0], ids)) == row[0] else target
        row += [themes.get(row[0], "")] * bool(themes)
    return csv_content([["id", *EDITABLE, *["theme"] * bool(themes)], *rows])


def _editable_cells(taxonomy: Taxonomy, id: int) -> list[Any]:
    others = (taxonomy.fields[field].get(id, "") for field in EDITABLE[1:])
    return [id, taxonomy.shown_name(id), *others]


def csv_content(rows: Iterable[Iterable[object]], title: str = "") -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([guarded(str(cell)) for cell in row] for row in rows)
    return (title + text.getvalue()).encode("utf-8-sig")  # Excel needs the BOM to see UTF-8.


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
            f"{file} must have the columns id and name. Restore its header, or move the file away."
        )
    headers = (n for n, line in enumerate(lines) if wanted.is_header(re.split('[,;\t|"]', line)))
    # Excel's line "sep=;" would be wrong above the commas that we write.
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
