"""The same whole fit on each engine, for corpora of several sizes.

    python -m benchmarks.engines OUT [--rows 10000 130000]

The rows are random vectors of 384 numbers around 50 centres, in four files, and train for three
epochs. Prints a JSON line for each command.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet as pq

from benchmarks.commands import fit

CATEGORIES, DIMENSION, FILES = 50, 384, 4


def write_corpus(folder: Path, rows: int) -> int:
    """Write the files, and return their bytes."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((CATEGORIES, DIMENSION), np.float32)
    folder.mkdir(parents=True)
    for number in range(FILES):
        fine = random.integers(CATEGORIES, size=rows // FILES)
        vectors = centres[fine] + random.standard_normal((len(fine), DIMENSION), np.float32)
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), DIMENSION)
        pq.write_table(pa.table({"vec": column, "coarse": fine // 5}), folder / f"{number}.parquet")
    return sum(file.stat().st_size for file in folder.iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 130_000])
    options = parser.parse_args()
    for rows in options.rows:
        corpus = options.out / f"rows-{rows}"
        megabytes = round(write_corpus(corpus, rows) / 1e6)
        for engine in ("local", "ray"):
            flags = ["--embedding", "vec", "--set", "training.epochs=3"]
            run = options.out / f"{engine}-{rows}"
            result = fit(corpus, run, CATEGORIES, *flags, "--set", f"runtime.engine={engine}")
            print(json.dumps({"megabytes": megabytes, **result}), flush=True)


if __name__ == "__main__":
    main()
