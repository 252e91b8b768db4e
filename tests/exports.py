"""A help desk's export, made of the demo's model-written messages, as the walk-through uses it.

`python -m tests.exports FOLDER` writes tickets.xlsx, and next-month.xlsx with a month more. Given a
workbook of `ask` or `audit` instead, it fills in the answers from the demo's labels.
"""

import datetime
import random
import sys
from pathlib import Path

import xlsxwriter
from python_calamine import CalamineWorkbook

from tests.helpers import demo_rows

FIRST_DAY, DAYS, MORE_DAYS = datetime.date(2025, 1, 1), 224, 30
RISING = "card_declined"
WRAPPERS = [
    "{text}",
    "Hello,\n{text}\n\nKind regards,\nOffice {n}\noffice{n}@example.com | +44 20 7946 0{n}",
    "{text}\n\nThis message is confidential and meant only for its addressee. If it reached you "
    "by mistake, please delete it.",
    "<div>{text}</div><div><br></div><div>Sent from my phone</div>",
    "{text} You can reach me at customer{n}@example.org.",
]
COLUMNS = ["ticket", "created", "team", "channel", "body"]


def tickets(days=DAYS):
    """Return the rows. Declined cards rise in the last six weeks, and crashes come by chat."""
    chance, rows = random.Random(0), []
    for message in demo_rows():
        is_rising = message["fine"] == RISING and chance.random() < 0.7
        day = chance.randrange(DAYS - 42 if is_rising else 0, DAYS + MORE_DAYS * (not is_rising))
        is_chat = chance.random() < (0.7 if message["fine"] == "crashes" else 0.15)
        body = chance.choice(WRAPPERS).format(text=message["text"], n=chance.randrange(100, 999))
        channel = "chat" if is_chat else chance.choice(["e-mail", "e-mail", "web form"])
        created = FIRST_DAY + datetime.timedelta(day)
        rows.append([created, message["coarse"], channel, body, message["fine"]])
    kept = sorted(row for row in rows if (row[0] - FIRST_DAY).days < days)
    names = [*COLUMNS, "fine"]
    return [dict(zip(names, [1001 + n, *row], strict=True)) for n, row in enumerate(kept)]


def write_export(file, rows):
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([COLUMNS, *([own[name] for name in COLUMNS] for own in rows)]):
            sheet.write_row(number, 0, row)


def fill_in(file):
    filled = CalamineWorkbook.from_path(file).get_sheet_by_index(0, load_merged_cells=False)
    header, *rows = filled.to_python()
    labels = [ticket["fine"].replace("_", " ").capitalize() for ticket in tickets()]
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, header)
        for number, row in enumerate(rows, start=1):
            row[header.index("answer")] = labels[int(row[header.index("row")])]
            sheet.write_row(number, 0, row)


if __name__ == "__main__":
    if (path := Path(sys.argv[1])).is_file():
        fill_in(path)
    else:
        write_export(path / "tickets.xlsx", tickets())
        write_export(path / "next-month.xlsx", tickets(DAYS + MORE_DAYS))
