"""The parts of a saved model that can be read without torch."""

import hashlib

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from star_dist.categories.catalog import Catalog
from star_dist.errors import InputError
from star_dist.run.folder import MODEL_FILE
from star_dist.storage import Location, read_record

FORMAT_VERSION = 3
HEAD_FILE = "head.safetensors"


class CategoryRecord(BaseModel):
    id: int
    name: str
    coarse: str | None


class Description(BaseModel):
    format_version: int = FORMAT_VERSION
    text_columns: list[str]
    max_tokens: int
    adapter_width: int | None
    categories: list[CategoryRecord]
    # Set if the model takes the user's own vectors. It then has no backbone.
    embedding_column: str | None = None
    dimension: int | None = None
    threshold: float | None = None  # Formats 1 and 2 have neither.
    next_id: int = 0


def read_description(model: Location) -> Description:
    return read_record(model / MODEL_FILE, Description, FORMAT_VERSION)


def read_head(model: Location) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load((model / HEAD_FILE).read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"The model in {model} is damaged: {error}") from None


def read_catalog(model: Location) -> Catalog:
    stored = read_description(model)
    return Catalog(
        read_head(model)["centroids"],
        names=[category.name for category in stored.categories],
        coarse=[category.coarse for category in stored.categories],
        ids=[category.id for category in stored.categories],
        threshold=stored.threshold,
        next_id=stored.next_id,
    )


def model_id(model: Location) -> str:
    """Return an id that all copies of a model share. Its centroids stand for its backbone."""
    content = (model / MODEL_FILE).read_bytes() + (model / HEAD_FILE).read_bytes()
    return hashlib.sha256(content).hexdigest()[:16]
