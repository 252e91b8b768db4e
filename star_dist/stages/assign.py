"""Assign: merge the ranks' assignments and the rows with no text back into input order."""

import functools

import numpy as np
import pyarrow as pa

from star_dist.categories.catalog import Catalog
from star_dist.corpus.writer import write_parquet
from star_dist.model.description import read_catalog
from star_dist.model.layout import beside
from star_dist.run.folder import RunFolder
from star_dist.run.prepared import Prepared, row_groups
from star_dist.stages.engine import Engine
from star_dist.storage import Location

ROWS_PER_FILE = 1_000_000
# A rank knows a category only by its position.
COLUMNS = ["row", "id", "category", "similarity", "confidence"]


def write_assignments(
    engine: Engine, prepared: Prepared, run: RunFolder, rows: int, id: str | None
) -> None:
    """Write Parquet files whose names sort by row. The id column is kept if `id` names it."""
    run.found.assignments.delete()
    files = [*run.assigned.files(), *prepared.skipped.files()]
    files = [file for file in files if file.name.endswith(".parquet")]
    blocks = engine.read([functools.partial(row_groups, file, COLUMNS) for file in files])
    ordered = blocks.sorted("row", list(range(0, rows, ROWS_PER_FILE)))
    catalog = read_catalog(run.model)
    ordered.map(
        functools.partial(_write, target=run.found.assignments, id=id, catalog=catalog)
    ).stored()


def _write(table: pa.Table, target: Location, id: str | None, catalog: Catalog) -> pa.Table:
    if len(table):
        # A row with several passages comes once for each. Publishing gives it its main category.
        table = table.filter(np.diff(table["row"].to_numpy(), prepend=-1) != 0)
        named = catalog.predictions(table["category"], table["similarity"], table["confidence"])
        table = beside({"row": table["row"], **({id: table["id"]} if id else {})}, named)
        write_parquet(target / f"rows-{table['row'][0].as_py():012d}.parquet", [table])
    return pa.table({"rows": [len(table)]})
