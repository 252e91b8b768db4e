"""How often a category's name is nearer to another label's words than to its true label's.

    python -m benchmarks.names DATA OUT [--show 7]

The true label is the commonest among the category's texts, and the judge is an encoder that had no
part in the names. Prints the misses of three keywords, of the phrase that a run on vectors takes,
and of the one that the run's encoder chooses. OUT may be the yardstick's.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.sets import embedded, fitted, read_splits, vectors_of, with_columns
from star_dist.config import Settings
from star_dist.encoders.backbone import Backbone
from star_dist.model.describing import Findings, describe
from star_dist.model.description import read_found
from star_dist.model.rows import untrained_part
from star_dist.naming.phrases import Meaning
from star_dist.operations.publishing import finished_run

JUDGE = Settings().updated({"encoder.name": "sentence-transformers/all-mpnet-base-v2"})


def names_of(run: Path, backbone: Backbone) -> tuple[dict[str, list[str]], np.ndarray]:
    """Return the categories' names by each method, and each row's category."""
    rows, found = finished_run(str(run)), read_found(run / "model")
    assigned, count = rows.assigned(found), len(found.ids)
    positions, similarities, _ = (column[rows.first_rows] for column in assigned)
    findings = [Findings.of(count, positions, similarities, rows.embedded.sources(), [])]
    vectors = untrained_part(rows.embedded.first(len(positions)), found.centroids.shape[1])
    sums = np.eye(count, dtype=np.float32)[positions].T @ vectors
    meaning = Meaning(lambda texts: backbone.embed_texts(texts).numpy(), sums)
    keywords = [entry["keywords"] for entry in json.loads((run / "categories.json").read_bytes())]
    names = {"keywords": [", ".join(own[:3]) or "none" for own in keywords]}
    for side, own in {"no encoder": None, "phrase": meaning}.items():
        names[side] = [entry["name"] for entry in describe(found, findings, {}, (), own)]
    return names, assigned.positions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", default=["hwu64", "clinc", "mtop"])
    parser.add_argument("--show", type=int, default=0, help="Print so many random categories.")
    options, settings = parser.parse_args(), Settings()
    backbone = Backbone.load(settings.encoder.name, settings.encoder)
    for name in options.sets:
        splits = embedded(read_splits(options.data, name), settings, options.out)
        run = fitted(splits.train, with_columns(settings, splits, 0), options.out / "runs")
        names, positions = names_of(run, backbone)
        spelled = (own.lower().removeprefix("in:") for own in splits.train["fine"].to_pylist())
        fine = np.array([own.replace("_", " ") for own in spelled])
        labels, count = np.unique(fine), len(names["phrase"])
        true = [Counter(fine[positions == n]).most_common(1)[0][0] for n in range(count)]
        texts = [*labels.tolist(), *(own for side in names.values() for own in side)]
        vectors, cells = vectors_of(texts, JUDGE, options.out), []
        for side, own in names.items():
            cosines = np.stack([vectors[t] for t in own]) @ np.stack([vectors[t] for t in labels]).T
            cells.append(f"{side} {(labels[cosines.argmax(axis=1)] != true).sum()}")
        print(f"{name} ({count})", *cells, sep=" | ", flush=True)
        for n in np.random.default_rng(0).permutation(count)[: options.show]:
            print(f"  {true[n]}", *(own[n] for own in names.values()), sep=" | ")


if __name__ == "__main__":
    main()
