"""The saved model, which labels new texts with no Ray, and no network unless it is hosted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
import pyarrow as pa
import safetensors.numpy
import safetensors.torch
import torch

from star_dist import devices
from star_dist.categories.catalog import ALSO, Catalog
from star_dist.categories.taught import NOT_PINNED
from star_dist.cleaning.cleaner import Cleaner
from star_dist.config import Settings
from star_dist.corpus.vectors import row_values
from star_dist.encoders.adapter import Adapter
from star_dist.encoders.base import Encoder
from star_dist.encoders.hosted import HostedEncoder
from star_dist.encoders.loading import TextEncoder, load_saved
from star_dist.model.description import (
    CLEANING_FILE,
    HEAD_FILE,
    CategoryRecord,
    Description,
    read_catalog,
    read_cleaner,
    read_description,
    read_head,
)
from star_dist.model.inputs import encoder_inputs, new_inputs, opening_words
from star_dist.model.mentions import Mentions, find_mentions, pinned_passages, read_passages
from star_dist.run.folder import MODEL_FILE
from star_dist.run.prepared import Prepared
from star_dist.sections import EncoderSettings
from star_dist.storage import Location

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone

PASSAGES_PER_CALL = 4096


def save_model(
    folder: Location, encoder: Encoder, catalog: Catalog, settings: Settings, prepared: Prepared
) -> None:
    """Save a trained backbone, or an adapter with the `prepared` backbone that it sits on."""
    if cleans := prepared.cleaning.is_file():
        prepared.cleaning.copy_file_to(folder / CLEANING_FILE)
    tensors = {name: torch.from_numpy(array) for name, array in _arrays(catalog).items()}
    if adapter := encoder if isinstance(encoder, Adapter) else None:
        prepared.backbone.copy_to(folder / "backbone")  # The user's own vectors have none.
        tensors.update({f"adapter.{n}": t.cpu() for n, t in encoder.state_dict().items()})
    else:
        with (folder / "backbone").uploading() as local:
            cast("Backbone", encoder).save(local)
    (folder / HEAD_FILE).write_bytes(safetensors.torch.save(tensors))
    description = Description(
        text_columns=list(settings.columns.text),
        coarse_column=settings.columns.coarse,
        max_tokens=settings.encoder.max_tokens or 0,  # Vectors have none.
        adapter_width=adapter.width if adapter else None,
        embedding_column=settings.columns.embedding,
        dimension=adapter.vector_size if adapter and settings.columns.embedding else None,
        knows_words=bool(adapter and adapter.words),
        cleans=cleans,
        int8=settings.encoder.precision == "int8",
        several=settings.texts.several,
        **_fields(catalog),
    )
    (folder / MODEL_FILE).write_json(description.model_dump())  # Last: it marks the model as whole.


def save_with_catalog(
    source: Location, coarse_column: str | None, folder: Location, catalog: Catalog
) -> None:
    """Copy the model in `source`, with other categories."""
    (source / "backbone").copy_to(folder / "backbone")
    if read_description(source).cleans:
        (source / CLEANING_FILE).copy_file_to(folder / CLEANING_FILE)
    arrays = {**_adapter_arrays(source), **_arrays(catalog)}
    (folder / HEAD_FILE).write_bytes(safetensors.numpy.save(arrays))
    changes = {**_fields(catalog), "coarse_column": coarse_column}
    description = read_description(source).model_copy(update=changes)
    (folder / MODEL_FILE).write_json(description.model_dump())


def _arrays(catalog: Catalog) -> dict[str, np.ndarray]:
    head = catalog.head._asdict() if catalog.head else {}
    arrays = {"centroids": catalog.centroids, **{f"head.{n}": array for n, array in head.items()}}
    return arrays if catalog.stability is None else {**arrays, "stability": catalog.stability}


def _adapter_arrays(folder: Location) -> dict[str, np.ndarray]:
    return {name: a for name, a in read_head(folder).items() if name.startswith("adapter.")}


def _fields(catalog: Catalog) -> dict[str, Any]:
    entries = zip(catalog.ids, catalog.names, catalog.coarse, strict=True)
    records = [CategoryRecord(id=id, name=name, coarse=coarse) for id, name, coarse in entries]
    return {"categories": records, "threshold": catalog.threshold, "next_id": catalog.next_id}


def load_adapter(folder: Location, device: torch.device) -> Adapter | None:
    """Return the model's adapter, if it has one."""
    arrays = _adapter_arrays(folder)
    weights = {name.removeprefix("adapter."): torch.tensor(own) for name, own in arrays.items()}
    return Adapter.restored(weights).to(device) if weights else None


class Read(NamedTuple):
    """Some texts, passage by passage. Each array has an entry for each passage."""

    mentions: Mentions
    features: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    pinned: np.ndarray  # Its text's answer, or else its own
    words: np.ndarray | None


@dataclass(frozen=True)
class Predictor:
    """Takes texts, or if it has no backbone, vectors as the reader gives them."""

    backbone: "TextEncoder | None"
    adapter: Adapter | None
    catalog: Catalog
    cleaner: Cleaner

    @classmethod
    def load(
        cls,
        folder: Location,
        edited: Catalog | None = None,
        gpu: bool = True,
        hosted: HostedEncoder | None = None,
    ) -> Self:
        """Load a model, onto a GPU if there is one and `gpu` allows it.

        A worker is given the model's `hosted` encoder, since only the command has the user's key.
        """
        description, catalog = read_description(folder), edited or read_catalog(folder)
        device = devices.device(gpu and devices.gpu_count() > 0)
        backbone = None
        if description.embedding_column is None:
            settings = EncoderSettings(
                max_tokens=description.max_tokens, precision="int8" if description.int8 else "fp32"
            )
            backbone = (hosted or load_saved(folder / "backbone", settings)).to(device)
        return cls(backbone, load_adapter(folder, device), catalog, read_cleaner(folder))

    @property
    def column(self) -> str:
        """Name the reader's column that the model takes."""
        return "text" if self.backbone else "vector"

    def embed(self, texts: Sequence[Any]) -> np.ndarray:
        """Return the trained encoder's unit vectors in fp32: [texts, D]."""
        return np.ascontiguousarray(self.features(texts)[:, : self.catalog.centroids.shape[1]])

    def features(self, texts: Sequence[Any]) -> np.ndarray:
        """Return the trained embeddings, and after them the untrained ones under an adapter."""
        encoder = self._encoder
        if not len(texts):  # No vector shows how many numbers it would have.
            width = encoder.dimension + (self.adapter.vector_size if self.adapter else 0)
            return np.empty((0, width), np.float32)
        return encoder.features(*new_inputs(self.backbone, bool(self.adapter), self.cleaner, texts))

    def read(self, texts: Sequence[str], within: Sequence[str | None] | None = None) -> Read:
        """Cut some texts into passages, and find the categories that each text mentions."""
        cut = list(map(self.cleaner.passages, texts))
        rows = np.repeat(np.arange(len(cut)), np.array(list(map(len, cut)), np.int64))
        passages = [passage for own in cut for passage in own]
        starts, ends = np.array([own[:2] for own in passages], np.int64).reshape(-1, 2).T
        parts = [self.features([])]
        for first in range(0, len(passages), PASSAGES_PER_CALL):
            cleaned = [own.cleaned for own in passages[first : first + PASSAGES_PER_CALL]]
            inputs = encoder_inputs(self.backbone, bool(self.adapter), cleaned)
            parts.append(self._encoder.features(*inputs))
        features = np.concatenate(parts)
        pins = pinned_passages(self.catalog, texts, rows, starts, ends)
        labels = None if within is None else [within[row] for row in rows.tolist()]
        words = opening_words(p.cleaned for p in passages) if self.catalog.reads_words else None
        readings = read_passages(self.catalog, features, words, labels, pins)
        mentions = find_mentions(self.catalog, rows, ends - starts, readings)
        pinned = np.where(pins[1] == NOT_PINNED, *pins)
        return Read(mentions, features, starts, ends, pinned, words)

    def main_features(self, texts: Sequence[str]) -> np.ndarray:
        """Return the features by which each text gets its category."""
        if not self.catalog.several:
            return self.features(texts)
        read = self.read(texts)
        return read.features[read.mentions.main().passages]

    @property
    def _encoder(self) -> Encoder:
        return self.adapter or cast("Backbone", self.backbone)

    def predict(
        self, texts: Sequence[Any], within: Sequence[str | None] | None = None, top: int = 1
    ) -> pa.Table:
        """Return a row for each text, null for none or a non-answer. `within` has labels."""
        (rows, present, labels), catalog = self._present(texts, within), self.catalog
        if catalog.several:
            read = self.read(present, labels)
            main = read.mentions.main().passages
            words = None if read.words is None else read.words[main]
            assigned = catalog.assign(read.features[main], labels, read.pinned[main], top, words)
            assigned = assigned.append_column(ALSO, read.mentions.also(catalog))
        else:
            taught, words = catalog.taught, None
            pinned = taught.pinned(present) if taught and taught.pins else None
            if catalog.reads_words:
                written = present if self.backbone else [getattr(v, "text", "") for v in present]
                words = opening_words(self.cleaner.clean(text or "") for text in written)
            assigned = catalog.assign(self.features(present), labels, pinned, top, words)
        assigned = catalog.with_accepted(assigned, labels)
        if len(rows) == len(texts):
            return assigned
        absent = ~np.isin(np.arange(len(texts)), rows)
        return assigned.take(pa.array(np.cumsum(~absent) - 1, mask=absent))

    def mentions(
        self, texts: Sequence[str | None], within: Sequence[str | None] | None, first_row: int
    ) -> pa.Table:
        """Return what mentions/ would hold of some texts."""
        rows, present, labels = self._present(texts, within)
        mentions, _, starts, ends, *_ = self.read(present, labels)
        mentions = mentions._replace(rows=first_row + np.array(rows, np.int64)[mentions.rows])
        return mentions.table(self.catalog, starts, ends)

    def _present(
        self, texts: Sequence[Any], within: Sequence[str | None] | None
    ) -> tuple[list[int], list[Any], list[str | None] | None]:
        """Return the rows that have a text which is no non-answer, with their texts and labels."""
        is_apart = self.cleaner.sets_apart
        rows = [n for n, own in enumerate(texts) if own is not None and not (own and is_apart(own))]
        return rows, [texts[n] for n in rows], None if within is None else [within[n] for n in rows]

    def predict_table(self, table: pa.Table, top: int = 1) -> pa.Table:
        """Assign the reader's rows, each within its label if labels were read."""
        within = table["label"].to_pylist() if table["label"].null_count < len(table) else None
        return self.predict(row_values(table), within, top)
