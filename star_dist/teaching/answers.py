"""Files of answers, and answers.csv, in which a run keeps them all."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from star_dist.categories.lessons import key_of
from star_dist.corpus.columns import column_key
from star_dist.corpus.files import DataFile, find_files
from star_dist.corpus.kept import KEPT, as_cell
from star_dist.corpus.reader import Column, Corpus, Notice
from star_dist.corpus.source import Source
from star_dist.corpus.writer import guarded, unguarded
from star_dist.errors import InputError
from star_dist.storage import Location

IGNORE = "(ignore)"
COLUMNS = ("row", "text", "answer")
MOST_ANSWERS = 200_000
LONGEST_NAME = 200
SHOWN = 5
NEARLY_THE_SAME = 0.85
FIX = "A file of answers has the columns text and answer, as the file that ask writes does."
TEXT, ANSWER = Column("text", FIX), Column("answer", FIX)


@dataclass(frozen=True)
class Answer:
    row: int | None  # The text's position in the run's input
    text: str
    name: str
    notes: dict[str, str] = field(default_factory=dict)  # The user's own columns of answers.csv

    def identity(self, characters: int | None = None) -> int | str:
        """Return what two answers about one text share. A row of vectors may have no text."""
        return key_of(self.text, characters) if self.text else f"row {self.row}"


def marks_of(answers: Iterable[Answer]) -> set[int]:
    """Return a number for each answer, by which it is known whether it has been applied."""
    return {key_of(f"{answer.identity()} {name_key(answer.name)}") for answer in answers}


def name_key(name: str) -> str:
    """Return what names share that differ only in case or spacing."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def read_answers(source: Source, notice: Notice) -> list[Answer]:
    """Return the rows of some files that have an answer."""
    corpus = Corpus(find_files(source).files, [], [TEXT], ANSWER, None, kept=None)
    return _answers_of(corpus.checked(), notice, with_notes=False)


def _answers_of(corpus: Corpus, notice: Notice, with_notes: bool) -> list[Answer]:
    answers: list[Answer] = []
    number = 1
    for table in corpus.batches(notice):
        own = {n.removeprefix(KEPT): table[n] for n in table.column_names if n.startswith(KEPT)}
        rows = next((cells for name, cells in own.items() if column_key(name) == "row"), None)
        others = {
            n: cells for n, cells in own.items() if with_notes and column_key(n) not in COLUMNS
        }
        for place, name in enumerate(table["label"].to_pylist()):
            number += 1
            if name is None and not with_notes:
                continue
            where = f"{corpus.files[0]}, row {number:,}" if len(corpus.files) == 1 else "An answer"
            row = None if rows is None else _row_number(as_cell(rows[place].as_py()), where)
            notes = {n: unguarded(as_cell(c[place].as_py()) or "") for n, c in others.items()}
            text = unguarded(table["text"][place].as_py() or "")
            if name is not None:
                answers.append(checked(Answer(row, text, unguarded(name), notes), where))
            elif text or any(notes.values()):
                answers.append(Answer(row, text, "", notes))
        require_few(len(answers))
    return answers


def checked(answer: Answer, where: str) -> Answer:
    """Return the answer with a tidy name, or refuse one that is about nothing."""
    name = " ".join(answer.name.split())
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


def read_stored(file: Location) -> list[Answer]:
    """Return the answers in a run's answers.csv, which may be missing or emptied."""
    return [answer for answer in _stored_rows(file) if answer.name]


def _stored_rows(file: Location) -> list[Answer]:
    if not (file.is_file() and (content := file.read_bytes()).strip(b"\xef\xbb\xbf \r\n,;\t")):
        return []
    try:
        content.decode()
    except UnicodeDecodeError:
        raise InputError(f'{file} is not UTF-8. Save it again, as "CSV UTF-8".') from None
    corpus = Corpus([DataFile(file, "csv")], [], [TEXT], ANSWER, None, kept=None)
    return _answers_of(corpus.checked(), lambda _: None, with_notes=True)


def write_stored(file: Location, answers: Sequence[Answer]) -> None:
    """Write answers.csv. A row that is there without an answer stays, or passes its notes on."""
    answers, waiting = list(answers), [row for row in _stored_rows(file) if not row.name]
    places = {answer.identity(): n for n, answer in enumerate(answers)} if waiting else {}
    for row in waiting:
        place = places.get(row.identity())
        if place is None or any(answers[place].notes.values()):
            answers.append(row)
        else:
            answers[place] = replace(answers[place], notes=row.notes)
    notes = list(dict.fromkeys(name for answer in answers for name in answer.notes))
    text = io.StringIO()
    lines = csv.writer(text)
    lines.writerow(map(guarded, [*COLUMNS, *notes]))
    for answer in answers:
        cells = answer.text, answer.name, *(answer.notes.get(name, "") for name in notes)
        lines.writerow([answer.row, *map(guarded, cells)])
    file.write_bytes(text.getvalue().encode("utf-8-sig"))  # Excel needs the BOM to see UTF-8.


def combined(answers: Iterable[Answer], characters: int | None, notice: Notice) -> list[Answer]:
    """Return one answer for each text: the last, in the place and with the notes of the first."""
    kept: dict[int | str, Answer] = {}
    changes = []
    for answer in answers:
        earlier = kept.setdefault(answer.identity(characters), answer)
        if name_key(earlier.name) != name_key(answer.name):
            changes.append(f"{answer.text[:40]!r} was {earlier.name!r} and is now {answer.name!r}")
            kept[answer.identity(characters)] = replace(answer, notes=earlier.notes)
    require_few(len(kept))
    if changes:
        notice(f"Second answers, which replace the first in answers.csv: {len(changes):,}.")
        for change in changes[:SHOWN]:
            notice(f"  {change}.")
    return list(kept.values())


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
