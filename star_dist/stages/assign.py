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
    reads = [functools.partial(row_groups, file, COLUMNS) for file in files]
    catalog = read_catalog(run.model)
    write = functools.partial(_write, target=run.found.assignments, id=id, catalog=catalog)
    if rows > ROWS_PER_FILE:
        engine.read(reads).sorted("row", list(range(0, rows, ROWS_PER_FILE))).map(write).stored()
    else:  # One task would do all the work, and a cluster takes longer to start it than this does.
        tables = [table for read in reads for table in read()]
        write(pa.concat_tables(tables, promote_options="default").sort_by("row"))


def _write(table: pa.Table, target: Location, id: str | None, catalog: Catalog) -> pa.Table:
    if len(table):
        # A row with several passages comes once for each. Publishing gives it its main category.
        table = table.filter(np.diff(table["row"].to_numpy(), prepend=-1) != 0)
        named = catalog.predictions(table["category"], table["similarity"], table["confidence"])
        table = beside({"row": table["row"], **({id: table["id"]} if id else {})}, named)
        write_parquet(target / f"rows-{table['row'][0].as_py():012d}.parquet", [table])
    return pa.table({"rows": [len(table)]})
