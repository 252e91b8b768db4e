"""A run folder as its names.csv has it. The model itself is never changed."""

import json
from typing import Any

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import parquet as pq

from star_dist.corpus.writer import write_parquet
from star_dist.errors import InputError
from star_dist.model.description import model_id, read_catalog
from star_dist.model.names_file import Edits
from star_dist.run.folder import RunFolder


def read_edits(run: RunFolder) -> Edits:
    return Edits.read(run.names, read_catalog(run.finished_model()))


def edited_id(run: RunFolder, edits: Edits) -> str:
    """The model's id, and one for the edits if they change its predictions."""
    return "-".join(filter(None, (model_id(run.finished_model()), edits.digest())))


def unedited_categories(run: RunFolder) -> list[dict[str, Any]]:
    """A model alone has no sizes, keywords or examples."""
    for file in (run.unedited.categories, run.categories):
        if file.is_file():
            try:
                return json.loads(file.read_bytes())
            except ValueError:
                raise InputError(f"{file} is damaged. Restore it, and edit names.csv.") from None
    catalog = read_catalog(run.finished_model())
    entries = zip(catalog.ids, catalog.names, catalog.coarse, strict=True)
    return [{"id": id, "name": name, "coarse": label, "size": 0} for id, name, label in entries]


def apply_edits(run: RunFolder) -> Edits:
    """Bring the assignments and categories.json in line with names.csv, or else write that file."""
    edits, categories, original = read_edits(run), unedited_categories(run), run.unedited
    if not run.names.is_file():
        edits.write(run.names, categories)
    if not original.categories.is_file():
        if edits.is_empty():
            return edits
        run.assignments.copy_to(original.assignments)
        original.categories.write_json(categories)  # Last: it marks the copy as whole.
    edited = edits.applied()
    for file in original.assignment_files():
        table = pq.read_table(pa.BufferReader(file.read_bytes()))
        positions = pc.index_in(table["category"], pa.array(edits.catalog.ids, pa.int64()))
        predictions = edited.predictions(positions, table["similarity"])
        for name in ("category", "name", "coarse"):
            table = table.set_column(table.column_names.index(name), name, predictions[name])
        write_parquet(run.assignments / file.name, [table])
    run.categories.write_json(edits.described(categories))
    return edits


def set_edits_aside(run: RunFolder) -> None:
    """Before another model takes the place of the one that the edits are about."""
    if run.names.is_file():
        try:
            name, is_edited = model_id(run.finished_model()), not read_edits(run).is_empty()
        except InputError:  # What cannot be read may still be someone's work.
            name, is_edited = "earlier", True
        if is_edited:
            run.names.copy_file_to(run.root / f"names-{name}.csv")
        run.names.delete()
    run.unedited.categories.delete()
    run.unedited.root.delete()
