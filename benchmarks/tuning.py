"""What a search with no labels gains on the eleven sets, and what its trials add to `confidence`.

    python -m benchmarks.tuning DATA OUT [--trials 24] [--sets hwu64 ...]

Each search is a whole `tune` with the default space, on vectors that are made once. The trials'
ACC is that of the texts on which the search compared them. AUROC says how well the winner's
confidence tells right from wrong on the test split, where a text is right if it has its category's
commonest fine label. A set of more than 20,000 rows is cut to 8,000. Repeat the command to resume.
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from pyarrow import parquet as pq
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from benchmarks.sets import SETS, Splits, embedded, model_values, read_splits, with_columns
from star_dist import operations
from star_dist.cluster.session import session
from star_dist.config import Settings
from star_dist.corpus.source import Source
from star_dist.discovery.scores import supervised_scores
from star_dist.model.predictor import Predictor
from star_dist.model.rows import RunRows
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.run.partitions import SLOTS, Partitions
from star_dist.storage import Location
from star_dist.tuning.options import SearchOptions

MOST_ROWS, CUT_ROWS = 20_000, 8000


def confidence_figures(model: Predictor, splits: Splits) -> str:
    """Return the AUROC, and by how much the mean confidence exceeds the accuracy."""
    train, test = (
        model.predict(model_values(own), own["coarse"].to_pylist() if splits.has_coarse else None)
        for own in splits
    )
    pairs = Counter(
        zip(train["category"].to_pylist(), splits.train["fine"].to_pylist(), strict=True)
    )
    commonest = dict(pair for pair, _ in reversed(pairs.most_common()))
    guesses = np.array([commonest.get(category) for category in test["category"].to_pylist()])
    is_right, confidences = guesses == splits.test["fine"].to_numpy(), test["confidence"].to_numpy()
    return f"{roc_auc_score(is_right, confidences):.2f} {confidences.mean() - is_right.mean():+.2f}"


def measure(name: str, options: argparse.Namespace) -> None:
    texts = read_splits(options.data, name)
    if len(texts.train) > MOST_ROWS:
        texts = read_splits(options.data, name, CUT_ROWS)
    splits, folder = embedded(texts, Settings(), options.out), options.out / f"search-{name}"
    settings = with_columns(Settings(), splits, 0).updated({"columns.embedding": "vector"})
    pq.write_table(splits.train.drop("fine"), corpus := folder.with_suffix(".parquet"))
    wanted = SearchOptions(options.trials, seeds=1)
    result, search = operations.tune(
        Source([str(corpus)]), str(folder), settings, wanted, Progress()
    )

    run, trials = RunFolder(Location.parse(folder)), search.ranked()
    partitions = Partitions(run.partitions)
    rows = RunRows(run, result.record).first_rows[partitions.read(SLOTS)]
    fine = splits.train["fine"].take(rows).to_pylist()
    scores = {
        trial.number: supervised_scores(fine, partitions.read(trial.name)) for trial in trials
    }
    accuracies = [own["acc"] for own in scores.values()]
    model = Predictor.load(run.model)
    plain = replace(model, catalog=replace(model.catalog, stability=None))
    print(
        name,
        "defaults {acc:.1f} / {found}".format(**scores[0]),
        "winner {acc:.1f} / {found}".format(**scores[trials[0].number]),
        f"best {max(accuracies):.1f}",
        f"mean {np.mean(accuracies):.1f}",
        f"Spearman {spearmanr([trial.score for trial in trials], accuracies)[0]:.2f}",
        f"confidence {confidence_figures(plain, splits)}",
        f"with stability {confidence_figures(model, splits)}",
        sep=" | ",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    options = parser.parse_args()
    with session(verbose=False):
        for name in options.sets:
            measure(name, options)


if __name__ == "__main__":
    main()
