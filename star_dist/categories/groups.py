"""Rows in the order in which someone reads them to judge each category as a whole."""

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

ADDED_COLUMNS = ("text", "rank", "size", "typical")


def ranked(rows: pa.Table, ends: int) -> pa.Table:
    """Sorted by category and falling similarity, with each row's `rank` in its `size`.

    `typical` is "most" or "least" for the `ends` rows at either end of a category. Rows with no
    category come last.
    """
    rows = rows.sort_by([("category", "ascending"), ("similarity", "descending")])
    absent = rows["category"].is_null().to_numpy()
    categories = rows["category"].fill_null(np.iinfo(np.int64).max).to_numpy()
    first, stop = (np.searchsorted(categories, categories, side) for side in ("left", "right"))
    rank, size = np.arange(len(rows)) - first + 1, stop - first
    is_most = rank <= np.minimum(ends, (size + 1) // 2)
    is_neither = absent | ~(is_most | (rank > size - ends))
    return (
        rows.append_column("rank", pa.array(rank, mask=absent))
        .append_column("size", pa.array(size, mask=absent))
        .append_column("typical", pc.if_else(pa.array(is_most, mask=is_neither), "most", "least"))
    )
