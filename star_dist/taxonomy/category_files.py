"""Files of categories, which have names and descriptions, and no texts."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from star_dist.corpus.columns import column_key
from star_dist.corpus.files import DataFile, find_files
from star_dist.corpus.kept import KEPT, as_cell
from star_dist.corpus.reader import Column, Corpus, Notice
from star_dist.corpus.source import Source
from star_dist.corpus.writer import unguarded
from star_dist.errors import InputError
from star_dist.taxonomy.answer_files import FIX, LONGEST_NAME, NamedAnswer, answers_in
from star_dist.taxonomy.edits import IGNORE, name_key

MOST_CATEGORIES = 10_000


class Listed(NamedTuple):
    name: str
    description: str


def read_answers_and_lists(
    source: Source, notice: Notice
) -> tuple[list[NamedAnswer], list[Listed]]:
    """Return the answers in some files, and the categories in those of them that are lists."""
    others, listed = [], dict[str, Listed]()
    for file in find_files(source).files:
        if not (corpus := _as_list(file)):
            others.append(file)
            continue
        count = 0
        for count, category in enumerate(_categories(corpus, notice), start=1):
            if category.description or name_key(category.name) not in listed:
                listed[name_key(category.name)] = category
            if count > MOST_CATEGORIES:
                raise InputError(f"{file} has over {MOST_CATEGORIES:,} categories. Give fewer.")
        if not count:
            raise InputError(f"No row of {file} has a name. Give a category's name in each.")
    return answers_in(others, notice), list(listed.values())


def require_readable(listed: list[Listed], has_vectors: bool) -> None:
    if listed and has_vectors:
        raise InputError(
            "A run on vectors has no encoder to read a list of names with. Give answers about its "
            "rows, or fit on the texts, with encoder.url if the vectors come from a server."
        )


def _as_list(file: DataFile) -> Corpus | None:
    """Open a file that is a list. A workbook of answers may have the names on another sheet."""
    if _opened(file, "answer") or not (corpus := _opened(file, "name")):
        return None  # Reading it as answers then says what is wrong with it.
    columns = set(map(column_key, corpus.kept_schema().names))
    is_list = columns == {"name"} or (columns >= {"name", "description"} and "text" not in columns)
    return corpus if is_list else None


def _opened(file: DataFile, column: str) -> Corpus | None:
    with suppress(InputError):
        corpus = Corpus([file], [], [Column(column, FIX)], None, None, kept=None).checked()
        if column in map(column_key, corpus.kept_schema().names):
            return corpus
    return None


def _categories(corpus: Corpus, notice: Notice) -> Iterator[Listed]:
    for table in corpus.batches(notice):
        kept = [name for name in table.column_names if name.startswith(KEPT)]
        own = [name for name in kept if column_key(name.removeprefix(KEPT)) == "description"]
        for record in table.select(["text", *own[:1]]).to_pylist():
            name, description, *_ = (
                " ".join(unguarded(as_cell(cell) or "").split()) for cell in (*record.values(), "")
            )
            if len(name) > LONGEST_NAME or name_key(name) == IGNORE:
                raise InputError(
                    f"{corpus.files[0]}: {name[:40]!r} cannot be a category's name, which has at "
                    f"most {LONGEST_NAME} characters and is not {IGNORE}."
                )
            if name:
                yield Listed(name, description)
