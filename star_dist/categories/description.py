"""model.json: the part of a saved model that can be read without torch."""

from pydantic import BaseModel

from star_dist.storage import Location, read_record

FORMAT_VERSION = 1
FILE_NAME = "model.json"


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


def read_description(model: Location) -> Description:
    return read_record(model / FILE_NAME, Description, FORMAT_VERSION)
