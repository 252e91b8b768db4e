"""A run folder as its names.csv has it. Those edits never change the model itself."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.corpus.writer import write_parquet
from star_dist.errors import InputError
from star_dist.model.description import model_id, read_catalog
from star_dist.model.lessons_file import LESSONS_FILE
from star_dist.model.names_file import Edits
from star_dist.model.rows import RunRows, confidence_column
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder, read_part


def read_edits(run: RunFolder, progress: Progress | None = None) -> Edits:
    """Read the run's names.csv, and tell `progress` of any column that seems mistyped."""
    edits = Edits.read(run.names, read_catalog(run.finished_model()))
    if progress:
        for column, meant in edits.mistyped_columns().items():
            progress.notice(
                f"The column {column!r} of {run.names} has no effect. If it is meant as "
                f"{meant}, put its values in a column of that name."
            )
    return edits


def edited_id(run: RunFolder, edits: Edits) -> str:
    """Return the model's id, and one for the edits if they change its predictions."""
    return "-".join(filter(None, (model_id(run.finished_model()), edits.digest())))


def unedited_categories(run: RunFolder) -> list[dict[str, Any]]:
    """Return an entry for each of the model's categories, under the model's own name for it.

    A model alone has no sizes, keywords or examples. Nor has a merged part if unedited/ is gone.
    """
    catalog = read_catalog(run.finished_model())
    stored = {entry["id"]: entry for entry in _stored_categories(run)}
    blank: dict[str, Any] = {"keywords": [], "examples": []} if stored else {}
    categories = []
    for id, name, label in zip(catalog.ids, catalog.names, catalog.coarse, strict=True):
        entry = stored.get(id, {"id": id, "name": name, "coarse": label, "size": 0, **blank})
        categories.append({k: v for k, v in entry.items() if k != "merged"} | {"name": name})
    return categories


def _stored_categories(run: RunFolder) -> list[dict[str, Any]]:
    """Return the earliest categories.json that the run still has, or nothing for a model alone."""
    files = (run.unedited.categories, run.categories)
    return next((read_part(file) for file in files if file.is_file()), [])


def _require_merges_kept(run: RunFolder, edits: Edits, stored: list[dict[str, Any]]) -> None:
    """Refuse to take back a merge whose rows can no longer be told apart."""
    for entry in stored:
        for part in entry.get("merged", []):
            if edits.target(part) != edits.target(entry["id"]):
                raise InputError(
                    f"Cannot take back the merge of category {part} into {entry['id']}, since the "
                    f"assignments from before it were deleted from {run.unedited.root}. Restore "
                    "that folder, or put the merge back in names.csv. predict needs neither, and "
                    "labels the run's input as names.csv has it now."
                )


def apply_edits(run: RunFolder, progress: Progress | None = None) -> Edits:
    """Bring the assignments and categories.json in line with names.csv, or else write that file."""
    settle_pending(run)
    edits, categories, original = read_edits(run, progress), unedited_categories(run), run.unedited
    stored = _stored_categories(run)
    _require_merges_kept(run, edits, stored)
    if not run.names.is_file():
        edits.write(run.names, categories)
    if not original.categories.is_file():
        is_untouched = stored == categories and not any(c.get("description") for c in stored)
        if edits.is_empty() and is_untouched:
            return edits
        record = run.record()
        run.check_assignments(record.data.rows if record else 0)  # Or the damage would be kept.
        run.assignments.copy_to(original.assignments)
        original.categories.write_json(stored)  # Last: it marks the copy as whole.
    edited, confidences = edits.applied(), _pooled_confidences(run, edits)
    for file_name, table in original.read_assignments():
        positions = pc.index_in(table["category"], pa.array(edits.catalog.ids, pa.int64()))
        predictions = edited.predictions(positions, table["similarity"])
        for name in ("category", "name", "coarse"):
            table = table.set_column(table.column_names.index(name), name, predictions[name])
        if confidences is not None and (place := confidence_column(table)) is not None:
            absent = table["category"].is_null().to_numpy()
            pooled = pa.array(confidences[table["row"].to_numpy()], mask=absent)
            table = table.set_column(place, table.column_names[place], pooled)
        write_parquet(run.assignments / file_name, [table])
    run.categories.write_json(edits.described(categories))
    return edits


def _pooled_confidences(run: RunFolder, edits: Edits) -> np.ndarray | None:
    """Return each row's confidence once merged categories pool their chances, if any are merged."""
    edited, record = edits.applied(), run.record()
    if edited.ids == edits.catalog.ids or not (record and run.embeddings.files()):
        return None
    return RunRows(run, record).assigned(edited)[1].confidences


def settle_pending(run: RunFolder) -> None:
    """Put the whole results of a `teach` in their places. This may be repeated after a crash."""
    pending, lessons = run.pending, run.finished_model() / LESSONS_FILE
    if pending.categories.is_file():  # It is written last.
        taught = pending.root / LESSONS_FILE
        taught.copy_file_to(lessons) if taught.is_file() else lessons.delete()
        pending.assignments.copy_to(run.unedited.assignments)
        pending.categories.copy_file_to(run.unedited.categories)
        pending.categories.delete()
    pending.root.delete()


def set_edits_aside(run: RunFolder) -> None:
    """Make way for another model, and keep a copy of a names.csv that holds anyone's work."""
    if run.names.is_file():
        try:
            name, edits = model_id(run.finished_model()), read_edits(run)
            is_work = bool(edits.title or edits.added_columns()) or not edits.is_empty()
        except InputError:  # What cannot be read may still be someone's work.
            name, is_work = "earlier", True
        if is_work:
            suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
            copies = (run.root / f"names-{name}{suffix}.csv" for suffix in suffixes)
            run.names.copy_file_to(next(copy for copy in copies if not copy.is_file()))
        run.names.delete()
    for copy in (run.pending, run.untaught, run.unedited):
        copy.categories.delete()
        copy.root.delete()
    run.teaching.delete()
