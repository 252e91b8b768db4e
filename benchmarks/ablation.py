"""What each step of forming the categories adds: the change in ACC when it is taken out.

    python -m benchmarks.ablation DATA OUT [--sets NAME...]

Each set is trained once, with seed 0, and its clusters are scored on the rows that formed them. A
step that a set does not go through shows 0. OUT may be the yardstick's.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from sklearn.preprocessing import normalize

from benchmarks.sets import SETS, embedded, fitted, model_values, read_splits, with_columns
from star_dist.config import Settings
from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery import forming, merging
from star_dist.discovery.evidence import UNKNOWN, Evidence, WordModel
from star_dist.discovery.refining import Refiner
from star_dist.discovery.scores import supervised_scores
from star_dist.model.predictor import Predictor
from star_dist.naming.words import word_matrix
from star_dist.storage import Location

_best_of = Refiner.best_of
WITHOUT = {
    "refining": patch.object(Refiner, "refined", lambda _, own, *__: np.unique_inverse(own)[1]),
    "its words": patch.object(
        WordModel, "scores", lambda _, __, own: np.zeros((len(own), own.max() + 1), np.float32)
    ),
    "its whitening": patch.object(Refiner, "_whitened", lambda self, _: normalize(self._space)),
    "the untrained candidate": patch.object(
        Refiner, "best_of", lambda s, c, judge: _best_of(s, c[:-1], judge)
    ),
    "other counts for a label": patch.object(forming, "EXTRAS", (0,)),
    "keywords": patch.object(forming, "KEYWORD_TRIES", 0),
    "the long tail": patch.object(forming, "_has_long_tail", lambda *_: False),
    "words in merging": patch.object(merging, "WORD_WEIGHT", 0),
}


def evidence_of(train: pa.Table, settings: Settings, out: Path) -> tuple[Evidence, list[str]]:
    """Return the evidence of a run's distinct texts in random order, and their fine labels."""
    model = Predictor.load(Location.parse(fitted(train, settings, out / "runs") / "model"))
    distinct = np.unique(train["text"].to_numpy(), return_index=True)[1]
    table = train.take(np.random.default_rng(0).permutation(distinct)[: settings.clustered_rows])
    labels = np.full(len(table), NO_LABEL)
    if settings.columns.coarse:
        labels = np.unique_inverse(table["coarse"].to_numpy())[1]
    spaces = model.embed(model_values(table)), np.stack(table["vector"].to_numpy())
    words, known = word_matrix(table["text"].to_pylist()), np.full(len(table), UNKNOWN)
    return Evidence(*spaces, labels, words, known), table["fine"].to_pylist()


def accuracy(evidence: Evidence, fine: list[str], settings: Settings) -> float:
    formed = forming.form_categories(evidence, settings.categories, settings.seed)
    return supervised_scores(fine, formed.clusters)["acc"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    options = parser.parse_args()
    print("Set", "all steps", *WITHOUT, sep=" | ")
    for name in options.sets:
        splits = embedded(read_splits(options.data, name), Settings(), options.out)
        settings = with_columns(Settings(), splits, 0)
        case, changes = (*evidence_of(splits.train, settings, options.out), settings), []
        whole = accuracy(*case)
        for change in WITHOUT.values():
            with change:
                changes.append(f"{accuracy(*case) - whole:+.1f}")
        print(name, f"{whole:.1f}", *changes, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
