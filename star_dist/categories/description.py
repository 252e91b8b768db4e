"""model.json: the part of a saved model that can be read without torch."""

import hashlib

from pydantic import BaseModel

from star_dist.run_folder import MODEL_FILE
from star_dist.storage import Location, read_record

FORMAT_VERSION = 2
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


def read_description(model: Location) -> Description:
    return read_record(model / MODEL_FILE, Description, FORMAT_VERSION)


def model_id(model: Location) -> str:
    """The same for every copy of a model. The centroids stand for the backbone that made them."""
    content = (model / MODEL_FILE).read_bytes() + (model / HEAD_FILE).read_bytes()
    return hashlib.sha256(content).hexdigest()[:16]
