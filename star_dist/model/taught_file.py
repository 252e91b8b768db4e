"""lessons.safetensors: the one file that makes a model a taught one.

It lies beside the found categories and changes none of the model's other files. So it is written
whole or not at all, and without it the model is exactly what it was.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.numpy

from star_dist.categories.catalog import Catalog
from star_dist.categories.linear import Calibration, Head
from star_dist.categories.taught import Step, TaughtSteps, WordHead
from star_dist.errors import InputError
from star_dist.run.migrations.edits import upgraded_taught
from star_dist.storage import Location

FORMAT_VERSION = 2
TAUGHT_FILE = "lessons.safetensors"
PLAIN_PARTS = ("sources", "targets", "offsets", "exception_targets")
HEADS: dict[str, Any] = {"head": Head, "exceptions": Head, "word_head": WordHead}


def write_taught(file: Location, catalog: Catalog) -> None:
    taught, made = catalog.taught, slice(catalog.found, None)
    assert taught
    record = {
        "format_version": FORMAT_VERSION,
        **{key: getattr(catalog, key)[made] for key in ("ids", "names", "coarse")},
        "next_id": catalog.next_id,
        "is_answered": [step.is_answered for step in taught.steps],
        "calibrations": [step.calibration for step in taught.steps],
        "entries": taught.entries,
        "emptied": taught.emptied,
    }
    arrays = {
        "record": np.frombuffer(json.dumps(record).encode(), np.uint8),
        "centroids": catalog.centroids[made],
        "pins": np.array(sorted(taught.pins.items()), np.int64).reshape(-1, 2),
    }
    for number, step in enumerate(taught.steps):
        arrays |= {f"{number}.{part}": getattr(step, part) for part in PLAIN_PARTS}
        for head in (head for head in HEADS if getattr(step, head)):
            arrays |= {f"{number}.{head}.{n}": a for n, a in getattr(step, head)._asdict().items()}
    file.write_bytes(
        safetensors.numpy.save({n: np.ascontiguousarray(a) for n, a in arrays.items()})
    )


def with_taught(found: Catalog, file: Location) -> Catalog:
    """Return the `found` categories, with what `file` lays over them."""
    try:
        arrays = safetensors.numpy.load(file.read_bytes())
        record = json.loads(arrays["record"].tobytes())
    except (safetensors.SafetensorError, KeyError, ValueError):
        raise InputError(f"{file} is damaged. Delete it, and run star-dist teach again.") from None
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{file} comes from a newer star-dist. Upgrade to open it.")
    record = upgraded_taught(record)
    steps = []
    for n, is_answered in enumerate(record["is_answered"]):
        parts: dict[str, Any] = {part: arrays[f"{n}.{part}"] for part in PLAIN_PARTS}
        for head, kind in HEADS.items():
            if f"{n}.{head}.weights" in arrays:
                parts[head] = kind(*(arrays[f"{n}.{head}.{part}"] for part in kind._fields))
        calibration = (own := record["calibrations"][n]) and Calibration(*own)
        steps.append(Step(is_answered=is_answered, calibration=calibration, **parts))
    pins = dict(arrays["pins"].tolist())
    return replace(
        found,
        centroids=np.concatenate([found.centroids, arrays["centroids"]]),
        **{key: getattr(found, key) + record[key] for key in ("ids", "names", "coarse")},
        next_id=record["next_id"],
        taught=TaughtSteps(len(found.ids), steps, pins, record["emptied"], record["entries"]),
    )
