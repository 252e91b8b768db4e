"""The time of a whole `fit` of `fast`, against that of another checkout.

    python -m benchmarks.checkouts DATA OUT OTHER_CHECKOUT [--repeats 3]

DATA holds train.parquet. The two take turns in this environment. Prints a JSON line.
"""

import argparse
import contextlib
import json
import statistics
from pathlib import Path

from benchmarks.commands import category_count, fit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "out", "other"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    checkouts = {"other": options.other, "this": Path(__file__).parents[1]}
    results: dict[str, list[dict]] = {side: [] for side in checkouts}
    for number in range(options.repeats):
        for side, checkout in checkouts.items():
            with contextlib.chdir(checkout):  # `python -m` looks there first.
                corpus, run = options.data / "train.parquet", options.out / f"{side}-{number}"
                results[side].append(fit(corpus, run, category_count(options.data)))
    seconds = {side: [result["seconds"] for result in own] for side, own in results.items()}
    ratio = statistics.median(seconds["this"]) / statistics.median(seconds["other"])
    memory = max(result["driver_peak_gb"] for result in results["this"])
    print(json.dumps({**seconds, "ratio": round(ratio, 2), "peak_gb": memory}))


if __name__ == "__main__":
    main()
