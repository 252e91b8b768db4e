"""How many rows each category and each theme has, and how many of them are unsure."""

from collections import Counter

import pyarrow as pa
from pyarrow import compute as pc

from star_dist.categories.catalog import Catalog

UNSURE = 0.7  # A row with a lower confidence is worth reading.
SCHEMA = pa.schema(
    [
        ("category", pa.int64()),
        ("name", pa.string()),
        ("coarse", pa.string()),
        ("rows", pa.int64()),
        pa.field("share", pa.float64(), metadata={"number_format": "0.0%"}),
        ("unsure", pa.int64()),
    ]
)


class Totals:
    """Counts predictions as they come. Rows with no text count under None."""

    def __init__(self, catalog: Catalog) -> None:
        self._entries = dict(
            zip(catalog.ids, zip(catalog.names, catalog.coarse, strict=True), strict=True)
        )
        self._themes = dict(zip(catalog.ids, catalog.themes or (), strict=False))
        self._several = catalog.several
        self.rows: Counter[int | None] = Counter()
        self.unsure: Counter[int | None] = Counter()

    def add(self, predictions: pa.Table) -> None:
        categories = predictions["category"]
        self.rows.update(categories.to_pylist())
        if self._several:
            self.rows.update(pc.list_flatten(predictions["also"]).to_pylist())
        is_unsure = pc.less(predictions["confidence"], UNSURE)
        self.unsure.update(categories.filter(is_unsure).to_pylist())

    def sheets(self) -> dict[str, pa.Table]:
        """Return a row for each category that has any, and for each theme, from the largest."""
        names = {"rows": "mentions"} if self._several else {}
        return {title: table.rename_columns(names) for title, table in self._sheets().items()}

    def _sheets(self) -> dict[str, pa.Table]:
        table = self._categories()
        if not self._themes:
            return {"Categories": table}
        themes = pa.array(map(self._themes.get, table["category"].to_pylist()), pa.string())
        table, counts = table.append_column("theme", themes), ["rows", "share", "unsure"]
        groups = table.filter(themes.is_valid()).group_by(["theme", "coarse"], use_threads=False)
        sums = groups.aggregate([("category", "count"), *((name, "sum") for name in counts)])
        schema = pa.schema(
            [*sums.select([0, 1]).schema, ("categories", pa.int64()), *map(SCHEMA.field, counts)]
        )
        sums = pa.table(sums.columns, schema=schema).sort_by([("rows", "descending")])
        return {"Categories": table, "Themes": sums}

    def _categories(self) -> pa.Table:
        rows = []
        for id, count in sorted(self.rows.items(), key=lambda item: (item[0] is None, -item[1])):
            name, coarse = ("(no text)", None) if id is None else self._entries[id]
            cells = id, name, coarse, count, count / self.rows.total(), self.unsure[id]
            rows.append(dict(zip(SCHEMA.names, cells, strict=True)))
        return pa.Table.from_pylist(rows, SCHEMA)
