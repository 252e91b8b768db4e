"""The whole texts that a run keeps, in input order, for teaching and for reading."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import parquet as pq

from star_dist.corpus.writer import write_parquet
from star_dist.run.prepared import row_groups
from star_dist.storage import Location

ROWS_PER_GROUP = 4096
COLUMNS = pa.schema({"row": pa.int64(), "text": pa.large_string(), "coarse": pa.string()})


@dataclass(frozen=True)
class Texts:
    """Parquet files of consecutive rows, each named by its first.

    The columns are `row`, `text` as it was read, and `coarse`. Every row of the input is there,
    with a null where it has no text or no label. `--date` adds `date`, and each `--by` one of
    `by-0`, `by-1` and so on.
    """

    folder: Location

    def write(self, table: pa.Table) -> None:
        """Keep some consecutive rows."""
        groups = (table.slice(a, ROWS_PER_GROUP) for a in range(0, len(table), ROWS_PER_GROUP))
        write_parquet(self.folder / f"rows-{table['row'][0].as_py():012d}.parquet", groups)

    def files(self) -> list[Location]:
        """Return the files in input order."""
        return [file for file in self.folder.files() if file.name.startswith("rows-")]

    def take(self, rows: np.ndarray, columns: pa.Schema = COLUMNS) -> pa.Table:
        """Return some columns of some rows. Only their row groups are read."""
        wanted, places = np.unique(rows.astype(np.int64), return_inverse=True)
        files, parts = self.files(), []
        starts = [int(file.name.removeprefix("rows-").partition(".")[0]) for file in files]
        owners = np.searchsorted(starts, wanted, side="right") - 1
        for number in np.unique(owners):
            file, own = files[number], wanted[owners == number] - starts[number]
            with file.filesystem.open_input_file(file.path) as source:
                reader = pq.ParquetFile(source)
                for group in np.unique(own // ROWS_PER_GROUP):
                    inside = own[own // ROWS_PER_GROUP == group] % ROWS_PER_GROUP
                    parts.append(reader.read_row_group(group, columns.names).take(inside))
        return pa.concat_tables([columns.empty_table(), *(p.cast(columns) for p in parts)]).take(
            places
        )

    def tables(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """Yield all the rows in input order, a few thousand at a time."""
        for file in self.files():
            yield from row_groups(file, columns)
