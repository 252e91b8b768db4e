"""Format 5 to 6, for a run's folder: its edits become a log, and what it found gets found/.

names.csv and answers.csv stay as they are, and are read as any file that the user has saved. So the
log needs only what the stored model was taught, and what teaching.json remembered.
"""

import hashlib
import io
import json
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
from pyarrow import compute as pc

from star_dist.categories.taught import key_of
from star_dist.corpus.files import DataFile
from star_dist.corpus.reader import Column, Corpus
from star_dist.corpus.writer import unguarded, write_parquet
from star_dist.run.embedded import Embedded
from star_dist.run.folder import MODEL_FILE, RunFolder, read_part
from star_dist.run.texts import Texts
from star_dist.storage import Location, temporary_folder

LESSONS_FILE = "lessons.safetensors"
OLD_PARTS = ("teaching.json", "pending", "untaught", "unedited")
ADDED_COLUMNS = {"outlier": pa.bool_(), "confidence": pa.float32()}
Edit = dict[str, Any]


def upgraded_taught(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record of lessons.safetensors. Format 1 was taught the log's first entry."""
    return {"entries": 1, "calibrations": [None] * len(record["is_answered"]), **record}


def upgrade_in_place(run: RunFolder) -> None:
    """Upgrade a run that is about to be written to. The caller holds its lock."""
    if _is_old(run):
        _upgrade(run, run.root, with_rows=True)
        if record := run.record():  # An earlier release must now refuse the run.
            run.save_record(record)
        for name in OLD_PARTS:
            (run.root / name).delete()


@contextmanager
def upgraded(run: RunFolder, with_rows: bool = False) -> Iterator[RunFolder]:
    """Yield a run to read, and write nothing into it. Assignments and texts come `with_rows`."""
    if not _is_old(run):
        yield run
        return
    with temporary_folder() as local:
        _upgrade(run, Location.parse(local), with_rows)
        yield RunFolder(run.root, Location.parse(local))


def _is_old(run: RunFolder) -> bool:
    model = run.model / MODEL_FILE
    if run.found.categories.is_file() or not (run.categories.is_file() and model.is_file()):
        return False
    return read_part(model, lambda content: json.loads(content).get("format_version", 6)) < 6


def _upgrade(run: RunFolder, folder: Location, with_rows: bool) -> None:
    new, stored = RunFolder(run.root, folder), read_part(run.model / MODEL_FILE)["categories"]
    copies = [RunFolder(run.root / name) for name in ("untaught", "unedited")]
    found, taught = (
        next((own for own in copies[first:] if own.categories.is_file()), run) for first in (0, 1)
    )
    file = run.root / "teaching.json"
    memory = read_part(file) if file.is_file() else {}
    lessons, pins = _read_lessons(run.model / LESSONS_FILE, stored)
    entries = _entries(run, memory, lessons, pins, len(stored))
    lines = [{"format_version": 1}, *({"by": "upgrade", "edits": edits} for edits in entries)]
    new.edits.write_bytes("".join(f"{json.dumps(line)}\n" for line in lines).encode())
    new.asked.write_json(memory.get("asked", []))

    if with_rows:
        for name, table in found.read_assignments():
            for column in list(ADDED_COLUMNS)[_later_columns(table) :]:
                free = f"{column} (2)" if column in table.column_names else column
                table = table.append_column(free, pa.nulls(len(table), ADDED_COLUMNS[column]))
            write_parquet(new.found.assignments / name, [table])
        if run.embeddings.files() and not run.texts.files():
            _write_openings(run, Texts(folder / "texts"))
    # A teach that was interrupted may have left the model and unedited/ out of step.
    if pins is not None and not (run.root / "pending" / "categories.json").is_file():
        _keep_taught(run, taught, lessons, new.derived, with_rows)
    new.found.categories.write_json(_parts(found, stored))  # Last: it marks the upgrade as whole.


def _later_columns(assignments: pa.Table) -> int:
    return assignments.num_columns - 1 - assignments.column_names.index("similarity")


def _parts(copy: RunFolder, categories: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return an entry for each of the model's `categories`, under the model's name for it."""
    entries = {entry["id"]: entry for entry in read_part(copy.categories)}
    blank = {"size": 0, "keywords": [], "examples": []}
    parts = [{**entries.get(own["id"], blank), **own} for own in categories]
    return [{key: value for key, value in part.items() if key != "merged"} for part in parts]


def _read_lessons(
    file: Location, found: list[dict[str, Any]]
) -> tuple[list[dict[str, Any]], dict[int, int] | None]:
    """Return all the model's categories, and the id of each answered text if it was taught."""
    if not file.is_file():
        return found, None
    arrays = read_part(file, safetensors.numpy.load)
    record = json.loads(arrays["record"].tobytes())
    made = zip(record["ids"], record["names"], record["coarse"], strict=True)
    categories = [*found, *({"id": id, "name": name, "coarse": own} for id, name, own in made)]
    return categories, {key: categories[place]["id"] for key, place in arrays["pins"].tolist()}


def _entries(
    run: RunFolder,
    memory: dict[str, Any],
    categories: list[dict[str, Any]],
    pins: dict[int, int] | None,
    found: int,
) -> list[list[Edit]]:
    """Return two entries: what the model has been taught, and the rest."""
    names, ids = {own["id"]: own["name"] for own in categories}, memory.get("ids", {})
    merged = {c["id"]: c.get("merged", []) for c in read_part(run.categories)}
    splits = [
        {"kind": "split", "merged": merged.get(split["ids"][0], []), **split}
        for split in memory.get("splits", [])
    ]
    parts = {id for split in splits for id in split["ids"][1:]}
    dormant = {int(id): row for id, row in memory.get("dormant", {}).items()}
    made = {id: row.get("name") or f"category {id}" for id, row in dormant.items()}
    made |= {id: key for key, id in ids.items() if id not in names}
    made |= dict(list(names.items())[found:])
    if memory:  # No id that was ever given out may be given again.
        made.setdefault(last := memory["next_id"] - 1, names.get(last, f"category {last}"))
    made = {id: name for id, name in made.items() if id not in {*parts, *list(names)[:found]}}
    made |= {id: names[id] for key, id in ids.items() if _key(names.get(id, "")) == key}
    rest: list[Edit] = [{"kind": "offered", "hashes": memory.get("given", [])}]
    for key, id in ids.items():  # The answers may still use a name that the category once had.
        rest += [_change(id, "name", key), _change(id, "name", None)]
    for id, row in dormant.items():
        rest += [_change(id, name, row[name]) for name in ("name", "description") if row.get(name)]
        rest += [_change(id, "merge_into", int(row["merge_into"]))] if row.get("merge_into") else []

    answers = []
    for row, text, name in _answers(run.answers) if pins else ():
        by_name = ids.get(_key(name)) if row is not None else None  # Vectors are pinned by value.
        if (id := (pins or {}).get(key_of(text), by_name)) is not None:
            answer = {"row": row, "text": text, "id": id, "is_example": row is None}
            answers.append({"kind": "answer", **answer})
    lessons: list[Edit] = [*answers, {"kind": "apply"}, *splits]
    # If answers.csv has lost answers since, the model is learned again.
    is_taught = pins is not None and len(answers) == len(pins) and parts <= names.keys()
    creations = [{"kind": "create", "id": id, "name": name} for id, name in made.items()]
    return [creations + lessons * is_taught, rest + splits * (not is_taught)]


def _change(id: int, field: str, value: object) -> Edit:
    return {"kind": "change", "id": id, "field": field, "value": value}


def _key(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def _answers(file: Location) -> Iterator[tuple[int | None, str, str]]:
    if not (file.is_file() and file.read_bytes().strip(b"\xef\xbb\xbf \r\n,;\t")):
        return
    text, answer, row = (Column(name, "", False) for name in ("text", "answer", "row"))
    for table in Corpus([DataFile(file, "csv")], [], [text], answer, row).batches():
        for own in table.to_pylist():
            number = (own["id"] or "").removesuffix(".0")
            if own["label"]:
                place = int(number) if number.isdecimal() else None
                yield place, unguarded(own["text"] or ""), unguarded(own["label"])


def _keep_taught(
    run: RunFolder,
    copy: RunFolder,
    categories: list[dict[str, Any]],
    derived: Location,
    with_rows: bool,
) -> None:
    """Keep the taught model's results, which a run without its embeddings cannot make again."""
    if with_rows:
        table = pa.concat_tables(table for _, table in copy.read_assignments())
        ids = pa.array([category["id"] for category in categories], pa.int64())
        lacking = np.full(len(table), np.nan, np.float32)
        np.savez(
            content := io.BytesIO(),
            positions=pc.index_in(table["category"], ids).fill_null(-1).to_numpy(),
            similarities=table["similarity"].to_numpy(),
            confidences=table.columns[-1].to_numpy() if _later_columns(table) == 2 else lacking,
        )
        (derived / "taught.npz").write_bytes(content.getvalue())
    files = (run.model / name for name in (MODEL_FILE, "head.safetensors", LESSONS_FILE))
    model_id = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
    (derived / "taught.json").write_json({"model_id": model_id, "parts": _parts(copy, categories)})


def _write_openings(run: RunFolder, texts: Texts) -> None:
    """Formats 3 and 4 kept only the start of each text, beside its embedding."""
    record, kept = run.record(), Embedded(run.embeddings)
    assert record
    slots = kept.slots_of_rows(record.data.rows, record.data.texts)
    openings = pa.Table.from_batches(kept.sources()).sort_by("slot")["text"]
    codes = np.concatenate([labels for _, labels in kept.features()])
    labels = pa.array(list(record.data.coarse), pa.string()).take(pa.array(codes, mask=codes < 0))
    table = pa.table({"text": openings, "coarse": labels}).take(slots)
    texts.write(table.add_column(0, "row", [np.arange(len(table))]))
