"""The total cost of one round's search, as the index is spread over more shards.

    python -m benchmarks.shards DATA OUT

It searches DATA's frozen embeddings, which it keeps in OUT. All shards run in turn on one thread,
so the time is the sum of their work, with the routing and merging but no network.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.frozen import load_split, local_shards
from star_dist.config import Settings
from star_dist.neighbors.faiss_index import FaissShard
from star_dist.neighbors.routing import Routes, list_count, recall
from star_dist.queue.approximate import list_centroids
from star_dist.sizes import Sizes

PROBES, QUERIES, REPEATS = 13, 4096, 5


def measure(keys: np.ndarray, centroids: np.ndarray, count: int, exact: np.ndarray) -> dict:
    call, k = local_shards(count), exact.shape[1]
    routes = Routes.plan(centroids, count)
    routes.file(call, 0, keys, 0)
    call("build", dict.fromkeys(range(count), (routes.centroids, 1, k)))
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        found = routes.nearest(call, keys[:QUERIES], k, PROBES)
        seconds.append(time.perf_counter() - started)
    microseconds = round(np.median(seconds) / QUERIES * 1e6)
    return {"shards": count, "us_per_query": microseconds, "recall": round(recall(found, exact), 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    split = load_split(options.data, "train", options.out)
    keys, flat = split.vectors, FaissShard(threads=1, gpu=False)
    k = (
        Sizes(Settings().updated({"categories.count": len(set(split.fine))}), len(keys)).neighbors
        + 1
    )
    threadpool_limits(1)

    flat.index(keys, 0)
    started = time.perf_counter()
    exact = flat.search(keys[:QUERIES], k).slots
    print(
        json.dumps({"exact_us_per_query": round((time.perf_counter() - started) / QUERIES * 1e6)})
    )
    centroids = list_centroids(keys, list_count(len(keys), k))
    for count in (1, 2, 8, 64):
        print(json.dumps(measure(keys, centroids, count, exact)), flush=True)


if __name__ == "__main__":
    main()
