"""Whole `fast` commands on a real corpus, and on synthetic ones that are made from it.

    python -m benchmarks.scale DATA OUT [--runs 1000000 100000 real replies] [--vectors]

DATA holds train.parquet and test.parquet. Other flags go to `fit`. Prints a JSON line for each
command.

    a number   that many varied rows, for two epochs
    real       the real rows, with the defaults
    replies    the real rows, and as many auto-replies

With --vectors, `fast` gets embeddings instead of texts. Those of varied rows are their real row's
in noise, which saves the encoder's hour on a million.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet as pq

from benchmarks.commands import category_count, evaluate, fit
from benchmarks.synthetic import varied, with_auto_replies, with_vectors
from star_dist.sections import EncoderSettings

ROWS_PER_GROUP = 16_384


def embedded(rows: pa.Table, cache: Path) -> np.ndarray:
    if not cache.exists():
        from star_dist.encoders.backbone import Backbone

        backbone = Backbone.load(EncoderSettings().name, EncoderSettings())
        np.save(cache, backbone.embed_texts(rows["text"].to_pylist()).numpy())
    return np.load(cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    runs = ["1000000", "100000", "real", "replies"]
    parser.add_argument("--runs", nargs="+", default=runs)
    parser.add_argument("--vectors", action="store_true")
    options, others = parser.parse_known_args()
    data, out = options.data, options.out
    out.mkdir(parents=True, exist_ok=True)
    real, count = pq.read_table(data / "train.parquet"), category_count(data)
    test = data / "test.parquet"
    if options.vectors:
        if "replies" in options.runs:
            parser.error("replies needs texts")
        rows, test = pq.read_table(test), out / "test.parquet"
        pq.write_table(with_vectors(rows, embedded(rows, out / "test.npy")), test)

    def run(name: str, rows: pa.Table, *flags: str) -> None:
        if options.vectors:
            rows = with_vectors(rows, embedded(real, out / "train.npy"))
            flags = (*flags, "--embedding", "vector")
        pq.write_table(rows, out / f"{name}.parquet", ROWS_PER_GROUP)
        result = fit(out / f"{name}.parquet", out / name, count, *flags, *others)
        print(json.dumps({**result, **evaluate(out / name, test)}), flush=True)

    short = ["--set", "training.epochs=2"]
    for name in options.runs:
        if name == "real":
            run(name, real)
        elif name == "replies":
            run(name, with_auto_replies(real))
        else:
            run(name, varied(real, int(name)), *short)


if __name__ == "__main__":
    main()
