"""How well the search's objective ranks the trials of benchmarks/trials.py, and what ASHA saves.

    python -m benchmarks.objective DATA OUT

Prints a line for each trial, and then the summary. ACC is by centroid, on the test split.
`--split train` takes it on the training rows, for choosing between designs.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import spearmanr
from sklearn.metrics import silhouette_score

from benchmarks.frozen import Split, adapter_in, load_split
from star_dist.cluster.pruning import Pruning
from star_dist.config import Settings
from star_dist.discovery.scores import supervised_scores
from star_dist.storage import Location
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.scoring import Scorer
from star_dist.tuning.record import Trial

SILHOUETTE_ROWS = 8192
ORDERS = 200


class Result(NamedTuple):
    curve: list[float]
    score: float
    silhouette: float
    acc: float


def measure(folder: Path, train: Split, scored: Split) -> Result:
    settings = Settings().updated(json.loads((folder / "settings.json").read_text()))
    state = Checkpoints(Location.parse(folder)).load(settings.training.epoch_count)
    adapter = adapter_in(state)
    own, other = (adapter.embed(s.vectors, s.shard().lengths) for s in (train, scored))
    centroids = np.load(folder / "centroids.npy")
    scorer = Scorer(settings, adapter, train.shard(), None)
    scorer.start(scorer.sample(torch.from_numpy(train.vectors)))
    rows = own.numpy()[:SILHOUETTE_ROWS]
    return Result(
        curve=[epoch["score"] for epoch in json.loads(state["history"].numpy().tobytes())],
        score=scorer.scores(scorer.sample(own), centroids)["score"],
        silhouette=float(silhouette_score(rows, (rows @ centroids.T).argmax(axis=1))),
        acc=supervised_scores(scored.fine.tolist(), (other.numpy() @ centroids.T).argmax(1))["acc"],
    )


def judge(name: str, criterion: list[float], acc: list[float]) -> None:
    rank, loss = spearmanr(criterion, acc)[0], max(acc) - acc[int(np.argmax(criterion))]
    print(f"{name:<28} Spearman with ACC {rank:5.2f}, pick {loss:.1f} below the best")


def pruned_search(results: list[Result], order: list[int]) -> tuple[float, float]:
    """The share of epochs that ASHA trains, one trial at a time, and its winner's ACC."""
    pruning, epochs = Pruning(), len(results[0].curve)
    trained = {
        n: pruning.replay(Trial(number=n, values={}, curve=results[n].curve), epochs) for n in order
    }
    winner = max((results[n] for n in order if trained[n] == epochs), key=lambda r: r.score)
    return sum(trained.values()) / (epochs * len(order)), winner.acc


def report_pruning(results: list[Result]) -> None:
    """The defaults come first and are never pruned, as in a search.

    If they are also the best, pruning cannot lose. So the other trials are replayed alone too.
    """
    random = np.random.default_rng(0)
    orders = [random.permutation(range(1, len(results))).tolist() for _ in range(ORDERS)]
    for name, first in (("with", [0]), ("without", [])):
        unpruned = max((results[n] for n in first + orders[0]), key=lambda r: r.score).acc
        shares, accs = np.array([pruned_search(results, first + order) for order in orders]).T
        print(
            f"ASHA {name} the defaults, over {ORDERS} orders: {shares.mean():.0%} of the epochs "
            f"(at most half in {np.mean(shares <= 0.5):.0%}), pick {unpruned - accs.mean():.1f} "
            f"below the unpruned one (within 1 point in {np.mean(unpruned - accs <= 1):.0%})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--split", choices=["test", "train"], default="test")
    options = parser.parse_args()
    scored, shares = load_split(options.data, options.split, options.out), {}
    for folder in options.out.glob("share-*"):
        share = float(folder.name.removeprefix("share-"))
        train = load_split(options.data, "train", options.out, share)
        finished = sorted(file.parent for file in folder.glob("*/settings.json"))
        shares[share] = [measure(trial, train, scored) for trial in finished]

    results = shares.pop(1)
    for number, (_, score, silhouette, true) in enumerate(results):
        print(f"Trial {number:2}  score {score:.4f}  silhouette {silhouette:.3f}  ACC {true:.1f}")
    acc, scores = [r.acc for r in results], [r.score for r in results]
    judge("The score", scores, acc)
    judge("The silhouette", [r.silhouette for r in results], acc)
    for share, sampled in shares.items():
        judge(f"The score on {share:.0%} of rows", [r.score for r in sampled], acc)
        judge(f"ACC on {share:.0%} of rows", [r.acc for r in sampled], acc)
    for epoch, early in enumerate(zip(*(r.curve for r in results), strict=True), start=1):
        print(
            f"Epoch {epoch:2}'s score: Spearman {spearmanr(early, scores)[0]:5.2f} with the final "
            f"score, {spearmanr(early, acc)[0]:5.2f} with ACC"
        )
    report_pruning(results)


if __name__ == "__main__":
    main()
