"""The one rule for outputs: they never replace or join an input, or a run's own files.

`Location.writing` does the rest: it writes a file whole, with the permissions of the earlier one.
"""

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from star_dist.corpus.writer import output_format
from star_dist.environment import persistent_location
from star_dist.errors import InputError
from star_dist.model.description import CLEANING_FILE, HEAD_FILE
from star_dist.model.taught_file import TAUGHT_FILE
from star_dist.run.folder import MODEL_FILE, RunFolder
from star_dist.run.sharded_predictions import Shards
from star_dist.storage import Location

# These are the parts of a model that was copied alone.
MODEL_PARTS = ("backbone", CLEANING_FILE, HEAD_FILE, TAUGHT_FILE, MODEL_FILE, "names.csv")
RECORD_OPENING_BYTES = 4096


def output_file(out: str, paths: Sequence[str], run: str | None = None) -> Location:
    """Return the table file `out`, if a command that reads `paths` and `run` may write it."""
    target = persistent_location(out)
    output_format(target)
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give a file as --out.")
    require_free(target, paths, run)
    return target


def output_folder(out: str, paths: Sequence[str], run: str | None = None) -> Location:
    """Return the folder `out`, if a command that reads `paths` and `run` may write in it."""
    target = persistent_location(out)
    require_free(target, paths, run)
    return target


def require_free(target: Location, paths: Sequence[str] = (), run: str | None = None) -> None:
    """Refuse a `target` that is, or lies inside, one of `paths` or a part of any run.

    Any run is found by its place. Naming the `run` also protects what its links point to.
    """
    target.require_writable_name()
    for source in map(Location.parse, paths):
        if lies_within(target, [source]):
            fate = f"is inside {source}, and would be read as data"
            if source.is_file():
                fate = "is one of the inputs, and would be overwritten"
            raise InputError(f"{target} {fate}. Give another --out.")
    owners = (part.parent for part in _enclosing(target) if _is_owned(part))
    owner = next(owners, None)
    if not owner and run and lies_within(target, RunFolder(Location.parse(run)).own_parts()):
        owner = Location.parse(run)
    if owner:
        raise InputError(
            f"{target} would replace or join the files that star-dist keeps in {owner}. "
            "Give another --out."
        )


def lies_within(target: Location, places: Iterable[Location]) -> bool:
    """Return whether reading `places`, and following their links, would come upon `target`."""
    reached: set[Hashable] = set()
    pending = list(places)
    while pending:
        place = pending.pop()
        if (identity := place.identity()) not in reached:
            reached.add(identity)
            pending += _links_below(place)
    return any(part.identity() in reached for part in _enclosing(target))


def _enclosing(target: Location) -> Iterator[Location]:
    """Yield `target` and the folders around it, as it is spelled and where its links lead."""
    spellings = [target]
    if target.is_local:
        spellings += [_resolved(target.parent) / target.name, _resolved(target)]
    for part in {spelling.path: spelling for spelling in spellings}.values():
        while part.name:
            yield part
            part = part.parent


def _resolved(place: Location) -> Location:
    return Location(place.filesystem, os.path.realpath(place.path))


def _links_below(place: Location) -> Iterator[Location]:
    for folder, folders, files in os.walk(place.path) if place.is_local else ():
        paths = (Path(folder, name) for name in folders + files)
        yield from (Location(place.filesystem, str(path)) for path in paths if path.is_symlink())


def _is_owned(part: Location) -> bool:
    """Return whether `part` belongs to the run, model or sharded predictions that it is in."""
    if not part.parent.path:  # It is a bucket, so its neighbours would be other buckets.
        return False
    run = RunFolder(part.parent)
    records = [Shards(part.parent).manifest]
    if run.owns(part.name):
        records += [run.record_file, run.search]
    if part.name.casefold() in MODEL_PARTS:
        records.append(part.parent / MODEL_FILE)
    return any(map(_is_record, records))


def _is_record(file: Location) -> bool:
    """Return whether star-dist wrote `file`. Other programs use names such as run.json too."""
    # It may be missing, or lie above the prefix to which a bucket's policy gives access.
    with suppress(OSError, ValueError), file.filesystem.open_input_stream(file.path) as stream:
        return b'"format_version"' in stream.read(RECORD_OPENING_BYTES)
    return False
