"""teaching.json: what teaching remembers that the answers themselves do not say."""

from typing import Self

from pydantic import BaseModel

from star_dist.run.folder import RunFolder
from star_dist.storage import read_record

FORMAT_VERSION = 1


class Split(BaseModel):
    """A category's division. It is kept as it was made, so later answers do not reshuffle it."""

    ids: list[int]
    """The first is the category that was split, which keeps its largest part."""
    names: list[str]
    centroids: list[list[float]]
    weights: list[list[float]]
    biases: list[float]


class Memory(BaseModel):
    format_version: int = FORMAT_VERSION
    next_id: int = 0
    ids: dict[str, int] = {}
    """This has the id that each name first got, by the name's key."""
    splits: list[Split] = []
    asked: list[int] = []
    """These rows have been in a file of questions."""
    applied: list[int] = []
    """This has a mark of each answer that the model has been taught."""
    given: list[int] = []
    """This has a mark of each answer that `fit` read from a file or a column."""
    dormant: dict[int, dict[str, str]] = {}
    """These rows of names.csv belong to categories that are gone, and come back with them."""

    @classmethod
    def read(cls, run: RunFolder) -> Self:
        return read_record(run.teaching, cls, FORMAT_VERSION) if run.teaching.is_file() else cls()

    def save(self, run: RunFolder) -> None:
        run.teaching.write_bytes(self.model_dump_json().encode())

    def new_id(self) -> int:
        self.next_id += 1
        return self.next_id - 1
