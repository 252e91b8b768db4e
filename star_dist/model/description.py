"""The parts of a saved model that can be read without torch."""

import hashlib
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, model_validator

from star_dist.categories.catalog import Catalog
from star_dist.categories.linear import Head
from star_dist.cleaning.cleaner import Cleaner
from star_dist.encoders.hosted import HostedEncoder
from star_dist.encoders.loading import load_hosted
from star_dist.errors import InputError
from star_dist.model.taught_file import TAUGHT_FILE, with_taught
from star_dist.run.folder import MODEL_FILE
from star_dist.run.migrations import FORMAT_VERSION, upgraded
from star_dist.run.migrations.cleaning import load_cleaner
from star_dist.sections import EncoderSettings
from star_dist.storage import Location, read_record

HEAD_FILE = "head.safetensors"
CLEANING_FILE = "cleaning.json"


class CategoryRecord(BaseModel):
    id: int
    name: str
    coarse: str | None


class Description(BaseModel):
    format_version: int = FORMAT_VERSION
    text_columns: list[str]
    coarse_column: str | None  # A row that has a label there gets a category of that label.
    max_tokens: int
    adapter_width: int | None
    categories: list[CategoryRecord]
    # Set if the model takes the user's own vectors. It then has no backbone.
    embedding_column: str | None = None
    dimension: int | None = None
    threshold: float | None
    next_id: int
    knows_words: bool  # Whether its adapter reads the words too
    cleans: bool  # Whether it has a cleaning.json
    int8: bool = False  # Whether its backbone multiplies in 8-bit integers on a CPU
    several: bool = False  # Whether it reads a text passage by passage

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, content: dict[str, Any]) -> dict[str, Any]:
        return upgraded("model", content)


def read_description(model: Location) -> Description:
    return read_record(model / MODEL_FILE, Description, FORMAT_VERSION)


def read_head(model: Location) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load((model / HEAD_FILE).read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"The model in {model} is damaged: {error}") from None


def read_cleaner(model: Location) -> Cleaner:
    """Return what the model takes out of a text before it reads it."""
    if not read_description(model).cleans:
        return Cleaner()
    if not (model / CLEANING_FILE).is_file():
        raise InputError(f"The model in {model} is damaged: it has no {CLEANING_FILE}.")
    return load_cleaner(model / CLEANING_FILE)


def hosted_encoder(model: Location) -> HostedEncoder | None:
    """Return the model's encoder if it is a hosted one, once its server has been checked."""
    settings = EncoderSettings(max_tokens=read_description(model).max_tokens or None)
    if encoder := load_hosted(model / "backbone", settings):
        encoder.check()
    return encoder


def read_catalog(model: Location) -> Catalog:
    """Return the model's categories, with all that it has been taught."""
    found, file = read_found(model), model / TAUGHT_FILE
    return with_taught(found, file) if file.is_file() else found


def read_found(model: Location) -> Catalog:
    """Return the categories as the run found them."""
    stored, arrays = read_description(model), read_head(model)
    has_head = "head.weights" in arrays
    return Catalog(
        arrays["centroids"],
        head=Head(arrays["head.weights"], arrays["head.biases"]) if has_head else None,
        names=[category.name for category in stored.categories],
        coarse=[category.coarse for category in stored.categories],
        ids=[category.id for category in stored.categories],
        threshold=stored.threshold,
        next_id=stored.next_id,
        several=stored.several,
        stability=arrays.get("stability"),
    )


def model_id(model: Location) -> str:
    """Return an id that all copies of a model share. Its centroids stand for its backbone."""
    content = (model / MODEL_FILE).read_bytes() + (model / HEAD_FILE).read_bytes()
    if (model / TAUGHT_FILE).is_file():
        content += (model / TAUGHT_FILE).read_bytes()
    return hashlib.sha256(content).hexdigest()[:16]
