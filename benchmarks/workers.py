"""Two one-thread workers against one, on the product's training loop and without Ray.

    python -m benchmarks.workers DATA OUT [--cases fast finetune large]

DATA holds train.parquet, and OUT keeps its embeddings. The workers are plain torch.distributed
processes, and each has a process beside it for its shard of the approximate index, as on Ray.
Prints a JSON line for each case.

    fast       all the rows, in the second of two epochs
    finetune   640 of the rows, in the second of two epochs
    large      `fast` on 200,000 noisy copies of the rows, for one epoch on two workers alone

The sides of a case take turns of under a second, and the others are stopped meanwhile, because a
shared machine's speed drifts. A side's seconds are its epoch's queue, search, steps and score.
`ceiling` is the ratio for two lone workers that train side by side and exchange nothing.

`waiting` is the share of the epoch and its checkpoint that rank 1 spends in collectives outside the
steps. It includes the transfers, so it bounds from above the share in which only rank 0 works.
"""

import argparse
import contextlib
import functools
import importlib
import json
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import parquet as pq
from torch import distributed as dist

from benchmarks.frozen import CPU, jittered_split, load_split, use_one_thread
from star_dist import collectives
from star_dist.config import Settings
from star_dist.corpus.shard import Shard, slot_range
from star_dist.encoders.base import Encoder
from star_dist.neighbors.list_shard import ListShard
from star_dist.neighbors.protocol import NeighborSearch
from star_dist.queue.approximate import ApproximateSearch
from star_dist.queue.torch_search import TorchSearch
from star_dist.recipes import load_recipe
from star_dist.sizes import Sizes, resolve
from star_dist.storage import Location
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.loop import Callbacks, seed_torch
from star_dist.training.rank import untrained_adapter
from star_dist.training.star import StarTraining

FINETUNED_ROWS, LARGE_ROWS = 640, 200_000
TURN_SECONDS = 0.5
CASES = ["fast", "finetune", "large"]
OUTSIDE_STEPS = ("all_gather_objects", "barrier", "broadcast", "gather_on_rank_0", "sum_arrays")


class Actor:
    """A shard of the index that answers one call at a time, as a Ray actor does."""

    def __init__(self) -> None:
        self._shard, self._lock = ListShard(threads=1, gpu=False), threading.Lock()

    def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        with self._lock:
            return getattr(self._shard, method)(*arguments)


class Host(BaseManager):
    """The process that holds an actor."""


own_actor = functools.cache(Actor)
Host.register("actor", own_actor)


class Clock:
    """Notes when the latest epoch started, and how long this rank has waited in it."""

    def __init__(self) -> None:
        self.started = 0.0
        self.waits = Counter[str]()

    def watch(self, training: StarTraining) -> None:
        """Count the time in collectives from the start of the last epoch."""

        def timed(name: str, collective: Callable[..., Any], *arguments: Any) -> Any:
            started, result = time.perf_counter(), collective(*arguments)
            self.waits[name] += time.perf_counter() - started
            return result

        def start_epoch(start: Callable[[], Any]) -> Any:
            self.waits.clear()
            self.started = time.perf_counter()
            return start()

        for name in OUTSIDE_STEPS:
            setattr(collectives, name, functools.partial(timed, name, getattr(collectives, name)))
        training._start_epoch = functools.partial(start_epoch, training._start_epoch)


def corpus(case: str, data: Path, out: Path) -> tuple[Settings, Encoder, list[np.ndarray]]:
    """Return the settings, the untrained encoder, and every row's input, length and label."""
    table = pq.read_table(data / "train.parquet")
    changes = {"categories.count": len(table["fine"].unique()), "training.epochs": 2}
    seed_torch(0, 0)
    if case == "finetune":
        from star_dist.encoders.backbone import Backbone

        settings = load_recipe("finetune").updated(changes)
        backbone = Backbone.load(settings.encoder.name, settings.encoder)
        backbone.freeze_for_training(settings.encoder.train_word_embeddings)
        table = table.take(np.random.default_rng(0).permutation(len(table))[:FINETUNED_ROWS])
        labels = np.unique(table["coarse"].to_pylist(), return_inverse=True)[1]
        return settings, backbone, [*backbone.tokenize(table["text"].to_pylist()), labels]
    settings, split = load_recipe("fast").updated(changes), load_split(data, "train", out)
    if case == "large":
        settings = settings.updated({"training.epochs": 1})
        split = jittered_split(split, LARGE_ROWS, out / f"{LARGE_ROWS}-test.npy")
    chosen, whole = settings.encoder, split.shard()
    adapter = untrained_adapter(chosen, whole)
    return settings, adapter, [whole.inputs, whole.lengths, whole.labels]


def search_of(settings: Settings, rows: int, actors: list[Any]) -> NeighborSearch:
    if not Sizes(settings, rows).is_large:
        return TorchSearch(CPU)
    threads = ThreadPoolExecutor(len(actors))

    def call(method: str, asked: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        return list(threads.map(lambda number: actors[number].call(method, asked[number]), asked))

    return ApproximateSearch(call, Sizes(settings, rows).neighbors + 1, settings.scale.recall)


def work(rank: int, hosts: list[Host], inputs: tuple[Any, ...], folder: Path) -> None:
    settings, encoder, columns = inputs
    # Only ranks hold proxies: a fork would inherit the parent's, and wait on their stopped hosts.
    actors = [host.actor() for host in hosts]
    workers, rows, labels = len(actors), len(columns[0]), columns[-1].max() + 1
    if workers > 1:
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=workers)
    slots = slot_range(rows, rank, workers)
    shard = Shard(slots, rows, *(np.array(column[slots.start : slots.stop]) for column in columns))
    settings = resolve(settings.updated({"runtime.workers": workers}), rows)
    search, clock = search_of(settings, rows, actors), Clock()
    training = StarTraining(settings, encoder, shard, labels, search, CPU)
    clock.watch(training)
    training._run_epochs(Checkpoints(Location.parse(folder / "checkpoints")), Callbacks())
    result = {
        "epoch": (clock.started, clock.started + training.history[-1]["seconds"]),
        "waits": {name: round(wait, 2) for name, wait in clock.waits.items()},
        "waiting": round(clock.waits.total() / (time.perf_counter() - clock.started), 4),
        "bf16": training.learner.bf16,
    }
    (folder / f"{rank}.json").write_text(json.dumps(result))


class Side:
    """Some `copies` of a training on as many `workers`, which run only in their turns."""

    def __init__(
        self, stack: contextlib.ExitStack, inputs: tuple[Any, ...], workers: int, copies: int = 1
    ) -> None:
        context = multiprocessing.get_context("fork")  # Each rank gets a copy of the encoder.
        before = set(multiprocessing.active_children())
        self.ranks, self._files, self._turns = [], [], []
        self._turn_seconds = TURN_SECONDS / workers**0.5  # The sides then end at about one time.
        for _ in range(copies):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            hosts = [Host(ctx=context) for _ in range(workers)]
            for host in hosts:
                host.start(initializer=own_actor)
                stack.enter_context(host)
            for rank in range(workers):
                arguments = (rank, hosts, inputs, folder)
                self.ranks.append(context.Process(target=work, args=arguments, daemon=True))
                self.ranks[-1].start()
            self._files.append(folder / f"{workers - 1}.json")
        self._processes = set(multiprocessing.active_children()) - before
        self._signal(signal.SIGSTOP)
        stack.callback(self._end)

    def take_turn(self, is_alone: bool) -> None:
        started = time.perf_counter()
        self._signal(signal.SIGCONT)
        time.sleep(self._turn_seconds)
        if not is_alone:
            self._signal(signal.SIGSTOP)
        self._turns.append((started, time.perf_counter()))
        if any(rank.exitcode for rank in self.ranks):
            raise SystemExit("A worker has failed.")

    def results(self) -> list[dict[str, Any]]:
        """Return the last rank's result for each copy, with the epoch's seconds in these turns."""
        results = [json.loads(file.read_text()) for file in self._files]
        for result in results:
            result["seconds"] = np.diff(np.clip(self._turns, *result.pop("epoch"))).sum().round(2)
        return results

    def _end(self) -> None:
        for rank in self.ranks:
            rank.kill()
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        for process in self._processes:
            if process.is_alive():
                os.kill(process.pid, number)


def measure(inputs: tuple[Any, ...], *shapes: tuple[int, int]) -> list[list[dict[str, Any]]]:
    """Return the results of sides that are each given as their workers and copies."""
    with contextlib.ExitStack() as stack:
        sides = [Side(stack, inputs, *shape) for shape in shapes]
        while running := [s for s in sides if any(rank.is_alive() for rank in s.ranks)]:
            for side in running:
                side.take_turn(is_alone=len(sides) == 1)
        return [side.results() for side in sides]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    use_one_thread()
    importlib.import_module("torch._dynamo")  # Or every rank would, for its optimiser.
    for case in options.cases:
        inputs = corpus(case, options.data, options.out)
        if case == "large":
            ((result,),) = measure(inputs, (2, 1))
        else:
            (one,), (two,), lone = measure(inputs, (1, 1), (2, 1), (1, 2))
            result = {
                "seconds": {"one": one["seconds"], "two": two["seconds"]},
                "ratio": round(one["seconds"] / two["seconds"], 2),
                "ceiling": round(sum(one["seconds"] / own["seconds"] for own in lone), 2),
                "bf16": one["bf16"],
            }
        print(json.dumps({"case": case, **result}), flush=True)


if __name__ == "__main__":
    main()
