"""The product's adapter training on one thread, without Ray, from embeddings that are made once.

The rows have no texts here, so the adapter learns no words.
"""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from pyarrow import parquet as pq
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from benchmarks.synthetic import jittered
from star_dist.allocator import tune_memory_management
from star_dist.config import Settings
from star_dist.corpus.shard import NO_LABEL, Shard
from star_dist.discovery.scores import supervised_scores
from star_dist.encoders.adapter import Adapter
from star_dist.encoders.shape import NO_WORD, WORD_PLACES
from star_dist.neighbors.list_shard import ListShard
from star_dist.neighbors.protocol import NeighborSearch
from star_dist.neighbors.routing import Call
from star_dist.queue.approximate import ApproximateSearch
from star_dist.queue.torch_search import TorchSearch
from star_dist.run.folder import RunFolder
from star_dist.sections import EncoderSettings
from star_dist.sizes import Sizes
from star_dist.stages.categorize import find_catalog
from star_dist.stages.estimate import with_estimate
from star_dist.storage import Location
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.loop import Callbacks, Training, seed_torch
from star_dist.training.methods import method_of
from star_dist.training.pretraining import Pretraining
from star_dist.training.rank import untrained_adapter

CPU = torch.device("cpu")


class Split(NamedTuple):
    vectors: np.ndarray  # From the frozen encoder
    coarse: np.ndarray
    fine: np.ndarray

    def shard(self) -> Shard:
        inputs = np.pad(self.vectors, [(0, 0), (0, WORD_PLACES)], constant_values=NO_WORD)
        rows, width = inputs.shape
        return Shard(range(rows), rows, inputs, np.full(rows, width), self.coarse)

    def take(self, rows: np.ndarray) -> "Split":
        return Split(*(column[rows] for column in self))


def use_one_thread() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)
    tune_memory_management()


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


def jittered_split(real: Split, rows: int, file: Path) -> Split:
    """Return `rows` noisy copies of the real rows, shuffled. Their vectors are kept in `file`."""
    order = np.random.default_rng(0).permutation(rows)
    if not file.exists():
        partial, size = file.with_suffix(".partial"), len(real.vectors)
        vectors = np.lib.format.open_memmap(
            partial, "w+", np.float32, (rows, real.vectors.shape[1])
        )
        for number, block in enumerate(jittered(real.vectors, rows)):
            vectors[order[number * size : (number + 1) * size]] = normalize(block)
        partial.rename(file)
    sources = np.argsort(order) % len(real.vectors)
    return Split(np.load(file, mmap_mode="r"), real.coarse[sources], real.fine[sources])


def adapter_in(checkpoint: dict[str, torch.Tensor]) -> Adapter:
    prefixes = ("weights/encoder.", "buffers/")
    return Adapter.restored(
        {n.removeprefix(p): t for n, t in checkpoint.items() for p in prefixes if n.startswith(p)}
    )


def accuracy(training: Training, folder: Path, split: Split) -> float:
    """Return the ACC on `split` of a training that `train` has left in `folder`."""
    embeddings = training.encoder.embed(split.vectors, split.shard().lengths).numpy()
    found = (embeddings @ np.load(folder / "centroids.npy").T).argmax(axis=1)
    return round(supervised_scores(split.fine, found)["acc"], 2)


def train(
    settings: Settings, split: Split, folder: Path, callbacks: Callbacks | None = None
) -> Training:
    """Train, and leave every epoch's checkpoint, centroids.npy and settings.json in `folder`."""
    chosen, shard, estimates = settings.encoder, split.shard(), settings.estimates_count
    labels = [str(label) for label in range(split.coarse.max() + 1)]
    folder.mkdir(parents=True, exist_ok=True)
    run = RunFolder(Location.parse(folder))
    checkpoints = Checkpoints(Location.parse(folder), keep=max(1, settings.training.epoch_count))
    seed_torch(settings.seed, 0)
    encoder = untrained_adapter(chosen, shard)
    if estimates:
        settings = with_estimate(settings, torch.from_numpy(split.vectors), shard, run, "untrained")
    if settings.pretraining.epochs:
        Pretraining(settings, encoder, None, shard, len(labels), CPU).run(checkpoints, Callbacks())

    connect = functools.partial(_search, settings, shard)
    training = method_of(settings).training(encoder, shard, len(labels), connect, CPU)
    embeddings = training.run(checkpoints, callbacks or Callbacks())
    if estimates:
        settings = with_estimate(settings, embeddings, shard, run, "trained", is_repeated=True)
    plain = settings.updated({"categories.refine": False})  # These benchmarks judge the training.
    catalog = find_catalog(embeddings, shard, labels, plain, training.own_centroids()).catalog
    np.save(folder / "centroids.npy", catalog.centroids)
    (folder / "settings.json").write_text(json.dumps(settings.flat()))
    return training


def _search(settings: Settings, shard: Shard) -> NeighborSearch:
    if not Sizes(settings, shard.corpus_rows).is_large:
        return TorchSearch(CPU)
    positives = Sizes(settings, shard.corpus_rows).neighbors + 1
    return ApproximateSearch(local_shards(1), positives, settings.scale.recall)
