"""`finetune` steps against the baseline's, and against the bare encoder. It needs no Ray or FAISS.

    python -m benchmarks.steps DATA [--tokens 128 32]

DATA holds train.parquet. The sides take turns in one process, with the same model, rows, token
limit and allocator settings. Prints a JSON line for each token limit.
"""

import argparse
import copy
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pyarrow import parquet as pq

from benchmarks.baseline import Baseline
from benchmarks.loss import keep_allocator_warm
from star_dist.config import Settings
from star_dist.corpus.shard import Shard
from star_dist.encoders.backbone import Backbone
from star_dist.encoders.base import take_inputs
from star_dist.queue.positives import find_positives, rank_weights
from star_dist.queue.torch_search import TorchSearch
from star_dist.recipes import load_recipe
from star_dist.sizes import Sizes
from star_dist.training.batches import Batch, epoch_batches
from star_dist.training.loading import load_steps
from star_dist.training.star import StarTraining


class Sides:
    """Three ways to work on batches of `data`."""

    def __init__(
        self, data: Path, backbone: Backbone, settings: Settings, device: torch.device
    ) -> None:
        table = pq.read_table(data / "train.parquet").to_pydict()
        names, labels = np.unique(table["coarse"], return_inverse=True)
        count = len(set(table["fine"]))
        self.settings = settings.updated({"categories.count": count, "loss.coarse_weight": 1})
        rows, self.device = len(labels), device
        backbone.freeze_for_training(settings.encoder.train_word_embeddings)
        self.shard = Shard(range(rows), rows, *backbone.tokenize(table["text"]), labels)
        self.bare_encoder = copy.deepcopy(backbone).to(device).train()
        search = TorchSearch(device)
        training = StarTraining(self.settings, backbone, self.shard, len(names), search, device)
        keys, k = (
            backbone.embed(self.shard.inputs, self.shard.lengths),
            Sizes(self.settings, rows).neighbors,
        )
        self.learner, self.queue = training.learner, training.queue_of(keys)
        self.positives = find_positives(self.queue, search, k)
        self.weights = rank_weights(settings.neighbors.alphas[0], k).to(device)
        self.plain = Baseline(self.learner.objective, self.settings, keys, self.positives)

    def batches(self) -> list[Batch]:
        rows = self.shard.corpus_rows
        size = Sizes(self.settings, rows).batch
        dealt = {"rank": 0, "world_size": 1, "seed": 0, "epoch": 0}
        every = epoch_batches(self.shard.lengths, corpus_rows=rows, batch_size=size, **dealt)
        return [batch for batch in every if batch.real == size]

    def product(self, batches: list[Batch]) -> None:
        queued = np.arange(self.shard.corpus_rows)
        for step in load_steps(self.shard, batches, queued, self.positives, self.device):
            self.learner.backward(step, self.queue, self.weights)
            self.learner.update(step, self.queue, rate=0.1)

    def bare(self, batches: list[Batch]) -> None:
        for batch in batches:
            inputs = take_inputs(self.shard.inputs, self.shard.lengths, batch.rows, self.device)
            self.bare_encoder.zero_grad()
            with self.learner.autocast():
                output = self.bare_encoder(*inputs)
            output.float().square().mean().backward()

    def baseline(self, batches: list[Batch]) -> None:
        for rows, _, _ in batches:
            arrays = (self.shard.inputs[rows], self.shard.lengths[rows], self.shard.labels[rows])
            self.plain.step(*(torch.from_numpy(a).to(self.device) for a in arrays), rows)


def compare(sides: Sides, turns: int, steps: int, baseline_steps: int) -> dict[str, Any]:
    """Every baseline step has the same shapes, so fewer of them are timed."""
    batches, seconds = sides.batches() * (1 + turns * steps // 8), Counter[str]()
    work: dict[str, tuple[Callable[[list[Batch]], None], int]] = {
        "product": (sides.product, steps),
        "bare": (sides.bare, steps),
        "baseline": (sides.baseline, baseline_steps),
    }
    for turn in range(1 + turns):  # The first warms up.
        for name, (side, count) in work.items():
            with _clock(sides.device) as elapsed:
                side(batches[turn * steps : turn * steps + count])
            seconds[name] += (turn > 0) * elapsed[0] / (count * turns)
    size = Sizes(sides.settings, sides.shard.corpus_rows).batch
    return {
        "tokens": sides.shard.inputs.shape[1],
        "bf16": sides.learner.bf16,
        "rows_per_second": {name: round(size / step, 1) for name, step in seconds.items()},
        "times_the_baseline": round(seconds["baseline"] / seconds["product"], 1),
        "step_over_bare_encoder": round(seconds["product"] / seconds["bare"], 2),
    }


@contextmanager
def _clock(device: torch.device) -> Iterator[list[float]]:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    elapsed = [-time.perf_counter()]
    yield elapsed
    wait()
    elapsed[0] += time.perf_counter()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tokens", type=int, nargs="+", default=[128, 32])
    options = parser.parse_args()
    keep_allocator_warm()
    for tokens in options.tokens:
        settings = load_recipe("finetune").updated({"encoder.max_tokens": tokens})
        backbone = Backbone.load(settings.encoder.name, settings.encoder)
        sides = Sides(options.data, backbone, settings, torch.device("cpu"))
        print(json.dumps(compare(sides, turns=3, steps=8, baseline_steps=1)), flush=True)


if __name__ == "__main__":
    main()
