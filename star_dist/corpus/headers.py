"""Headers that come again inside a table, as they do in joined exports and printed reports."""

import itertools

from star_dist.corpus.columns import ColumnRequest, column_key

BOM = "\ufeff"


class RepeatedHeaders:
    """Takes them out of one table's rows. If one has another order, the rows below follow it."""

    def __init__(self, header: list[str], source: object, wanted: ColumnRequest) -> None:
        self._header, self._source, self._wanted = header, source, wanted
        self._keys = [_key(name) for name in header]
        self._kept = [place for place, name in enumerate(header) if wanted(name)]
        self._order: list[int] | None = None
        self._rows, self._has_noted = 0, False
        # A lookup of one cell a row among these spellings rules out nearly every batch.
        cases = (str, str.lower, str.upper, str.title, str.capitalize)
        names = {case(name) for name in {*header, *map(str.strip, header)} for case in cases}
        forms = ("{}", BOM + "{}", BOM + '"{}"')
        self._spellings = {form.format(name) for name, form in itertools.product(names, forms)}
        self._spellings.discard("")

    def removed(self, cells: list[str]) -> list[str]:
        """Take the cells of the table's next rows, and return those that are not of a header."""
        width, place = len(self._header), self._kept[0]
        if self._order or not self._spellings.isdisjoint(cells[place::width]):
            found, cells = cells, []
            for row in (found[start : start + width] for start in range(0, len(found), width)):
                if not (row[place] in self._spellings and self._take_header(row)):
                    cells += [row[own] for own in self._order] if self._order else row
                elif not self._has_noted:
                    self._has_noted = True
                    self._wanted.note(
                        f"Repeated headers are skipped: {self._source} has one after row "
                        f"{self._rows + len(cells) // width:,}."
                    )
        self._rows += len(cells) // width
        return cells

    def _take_header(self, row: list[str]) -> bool:
        """Return whether the row is a header, and if so adopt its order of columns."""
        if len(row) == 1:  # Here a text may well be the column's name in another case.
            return row[0].removeprefix(BOM).strip('"') == self._header[0]
        keys = [_key(name) for name in row]
        if keys == self._keys or (
            len(self._kept) > 1 and all(keys[place] == self._keys[place] for place in self._kept)
        ):
            self._order = None
            return True
        if sorted(keys) != sorted(self._keys):
            return False
        old, new = (sorted(range(len(row)), key=own.__getitem__) for own in (self._keys, keys))
        self._order = [place for _, place in sorted(zip(old, new, strict=True))]
        return True


def _key(name: str) -> str:
    """Return a name's key. A joined file's BOM keeps its first name from being unquoted."""
    return column_key(name.removeprefix(BOM).strip('"'))
