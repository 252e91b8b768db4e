"""Whole `fast` commands on a real corpus, and on synthetic ones that are made from it.

    python -m benchmarks.scale DATA OUT [--runs 1000000 100000 real replies workers]

DATA holds train.parquet and test.parquet. Prints a JSON line for each command.

    a number   that many varied rows, for two epochs
    real       the real rows, with the defaults
    replies    the real rows, and as many auto-replies
    workers    one worker of one thread, and then two, for `fast` and for `finetune`
"""

import argparse
import json
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet as pq

from benchmarks.commands import category_count, evaluate, fit
from benchmarks.synthetic import varied, with_auto_replies

FINETUNED_ROWS = 2048


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    runs = ["1000000", "100000", "real", "replies", "workers"]
    parser.add_argument("--runs", nargs="+", default=runs)
    options = parser.parse_args()
    data, out = options.data, options.out
    out.mkdir(parents=True, exist_ok=True)
    real, count = pq.read_table(data / "train.parquet"), category_count(data)

    def run(name: str, rows: pa.Table, *flags: str, scored: bool = True) -> None:
        pq.write_table(rows, out / f"{name}.parquet")
        result = fit(out / f"{name}.parquet", out / name, count, *flags)
        scores = evaluate(out / name, data / "test.parquet") if scored else {}
        print(json.dumps({**result, **scores}), flush=True)

    short = ["--set", "training.epochs=2"]
    for name in options.runs:
        if name == "real":
            run(name, real)
        elif name == "replies":
            run(name, with_auto_replies(real))
        elif name == "workers":
            few = real.take(list(range(0, len(real), len(real) // FINETUNED_ROWS)))
            for recipe, rows in (("fast", real), ("finetune", few)):
                for workers in "12":
                    flags = ["--recipe", recipe, "--workers", workers]
                    flags += ["--set", "runtime.cpus_per_worker=1"]
                    run(f"{recipe}-{workers}", rows, *flags, *short, scored=False)
        else:
            run(name, varied(real, int(name)), *short)


if __name__ == "__main__":
    main()
