"""Keep: write the whole texts into the run, beside their coarse labels."""

import functools
import itertools

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.config import Settings
from star_dist.run.folder import RunFolder
from star_dist.run.texts import Texts
from star_dist.stages.scan import Scan


def keep_texts(scanned: Scan, run: RunFolder, settings: Settings) -> None:
    """Write every row of the input, unless the settings say to keep none."""
    run.texts.delete()
    if not settings.runtime.keep_embeddings:
        return
    rows = scanned.summary.rows
    starts = np.cumsum([0, *(rows[file] for file in range(max(rows) + 1))])
    write = functools.partial(_write, texts=Texts(run.texts), starts=starts, labels=scanned.labels)
    scanned.blocks.map(write).stored()


def _write(table: pa.Table, texts: Texts, starts: np.ndarray, labels: dict[str, str]) -> pa.Table:
    rows = starts[table["file"].to_numpy()] + table["file_row"].to_numpy()
    places = pc.index_in(table["label"], pa.array(list(labels), table["label"].type))
    coarse = pa.array(labels.values(), pa.string()).take(places)
    kept = pa.table({"row": rows, "text": table["text"], "coarse": coarse})
    firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)  # A block may join distant rows.
    for first, stop in itertools.pairwise([*firsts, len(kept)]):
        texts.write(kept.slice(first, stop - first))
    return pa.table({"rows": [len(kept)]})
