"""The product's adapter training on one thread, without Ray, from embeddings that are made once."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from pyarrow import parquet as pq
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from star_dist.config import EncoderSettings, Settings
from star_dist.corpus.shard import NO_LABEL, Shard
from star_dist.encoders.adapter import Adapter
from star_dist.neighbors.list_shard import ListShard
from star_dist.neighbors.protocol import NeighborSearch
from star_dist.neighbors.routing import Call
from star_dist.queue.approximate import ApproximateSearch
from star_dist.queue.torch_search import TorchSearch
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from star_dist.training.allocator import keep_freed_memory
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.counting import with_estimate
from star_dist.training.dec import DecTraining
from star_dist.training.finish import find_catalog
from star_dist.training.loop import Callbacks, Training, seed_torch
from star_dist.training.pretraining import Pretraining
from star_dist.training.star import StarTraining

CPU = torch.device("cpu")


class Split(NamedTuple):
    vectors: np.ndarray  # From the frozen encoder
    coarse: np.ndarray
    fine: np.ndarray

    def shard(self) -> Shard:
        rows, width = self.vectors.shape
        return Shard(range(rows), rows, self.vectors, np.full(rows, width), self.coarse)

    def take(self, rows: np.ndarray) -> "Split":
        return Split(*(column[rows] for column in self))


def use_one_thread() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)
    keep_freed_memory()


def load_split(
    data: Path, name: str, out: Path, share: float = 1.0, encoder: EncoderSettings | None = None
) -> Split:
    """Shuffled rows, which are embedded once and kept in `out`."""
    encoder, table = encoder or EncoderSettings(), pq.read_table(data / f"{name}.parquet")
    cache = out / f"{name}-{Path(encoder.name).name}-{encoder.max_tokens}.npy"
    if not cache.exists():
        from star_dist.encoders.backbone import Backbone

        backbone = Backbone.load(encoder.name, encoder)
        np.save(cache, backbone.embed_texts(table["text"].to_pylist()).numpy())
    coarse = np.full(len(table), NO_LABEL)
    if "coarse" in table.column_names and not table["coarse"].null_count:
        coarse = np.unique(table["coarse"].to_pylist(), return_inverse=True)[1]
    rows = np.random.default_rng(0).permutation(len(coarse))
    if share < 1:
        rows, _ = train_test_split(rows, train_size=share, stratify=coarse[rows], random_state=0)
    return Split(np.load(cache), coarse, np.array(table["fine"].to_pylist())).take(rows)


def local_shards(count: int) -> Call:
    """Shards of the approximate index that take turns in this process, on one thread."""
    shards = [ListShard(threads=1, gpu=False) for _ in range(count)]
    return lambda method, asked: [getattr(shards[n], method)(*own) for n, own in asked.items()]


def train(settings: Settings, split: Split, folder: Path) -> Training:
    """Leaves every epoch's checkpoint, centroids.npy and settings.json in `folder`."""
    chosen, shard, estimates = settings.encoder, split.shard(), settings.estimates_count
    labels = [str(label) for label in range(split.coarse.max() + 1)]
    folder.mkdir(parents=True, exist_ok=True)
    run = RunFolder(Location.parse(folder))
    checkpoints = Checkpoints(Location.parse(folder), keep=max(1, settings.training.epochs))
    seed_torch(settings.seed, 0)
    encoder = Adapter(split.vectors.shape[1], chosen.adapter_width, chosen.adapter_dropout)
    if estimates:
        settings = with_estimate(settings, torch.from_numpy(split.vectors), shard, run, "untrained")
    if settings.pretraining.epochs:
        Pretraining(settings, encoder, None, shard, len(labels), CPU).run(checkpoints, Callbacks())

    training: Training
    if settings.method == "dec":
        training = DecTraining(settings, encoder, shard, CPU)
    else:
        training = StarTraining(
            settings, encoder, shard, len(labels), _search(settings, shard), CPU
        )
    embeddings = training.run(checkpoints, Callbacks())
    if estimates:
        settings = with_estimate(settings, embeddings, shard, run, "trained")
    catalog = find_catalog(embeddings, shard, labels, settings, training.own_centroids())
    np.save(folder / "centroids.npy", catalog.centroids)
    (folder / "settings.json").write_text(json.dumps(settings.flat()))
    return training


def _search(settings: Settings, shard: Shard) -> NeighborSearch:
    if not settings.is_large(shard.corpus_rows):
        return TorchSearch(CPU)
    positives = settings.neighbor_count(shard.corpus_rows) + 1
    return ApproximateSearch(local_shards(1), positives, settings.scale.recall)
