"""What calamine does not report of an .xlsx file's cells: number formats, links and errors."""

import posixpath
import re
import zipfile
from collections import defaultdict
from typing import NamedTuple
from xml.etree import ElementTree

from star_dist.corpus.workbook_limits import column_number

# The format of a code, such as 00000 or "ID-"000-000, has only zeros and fixed characters.
_FIXED = r'"[^"0]*"|\\[^0]|[-+/() ]'
_CODE_FORMAT = re.compile(rf"(?:{_FIXED})*0(?:(?:{_FIXED})*0)+(?:{_FIXED})*")
_LINK_FORMULA = re.compile(r'HYPERLINK\("([^"]*)" *[,)]', re.IGNORECASE)


class Details(NamedTuple):
    format: str | int = 0  # A number stands for one of Excel's own formats.
    link: str | None = None
    text: str = ""  # An error such as #N/A, or a formula whose result was not stored


NO_DETAILS = Details()


def as_code(number: object, format: str | int) -> str | None:
    """Return a whole number as its format pads it with zeros, or None if it is no such code."""
    is_whole = isinstance(number, int | float) and number >= 0 and number % 1 == 0
    if not (is_whole and isinstance(format, str) and _CODE_FORMAT.fullmatch(format)):
        return None
    first, *parts = re.sub(r'["\\]', "", format).split("0")
    digits = f"{number:0{len(parts)}.0f}"
    extra = len(digits) - len(parts)
    return first + digits[:extra] + "".join(map(str.__add__, digits[extra:], parts))


def cell_details(
    book: zipfile.ZipFile, sheet: str, only_codes: bool
) -> dict[int, dict[int, Details]]:
    """Return the details of the cells that have any, by row and column, counted from 0."""
    details: dict[int, dict[int, Details]] = defaultdict(dict)
    styles = _part(book, "xl/styles.xml")
    codes = {
        own.get("numFmtId"): own.get("formatCode", "") for own in styles.findall("*/{*}numFmt")
    }
    ids = [style.get("numFmtId", "0") for style in styles.findall("{*}cellXfs/*")]
    formats = {str(n): Details(codes.get(id) or int(id)) for n, id in enumerate(ids) if id != "0"}
    if only_codes:
        formats = {style: own for style, own in formats.items() if as_code(0, own.format)}
    sheets = _part(book, "xl/workbook.xml").findall("{*}sheets/*")
    targets = _targets(book, "xl/workbook.xml")
    paths = {own.get("name"): targets.get(_relationship(own), "") for own in sheets}
    path = posixpath.join("/xl", paths.get(sheet, ""))[1:]
    if (only_codes and not formats) or path not in book.namelist():
        return details
    links = _targets(book, path)
    with book.open(path) as part:
        for _, element in ElementTree.iterparse(part):
            tag = element.tag.rpartition("}")[2]
            if tag == "c" and len(element) and "r" in element.attrib:
                if own := _details(element, formats.get(element.get("s", ""))):
                    row, column = _place(element.attrib["r"])
                    details[row][column] = own
            elif tag == "hyperlink" and (link := links.get(_relationship(element))):
                link += f"#{anchor}" if (anchor := element.get("location")) else ""
                row, column = _place(element.attrib["ref"].partition(":")[0])
                details[row][column] = details[row].get(column, NO_DETAILS)._replace(link=link)
            elif tag == "row":
                element.clear()
    return details


def _details(cell: ElementTree.Element, styled: Details | None) -> Details | None:
    formula, value = cell.findtext("{*}f"), cell.findtext("{*}v")
    if not formula and cell.get("t") != "e":
        return styled
    text = (
        value if cell.get("t") == "e" else "" if value or cell.get("t") == "str" else f"={formula}"
    )
    link = _LINK_FORMULA.match(formula or "")
    return Details(styled.format if styled else 0, link and link[1], text or "")


def _place(name: str) -> tuple[int, int]:
    letters = name.rstrip("0123456789")
    return int(name[len(letters) :]) - 1, column_number(letters.encode())


def _part(book: zipfile.ZipFile, path: str) -> ElementTree.Element:
    return ElementTree.fromstring(book.read(path) if path in book.namelist() else "<none/>")


def _targets(book: zipfile.ZipFile, path: str) -> dict[str | None, str]:
    """Return what a part refers to, by the ids of its relationships."""
    folder, name = posixpath.split(path)
    return {
        own.get("Id"): own.get("Target", "") for own in _part(book, f"{folder}/_rels/{name}.rels")
    }


def _relationship(element: ElementTree.Element) -> str | None:
    return next((value for key, value in element.items() if key.endswith("}id")), None)
