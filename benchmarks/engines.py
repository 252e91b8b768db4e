"""The same whole fit on each engine, for corpora of several sizes.

    python -m benchmarks.engines OUT [--rows 10000 130000] [--repeats 3]

The rows are random vectors of 384 numbers around 50 centres, in four files, and train for three
epochs. The engines take turns. Prints a JSON line for each command, and the median rates.
"""

import argparse
import itertools
import json
import statistics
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
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for rows in options.rows:
        corpus = options.out / f"rows-{rows}"
        megabytes = round(write_corpus(corpus, rows) / 1e6)
        rates: dict[str, list[float]] = {"local": [], "ray": []}
        for repeat, engine in itertools.product(range(options.repeats), rates):
            flags = ["--embedding", "vec", "--set", "training.epochs=3"]
            flags += ["--set", f"runtime.engine={engine}"]
            run = options.out / f"{engine}-{rows}-{repeat}"
            result = fit(corpus, run, CATEGORIES, *flags, watches=False)
            rates[engine] += result["rows_per_second"]
            print(json.dumps({"megabytes": megabytes, **result}), flush=True)
        local, ray = map(statistics.median, rates.values())
        print(json.dumps({"rows": rows, "local": local, "ray": ray, "ratio": ray / local}))


if __name__ == "__main__":
    main()
