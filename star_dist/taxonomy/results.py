"""A run's categories and its rows' assignments, as its model and its taxonomy have them."""

import functools
import io
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.model.describing import EXAMPLES, Findings, describe
from star_dist.model.description import model_id
from star_dist.model.mentions import Mentions
from star_dist.model.rows import NO_CATEGORY, Assigned, RunRows, read_assigned, write_assigned
from star_dist.run.embedded import EXAMPLE_CHARACTERS
from star_dist.run.folder import RunFolder, read_part
from star_dist.taxonomy.state import Taxonomy

TAUGHT_PARTS, TAUGHT_ROWS = "taught.json", "taught.npz"
MENTION_COUNTS = "mentions.json"


@dataclass(frozen=True)
class Results:
    """A **part** is one of the model's own categories, before any are merged."""

    rows: RunRows
    model: Catalog
    taxonomy: Taxonomy

    @functools.cached_property
    def catalog(self) -> Catalog:
        return self.taxonomy.edited(self.model)

    @functools.cached_property
    def parts(self) -> list[dict[str, Any]]:
        """Return an entry for each part. Under `--several`, its size counts its mentions."""
        run = self.rows.run
        if self.model.taught:
            parts = kept_parts(run) or self._taught[0]
        else:
            parts = read_part(run.found.categories)
        if self.mentions:
            sizes = np.bincount(self.mentions.positions, minlength=len(parts)).tolist()
            parts = [{**part, "size": size} for part, size in zip(parts, sizes, strict=True)]
        return parts

    @functools.cached_property
    def mentions(self) -> Mentions | None:
        """Return what the rows of a run with `--several` mention. A merged category counts once."""
        return self.rows.passages.mentions(self.catalog) if self.rows.passages else None

    @functools.cached_property
    def assigned(self) -> Assigned:
        """Return each row's part."""
        run = self.rows.run
        if self.mentions:
            return self.rows.main(self.mentions)
        if not self.model.taught:
            return read_assigned(run.found, self.model.ids, self.rows.record.data.rows)
        if kept_parts(run):
            return Assigned(**np.load(io.BytesIO((run.derived / TAUGHT_ROWS).read_bytes())))
        return self._taught[1]

    @functools.cached_property
    def categories(self) -> list[dict[str, Any]]:
        """Return the entries of categories.json."""
        return listed(self.model, self.taxonomy, self.parts)

    @property
    def ids(self) -> np.ndarray:
        """Return each row's category, or `NO_CATEGORY`."""
        return np.array([*self.catalog.ids, NO_CATEGORY])[self.assigned.positions]

    @functools.cached_property
    def of_slots(self) -> Assigned:
        """Return each slot's part."""
        return self.rows.by_slot(self.assigned, self.model)

    @property
    def slot_ids(self) -> np.ndarray:
        """Return each slot's category."""
        return np.array(self.catalog.ids)[self.of_slots.positions]

    def write(self) -> None:
        """Write assignments/, categories.json and any mentions/."""
        run, assigned = self.rows.run, self.assigned
        is_merged = self.catalog.ids != self.model.ids  # The parts then pool their chances.
        is_lacking = np.isnan(assigned.confidences[assigned.positions != NO_CATEGORY]).any()
        if self.rows.passages and self.mentions:
            self.rows.passages.write(self.mentions, self.catalog)
            (run.derived / MENTION_COUNTS).write_json([[p["id"], p["size"]] for p in self.parts])
        elif (is_merged or is_lacking) and run.embeddings.files():
            assigned = assigned._replace(confidences=self.rows.assigned(self.catalog).confidences)
        write_assigned(self.catalog, assigned, run.found, run)
        run.categories.write_json(self.categories)

    @functools.cached_property
    def _taught(self) -> tuple[list[dict[str, Any]], Assigned]:
        """Assign every row by the taught model, and keep the result for as long as that stands."""
        rows, model, run = self.rows, self.model, self.rows.run
        assert model.taught
        rows.require_kept("a taught run")
        assigned = rows.assigned(model)
        of_slots = rows.by_slot(assigned, model)[:2]
        counted = of_slots[0][rows.passages.slots] if rows.passages else assigned.positions
        sizes = np.bincount(counted + 1, minlength=len(model.ids) + 1)[1:]
        findings = Findings.of(len(sizes), *of_slots, rows.embedded.sources(), [])
        parts = describe(model, [findings._replace(sizes=sizes)], dict(enumerate(model.names)))
        examples = {part["id"]: part["examples"] for part in parts}
        for answer in self.taxonomy.answers.values():  # A category may have no text of the run.
            own, opening = examples.get(answer.id), answer.text[:EXAMPLE_CHARACTERS]
            if own is not None and opening and len(own) < EXAMPLES and opening not in own:
                own.append(opening)
        touched = {int(n) for step in model.taught.steps for n in (*step.sources, *step.targets)}
        for place, part in enumerate(read_part(run.found.categories)):
            if place not in touched and part["size"] == sizes[place]:
                parts[place] = part
        np.savez(content := io.BytesIO(), allow_pickle=False, **assigned._asdict())
        (run.derived / TAUGHT_PARTS).delete()
        (run.derived / TAUGHT_ROWS).write_bytes(content.getvalue())
        stamped = {"model_id": model_id(run.finished_model()), "parts": parts}
        (run.derived / TAUGHT_PARTS).write_json(stamped)  # Last: it vouches for the rows.
        return parts, assigned


def kept_parts(run: RunFolder) -> list[dict[str, Any]]:
    """Return the parts that were described for the run's taught model, or else nothing."""
    file = run.derived / TAUGHT_PARTS
    kept = json.loads(file.read_bytes()) if file.is_file() else {}
    return kept["parts"] if kept.get("model_id") == model_id(run.finished_model()) else []


def stored_parts(run: RunFolder, model: Catalog) -> list[dict[str, Any]]:
    """Return the parts, reading no row. A model alone has no sizes, keywords or examples."""
    parts, counts = kept_parts(run), run.derived / MENTION_COUNTS
    if not model.taught and run.found.categories.is_file():
        parts = read_part(run.found.categories)
    if parts:
        sizes = dict(read_part(counts)) if counts.is_file() else {}
        return [{**part, "size": sizes.get(part["id"], part["size"])} for part in parts]
    entries = zip(model.ids, model.names, model.coarse, strict=True)
    return [{"id": id, "name": name, "coarse": label, "size": 0} for id, name, label in entries]


def listed(model: Catalog, taxonomy: Taxonomy, parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the merged categories, less those that teaching has left without a text.

    One that the user has described by writing examples needs no text of the run.
    """
    shown = {
        taxonomy.target(a.id or 0, model.ids) for a in taxonomy.answers.values() if a.is_example
    }
    if not (model.taught and any(part["size"] for part in parts)):
        shown = set(model.ids) - set(model.emptied)
    entries = [own for own in taxonomy.described(parts) if own["size"] or own["id"] in shown]
    catalog = taxonomy.edited(model)
    if model.stability is not None:
        stabilities = {id: round(value, 3) for id, value in catalog.stabilities.items()}
        entries = [{**entry, "stability": stabilities.get(entry["id"])} for entry in entries]
    if catalog.themes:
        themes = dict(zip(catalog.ids, catalog.themes, strict=True))
        return [{**entry, "theme": themes[entry["id"]]} for entry in entries]
    return entries
