"""Files of answers, and answers.csv, which shows all of a run's answers for the user to edit."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from star_dist.corpus.columns import column_key
from star_dist.corpus.files import DataFile, find_files
from star_dist.corpus.kept import KEPT, as_cell
from star_dist.corpus.reader import Column, Corpus, Notice
from star_dist.corpus.source import Source
from star_dist.corpus.writer import unguarded
from star_dist.errors import InputError
from star_dist.storage import Location
from star_dist.taxonomy.edits import IGNORE, Origin, TextKey, name_key, text_key
from star_dist.taxonomy.marks import PATTERN, Mark
from star_dist.taxonomy.names_file import csv_content
from star_dist.taxonomy.state import Taxonomy

COLUMNS = ("row", "text", "answer")
ORIGIN = "provenance"
ORIGINS: dict[Origin | None, str] = {"llm": "model-labelled", "list": "from the list", None: ""}
ACCEPT = "ok"
MOST_ANSWERS = 200_000
LONGEST_NAME = 200
SHOWN = 5
NEARLY_THE_SAME = 0.85
FEWEST_SUGGESTIONS = 5  # One new name that replaces this many suggestions may be no name at all.
FIX = (
    "A file of answers has the columns text and answer, as the file that ask writes does. A file "
    "of categories has name and description."
)
TEXT, ANSWER = Column("text", FIX), Column("answer", FIX)


@dataclass(frozen=True)
class NamedAnswer:
    """An answer as the user gave it, before its name is looked up."""

    row: int | None  # The text's position in the run's input
    text: str
    name: str  # It is empty in a row of answers.csv that waits for an answer.
    notes: dict[str, str] | None = None  # The user's own columns of answers.csv
    suggestion: str = ""
    origin: Origin | None = None

    @property
    def key(self) -> TextKey:
        return text_key(self.row, self.text)


def read_answers(source: Source, notice: Notice) -> list[NamedAnswer]:
    """Return the rows of some files that have an answer."""
    return answers_in(find_files(source).files, notice)


def answers_in(files: list[DataFile], notice: Notice) -> list[NamedAnswer]:
    return [replace(answer, notes=None) for answer in _rows(files, notice) if answer.name]


def read_stored(file: Location) -> tuple[list[NamedAnswer], Mark | None]:
    """Return the rows of a run's answers.csv, which may be missing or emptied, and its mark."""
    if not (file.is_file() and (content := file.read_bytes()).strip(b"\xef\xbb\xbf \r\n,;\t")):
        return [], None
    try:
        header = re.search(r"(?im)^.*\banswer\b.*" + PATTERN.pattern, content.decode())
    except UnicodeDecodeError:
        raise InputError(f'{file} is not UTF-8. Save it again, as "CSV UTF-8".') from None
    rows = _rows([DataFile(file, "csv")], lambda _: None)
    marks = Mark.among(re.split('[,;\t|"]', header[0])) if header else []
    return [row for row in rows if row.name or row.text or row.notes], marks[0] if marks else None


def answers_content(taxonomy: Taxonomy, mark: Mark) -> bytes:
    """Return answers.csv. Its mark is a column's name, so that it outlasts the last row."""
    answers, names = taxonomy.answers.values(), answer_names(taxonomy)
    added = list(dict.fromkeys(name for answer in answers for name in answer.notes or ()))
    has_origins = any(answer.origin for answer in answers)
    rows = (
        [
            "" if answer.row is None else answer.row,
            answer.text,
            names[answer.id],
            *[ORIGINS[answer.origin]] * has_origins,
            *((answer.notes or {}).get(name, "") for name in added),
            "",
        ]
        for answer in answers
    )
    return csv_content([[*COLUMNS, *[ORIGIN] * has_origins, *added, mark], *rows])


def answer_names(taxonomy: Taxonomy) -> dict[int | None, str]:
    """Return the name under which the answers of each category are shown."""
    present = taxonomy.present()
    return {None: "", **{id: taxonomy.name(taxonomy.target(id, present)) for id in present}}


def _rows(files: list[DataFile], notice: Notice) -> Iterator[NamedAnswer]:
    number, count = 1, 0
    for table in Corpus(files, [], [TEXT], ANSWER, None, kept=None).checked().batches(notice):
        names = [name for name in table.column_names if name.startswith(KEPT)]
        for record in table.select(["text", "label", *names]).to_pylist():
            number += 1
            where = f"{files[0]}, row {number:,}" if len(files) == 1 else "An answer"
            cells = {name.removeprefix(KEPT): record[name] for name in names}
            own = {column_key(name): cell for name, cell in cells.items()}
            if isinstance(own.get("answer"), list) and len(own["answer"]) > 1:
                raise _several(where, as_cell(own["answer"]))
            origin = next((key for key, mark in ORIGINS.items() if mark == own.get(ORIGIN)), None)
            notes = {
                "note" if PATTERN.fullmatch(name) else name: unguarded(text)
                for name, cell in cells.items()
                if column_key(name) not in (*COLUMNS, origin and ORIGIN) and (text := as_cell(cell))
            }
            text, name, suggestion = (
                unguarded(as_cell(cell) or "")
                for cell in (record["text"], record["label"], own.get("suggestion"))
            )
            row = _row_number(as_cell(own.get("row")), where) if name or text else None
            answer = NamedAnswer(row, text, name, notes, suggestion, origin)
            require_few(count := count + bool(name))
            yield checked(answer, where) if name else answer


def checked(answer: NamedAnswer, where: str) -> NamedAnswer:
    """Return the answer with a tidy name, or refuse one that is about nothing."""
    is_accepted = name_key(answer.name) == ACCEPT and answer.suggestion
    name = " ".join((answer.suggestion if is_accepted else answer.name).split())
    if len(name) > LONGEST_NAME:
        raise InputError(f"{where}: the answer has over {LONGEST_NAME} characters. Give a name.")
    if answer.row is None and not answer.text:
        raise InputError(f"{where}: the answer {name!r} has neither a text nor a row. Add one.")
    return replace(answer, name=IGNORE if name_key(name) == IGNORE else name)


def require_few(count: int) -> None:
    if count > MOST_ANSWERS:
        raise InputError(f"A run takes at most {MOST_ANSWERS:,} answers. Give a sample of them.")


def _row_number(cell: str | None, where: str) -> int | None:
    if not (cell := (cell or "").strip()) or cell == "nan":
        return None
    if not re.fullmatch(r"\d{1,15}([.,]0+)?", cell):
        raise InputError(
            f"{where}: row is {cell[:40]!r}. Give the row's number, or leave it empty."
        )
    return int(re.split("[.,]", cell)[0])


def require_names(answers: Sequence[NamedAnswer], known: Collection[str]) -> None:
    """Refuse a new name that is a list of names, or that is a verdict on the suggestions.

    `known` has the `name_key` of each name that the run has.
    """
    counts = Counter(answer.name for answer in answers if answer.name)
    names = {*known, *map(name_key, counts)}
    for name in (name for name in counts if name_key(name) not in known):
        for mark in re.finditer("[,;|/+]", name):
            sides = (name[: mark.start()], name[mark.end() :].split(mark[0])[0], name[mark.end() :])
            first, *others = (name_key(side.strip(" []'\"")) in names for side in sides)
            # The other marks can be a part of one name, and a semicolon hardly ever is.
            if (first and any(others)) or mark[0] == ";" or re.fullmatch(r"\[.*\]", name):
                raise _several("An answer", name)
        is_common = 2 * counts[name] > counts.total() and name != IGNORE
        replaced = {a.suggestion for a in answers if a.name == name} if is_common else set()
        if len(replaced) >= FEWEST_SUGGESTIONS or name_key(name) == ACCEPT:
            raise InputError(
                f"The answer {name!r} would become a new category, with texts from all over the "
                f"run. An answer is a category's name, or {ACCEPT} to accept the name in the "
                "column suggestion."
                + " If that name is meant, delete the column suggestion."
                * (len(replaced) > 1)
            )


def _several(where: str, cell: str | None) -> InputError:
    return InputError(
        f"{where} names several categories: {cell}. A text is in one category, so give the main "
        "one, or leave the answer empty."
    )


def near_names(new: Sequence[str], others: Sequence[str]) -> Iterator[str]:
    """Yield a notice for the first few `new` names that may be slips of the pen."""
    spellings, count = {name_key(name): name for name in others}, 0
    for name in new[:1000]:
        close = difflib.get_close_matches(name_key(name), spellings, 1, NEARLY_THE_SAME)
        if close and close[0] != name_key(name) and (count := count + 1) <= SHOWN:
            yield (
                f"The new name {name!r} is nearly {spellings[close[0]]!r}. If they are one "
                "category, correct answers.csv and run teach again."
            )
        spellings.setdefault(name_key(name), name)
