"""Each epoch's label-free score beside its true ACC, to judge early stopping.

    python benchmarks/curves.py RUN TRAIN.parquet

RUN must have kept every checkpoint, as benchmarks/accuracy.py's runs do. ACC is on the training
rows, whose fine labels training never saw, so the test split plays no part.
"""

import json
import sys

import numpy as np
from pyarrow import parquet as pq

from benchmarks.frozen import adapter_in
from star_dist.corpus.shard import Shard
from star_dist.discovery.clustering import find_centroids
from star_dist.discovery.scores import supervised_scores
from star_dist.encoders.backbone import Backbone
from star_dist.encoders.base import Encoder
from star_dist.model.inputs import encoder_inputs
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.rank import untrained_adapter

PREFIX = "weights/encoder."


def main(run_path: str, train_path: str) -> None:
    run = RunFolder(Location.parse(run_path))
    record = run.record()
    assert record is not None, f"{run_path} is not a run"
    settings, rows = record.settings, pq.read_table(train_path).to_pydict()
    labels = np.unique(rows["coarse"], return_inverse=True)[1]

    backbone = Backbone.load(settings.encoder.name, settings.encoder)
    encoder: Encoder = backbone
    has_adapter = settings.encoder.train == "adapter"
    inputs, lengths = encoder_inputs(backbone, has_adapter, rows["text"])
    if has_adapter:
        shard = Shard(range(len(inputs)), len(inputs), inputs, lengths, labels)
        encoder = untrained_adapter(settings.encoder, shard)

    scores = [metrics["score"] for metrics in run.read_metrics()]
    for epoch, score in enumerate([None, *scores]):
        if epoch and has_adapter:
            encoder = adapter_in(Checkpoints(run.checkpoints).load(epoch))
        elif epoch:
            state = Checkpoints(run.checkpoints).load(epoch)
            weights = {n.removeprefix(PREFIX): t for n, t in state.items() if n.startswith(PREFIX)}
            assert not encoder.load_state_dict(weights, strict=False).unexpected_keys
        embeddings = encoder.embed(inputs, lengths).numpy()
        centroids = find_centroids(embeddings, labels, settings.categories, settings.seed)
        acc = supervised_scores(rows["fine"], (embeddings @ centroids.vectors.T).argmax(1))["acc"]
        line = {"epoch": epoch, "score": score and round(score, 4), "acc": round(acc, 2)}
        print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
