"""The whole `star-dist fit` command against a whole BERTopic process. Needs `pip install bertopic`.

    python -m benchmarks.peer DATA OUT --seeds 0 1 2

Both get the same encoder, the coarse labels and the true K, and both save a model. The clock stops
there. Each saved model is then reloaded, and scored on the test split.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from pyarrow import parquet as pq

from benchmarks.commands import category_count, evaluate, fit
from star_dist.config import Settings


def run_bertopic(data: Path, out: Path, seed: int, started: float) -> None:
    from bertopic import BERTopic
    from sklearn.cluster import KMeans

    train, encoder = pq.read_table(data / "train.parquet").to_pydict(), Settings().encoder.name
    # UMAP is left unseeded, since a seed would hold it to one thread.
    k_means = KMeans(category_count(data), n_init=10, random_state=seed)
    model = BERTopic(embedding_model=encoder, hdbscan_model=k_means)
    model.fit(train["text"], y=np.unique(train["coarse"], return_inverse=True)[1])
    model.save(out, serialization="safetensors", save_embedding_model=encoder)
    seconds = time.time() - started

    from star_dist.discovery.scores import supervised_scores

    test = pq.read_table(data / "test.parquet").to_pydict()
    topics = np.array(BERTopic.load(str(out)).transform(test["text"])[0])
    acc = round(supervised_scores(test["fine"], topics)["acc"], 2)
    print(json.dumps({"run": out.name, "seconds": round(seconds, 1), "acc": acc}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    parser.add_argument("--started", type=float, help=argparse.SUPPRESS)
    options = parser.parse_args()
    data, out = options.data, options.out
    if options.started:
        run_bertopic(data, out, int(options.seeds[0]), options.started)
        return
    for seed in options.seeds:
        child = [sys.executable, "-m", "benchmarks.peer", data, out / f"bertopic-{seed}"]
        subprocess.run([*child, "--seeds", seed, "--started", str(time.time())], check=True)
        run = out / f"star-dist-{seed}"
        result = fit(data / "train.parquet", run, category_count(data), "--seed", seed)
        print(json.dumps({**result, **evaluate(run, data / "test.parquet")}), flush=True)


if __name__ == "__main__":
    main()
