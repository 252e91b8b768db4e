"""The saved model, which labels new texts with no Ray and no network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, cast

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
        untrained.copy_to(folder / "backbone")
        tensors.update({f"adapter.{n}": t.cpu() for n, t in encoder.state_dict().items()})
    else:
        with (folder / "backbone").uploading() as local:
            cast("Backbone", encoder).save(local)
    (folder / HEAD_FILE).write_bytes(safetensors.torch.save(tensors))
    description = Description(
        text_columns=list(settings.columns.text),
        max_tokens=settings.encoder.max_tokens,
        adapter_width=encoder.width if isinstance(encoder, Adapter) else None,
        categories=[
            CategoryRecord(id=number, name=name, coarse=catalog.coarse[number])
            for number, name in enumerate(catalog.names)
        ],
    )
    (folder / MODEL_FILE).write_json(description.model_dump())  # Last: it marks the model as whole.


@dataclass(frozen=True)
class Model:
    backbone: "Backbone"
    adapter: Adapter | None
    catalog: Catalog

    @classmethod
    def load(cls, folder: Location) -> Self:
        # Workers that train an adapter save a model without paying for this import.
        from star_dist.encoders.backbone import Backbone

        description = read_description(folder)
        try:
            tensors = safetensors.torch.load((folder / HEAD_FILE).read_bytes())
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"The model in {folder} is damaged: {error}") from None
        device = "cuda" if torch.cuda.is_available() else "cpu"
        with (folder / "backbone").downloaded() as local:
            settings = EncoderSettings(max_tokens=description.max_tokens)
            backbone = Backbone.load(local, settings).to(device)
        centroids = tensors.pop("centroids").numpy()
        adapter = None
        if description.adapter_width:
            adapter = Adapter(backbone.dimension, description.adapter_width).to(device)
            adapter.load_state_dict({n.removeprefix("adapter."): t for n, t in tensors.items()})
        names = [category.name for category in description.categories]
        coarse = [category.coarse for category in description.categories]
        return cls(backbone, adapter, Catalog(centroids, names, coarse))

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors in fp32: [texts, D]."""
        embeddings = self.backbone.embed_texts(texts).cpu().numpy()
        if self.adapter is None:
            return embeddings
        lengths = np.full(len(texts), embeddings.shape[1])
        return self.adapter.embed(embeddings, lengths).cpu().numpy()

    def predict(self, texts: Sequence[str | None]) -> pa.Table:
        """One row for each text, null where there is none."""
        absent = np.array([text is None for text in texts], dtype=bool)
        assigned = self.catalog.assign(self.embed([text for text in texts if text is not None]))
        return assigned.take(pa.array(np.cumsum(~absent) - 1, mask=absent))
