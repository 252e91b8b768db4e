"""Where a command may write."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from star_dist.corpus.reader import Corpus
from star_dist.corpus.writer import output_format
from star_dist.environment import persistent_location
from star_dist.errors import InputError
from star_dist.storage import Location

if TYPE_CHECKING:
    pass


def output_file(out: str, corpus: Corpus) -> Location:
    target = persistent_location(out)
    output_format(target)
    if any(_same_file(target, file.location) for file in corpus.files):
        raise InputError(
            f"{target} is one of the inputs, and would be overwritten. Give another --out."
        )
    return target


def _same_file(a: Location, b: Location) -> bool:
    if a.is_local and b.is_local:
        return a.is_file() and Path(a.path).samefile(b.path)
    return str(a) == str(b)


def output_folder(out: str, data: Sequence[str]) -> Location:
    folder = persistent_location(out)
    for source in map(Location.parse, data):
        if f"{folder}/".startswith(f"{source}/"):
            raise InputError(f"{folder} is inside {source}, and would be read as data. Move --out.")
    return folder
