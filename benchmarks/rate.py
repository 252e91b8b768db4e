"""The default recipe's training rate and whole `fit` on texts, here and in another checkout.

    python -m benchmarks.rate OTHER_CHECKOUT DATA OUT [--repeats 2]

DATA holds train.parquet, and the checkouts take turns. Prints a JSON line for each command.
"""

import argparse
import contextlib
import json
import statistics
from pathlib import Path

from benchmarks.commands import category_count, fit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("other", "data", "out"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    corpus, count = options.data / "train.parquet", category_count(options.data)
    for turn in range(options.repeats):
        for name, checkout in {"this": Path(__file__).parents[1], "other": options.other}.items():
            with contextlib.chdir(checkout):  # `python -m` puts it first on the import path.
                figures = fit(corpus, options.out / f"{name}-{turn}", count)
            figures["rows_per_second"] = statistics.median(figures["rows_per_second"])
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
