"""Train trials of `fast` from the default search space to the end, for benchmarks/objective.py.

    python benchmarks/trials.py DATA OUT --trials 16 [--share 0.25]

DATA holds train.parquet and test.parquet. The first trial is the defaults, and the others are
spread evenly over the space. They run the product's training loop on one thread, without Ray,
and with the exact loss.
Repeating the command keeps finished trials, and several copies of it share the work.
`--share` trains the same trials on a stratified sample, with k scaled to match.
"""

import argparse
import json
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import optuna
import torch
from filelock import FileLock, Timeout
from pyarrow import parquet as pq
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from star_dist.config import Settings
from star_dist.corpus.shard import Shard
from star_dist.encoders.adapter import Adapter
from star_dist.memory.approximate import ApproximateSearch
from star_dist.memory.search import TorchSearch
from star_dist.neighbors.list_shard import ListShard
from star_dist.neighbors.routing import Call
from star_dist.neighbors.search import NeighborSearch
from star_dist.storage import Location
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.finish import find_catalog
from star_dist.training.loop import Callbacks, seed_torch
from star_dist.training.star import StarTraining
from star_dist.tuning.space import Space

CPU = torch.device("cpu")


class Split(NamedTuple):
    vectors: np.ndarray  # From the frozen encoder
    coarse: np.ndarray
    fine: np.ndarray

    def shard(self) -> Shard:
        rows, width = self.vectors.shape
        return Shard(range(rows), rows, self.vectors, np.full(rows, width), self.coarse)


def load_split(data: Path, name: str, out: Path, share: float = 1.0) -> Split:
    """Shuffled rows, which are embedded once and kept in `out`."""
    table, cache = pq.read_table(data / f"{name}.parquet").to_pydict(), out / f"{name}.npy"
    if not cache.exists():
        from star_dist.encoders.backbone import Backbone

        encoder = Settings().encoder
        np.save(cache, Backbone.load(encoder.name, encoder).embed_texts(table["text"]).numpy())
    coarse = np.unique(table["coarse"], return_inverse=True)[1]
    rows = np.random.default_rng(0).permutation(len(coarse))
    if share < 1:
        rows, _ = train_test_split(rows, train_size=share, stratify=coarse[rows], random_state=0)
    return Split(np.load(cache)[rows], coarse[rows], np.array(table["fine"])[rows])


def drawn(defaults: Settings, rows: int, count: int) -> list[Settings]:
    space = Space.default(defaults.neighbor_count(rows), rows).distributions()
    optuna.logging.disable_default_handler()
    with warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(sampler=optuna.samplers.QMCSampler(scramble=True, seed=0))
    study.enqueue_trial({key: defaults.flat()[key] for key in space})
    trials = []
    for _ in range(count):
        trial = study.ask(space)
        study.tell(trial, 0)
        trials.append(defaults.updated(trial.params))
    return trials


def local_shards(count: int) -> Call:
    """Shards of the approximate index that take turns in this process, on one thread."""
    shards = [ListShard(threads=1, gpu=False) for _ in range(count)]
    return lambda method, asked: [getattr(shards[n], method)(*own) for n, own in asked.items()]


def train(settings: Settings, split: Split, folder: Path) -> StarTraining:
    chosen, shard = settings.encoder, split.shard()
    labels = [str(label) for label in range(split.coarse.max() + 1)]
    seed_torch(settings.seed, 0)
    encoder = Adapter(split.vectors.shape[1], chosen.adapter_width, chosen.adapter_dropout)
    search: NeighborSearch = TorchSearch(CPU)
    if settings.is_large(shard.corpus_rows):
        positives = settings.neighbor_count(shard.corpus_rows) + 1
        search = ApproximateSearch(local_shards(1), positives, settings.scale.recall)
    training = StarTraining(settings, encoder, shard, len(labels), search, CPU)
    checkpoints = Checkpoints(Location.parse(folder), keep=settings.training.epochs)
    embeddings = training.run(checkpoints, Callbacks())
    np.save(folder / "centroids.npy", find_catalog(embeddings, shard, labels, settings).centroids)
    (folder / "settings.json").write_text(json.dumps(settings.flat()))
    return training


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--share", type=float, default=1.0)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    threadpool_limits(1)

    whole = load_split(options.data, "train", options.out)
    split = load_split(options.data, "train", options.out, options.share)
    rows = len(whole.fine)
    chosen = {"categories.count": len(set(whole.fine)), "scale.exact_rows": None}
    defaults = Settings().updated(chosen).resolved(rows)
    for number, settings in enumerate(drawn(defaults, rows, options.trials)):
        folder = options.out / f"share-{options.share:g}" / f"{number:03d}"
        folder.mkdir(parents=True, exist_ok=True)
        k = max(1, round(settings.neighbor_count(rows) * options.share))
        try:
            with FileLock(folder / "lock", blocking=False):
                if not (folder / "settings.json").exists():
                    train(settings.updated({"neighbors.k": k}), split, folder)
                    print(f"Trained {folder}.", flush=True)
        except Timeout:
            continue


if __name__ == "__main__":
    main()
