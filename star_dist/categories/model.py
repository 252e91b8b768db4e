"""The saved model, which labels new texts with no Ray and no network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch

from star_dist.categories.catalog import Catalog
from star_dist.categories.description import (
    HEAD_FILE,
    CategoryRecord,
    Description,
    read_description,
)
from star_dist.config import EncoderSettings, Settings
from star_dist.corpus.vectors import vector_inputs
from star_dist.encoders.adapter import Adapter
from star_dist.encoders.base import Encoder
from star_dist.errors import InputError
from star_dist.run_folder import MODEL_FILE
from star_dist.storage import Location

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone


def save_model(
    folder: Location, encoder: Encoder, catalog: Catalog, settings: Settings, untrained: Location
) -> None:
    """Save a trained backbone, or an adapter with the `untrained` backbone that it sits on."""
    tensors = {"centroids": torch.from_numpy(catalog.centroids)}
    if isinstance(encoder, Adapter):
        untrained.copy_to(folder / "backbone")  # Under the user's own vectors there is none.
        tensors.update({f"adapter.{n}": t.cpu() for n, t in encoder.state_dict().items()})
    else:
        with (folder / "backbone").uploading() as local:
            cast("Backbone", encoder).save(local)
    (folder / HEAD_FILE).write_bytes(safetensors.torch.save(tensors))
    description = Description(
        text_columns=list(settings.columns.text),
        max_tokens=settings.encoder.max_tokens or 0,  # Vectors have none.
        adapter_width=encoder.width if isinstance(encoder, Adapter) else None,
        categories=_records(catalog),
        embedding_column=settings.columns.embedding,
        dimension=encoder.dimension if settings.columns.embedding else None,
    )
    (folder / MODEL_FILE).write_json(description.model_dump())  # Last: it marks the model as whole.


def save_with_catalog(source: Location, folder: Location, catalog: Catalog) -> None:
    """Copy the model in `source`, with other categories."""
    (source / "backbone").copy_to(folder / "backbone")
    tensors = {**_read_head(source), "centroids": torch.from_numpy(catalog.centroids)}
    (folder / HEAD_FILE).write_bytes(safetensors.torch.save(tensors))
    description = read_description(source).model_copy(update={"categories": _records(catalog)})
    (folder / MODEL_FILE).write_json(description.model_dump())


def _records(catalog: Catalog) -> list[CategoryRecord]:
    return [
        CategoryRecord(id=number, name=name, coarse=catalog.coarse[number])
        for number, name in enumerate(catalog.names)
    ]


def _read_head(folder: Location) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load((folder / HEAD_FILE).read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"The model in {folder} is damaged: {error}") from None


@dataclass(frozen=True)
class Model:
    """Takes texts, or if it has no backbone, vectors as the reader gives them."""

    backbone: "Backbone | None"
    adapter: Adapter | None
    catalog: Catalog

    @classmethod
    def load(cls, folder: Location) -> Self:
        description, tensors = read_description(folder), _read_head(folder)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        backbone = None
        if description.embedding_column is None:
            # Workers that train an adapter save a model without paying for this import.
            from star_dist.encoders.backbone import Backbone

            with (folder / "backbone").downloaded() as local:
                settings = EncoderSettings(max_tokens=description.max_tokens)
                backbone = Backbone.load(local, settings).to(device)
        centroids = tensors.pop("centroids").numpy()
        adapter = None
        if description.adapter_width:
            adapter = Adapter(centroids.shape[1], description.adapter_width).to(device)
            adapter.load_state_dict({n.removeprefix("adapter."): t for n, t in tensors.items()})
        names = [category.name for category in description.categories]
        coarse = [category.coarse for category in description.categories]
        return cls(backbone, adapter, Catalog(centroids, names, coarse))

    @property
    def column(self) -> str:
        """Which of the reader's columns it takes."""
        return "text" if self.backbone else "vector"

    def embed(self, texts: Sequence[Any]) -> np.ndarray:
        """Unit vectors in fp32: [texts, D]."""
        if self.backbone:
            embeddings = self.backbone.embed_texts(texts).cpu().numpy()
        else:
            embeddings = vector_inputs(texts)[0]
        if self.adapter is None:
            return embeddings
        lengths = np.full(len(texts), embeddings.shape[1])
        return self.adapter.embed(embeddings, lengths).cpu().numpy()

    def predict(self, texts: Sequence[Any]) -> pa.Table:
        """One row for each text, null where there is none."""
        absent = np.array([text is None for text in texts], dtype=bool)
        assigned = self.catalog.assign(self.embed([text for text in texts if text is not None]))
        return assigned.take(pa.array(np.cumsum(~absent) - 1, mask=absent))
