"""Train, resume and predict on the second device. Two processes run this, and print what failed.

python -m tests.training.on_second_device FOLDER RANK
"""

import json
import shutil
import sys
import traceback
from importlib import resources
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from pyarrow import parquet as pq
from torch import distributed as dist

from star_dist import operations
from star_dist.corpus.source import Source
from star_dist.losses import star
from star_dist.operations import pipeline
from star_dist.progress import Progress
from star_dist.recipes import load_recipe
from star_dist.run.folder import RunFolder
from star_dist.run.prepared import Prepared
from star_dist.stages.rank import run_rank
from star_dist.storage import Location
from star_dist.training.placement import Placement
from star_dist.training.task import TrainingTask
from tests.helpers import MARGIN_LOSS, RELEASED, Recorded
from tests.training import second_device

DATA = Source([str(RELEASED / "v3/data.csv")])
FILES = resources.files("star_dist.recipes").iterdir()
RECIPES = sorted(file.name.removesuffix(".yaml") for file in FILES if file.name.endswith(".yaml"))
VARIANTS = {
    "sampled": {"scale.exact_rows": 0, "scale.keys": 8, "scale.positives": 4},
    "dna": {"neighbors.method": "dna"},
    "ppnet": {"neighbors.method": "ppnet"},
    "plugin": {"loss.plugin": MARGIN_LOSS},
}
CASES = [*RECIPES, *VARIANTS]


def settings_of(case, folder):
    recipe = load_recipe(case if case in RECIPES else "fast")
    small = {
        "categories.count": 6,
        "categories.restarts": 1,
        "encoder.name": str(folder / "published"),
        "neighbors.k": 6,
        "pretraining.epochs": min(1, recipe.pretraining.epochs),
        "runtime.cpus_per_worker": 1,
        "runtime.engine": "local",
        "training.batch_size": 24,
        "training.epochs": 2,
        "training.precision": "fp32",
    }
    return recipe.updated(small | VARIANTS.get(case, {}))


def alone(case, folder):
    """Run the whole commands, and leave a copy of the interrupted run for two ranks."""
    run, settings, out = folder / case, settings_of(case, folder), folder / f"{case}.parquet"
    with pytest.raises(KeyboardInterrupt):
        operations.fit(DATA, str(run), settings, Recorded(stop_after=1))
    shutil.copytree(run, folder / f"{case}-shared")
    operations.fit(DATA, str(run), settings, progress := Recorded())
    assert progress.lines[0].startswith("Training on 1 GPU worker")
    assert "Resuming after epoch 1." in progress.lines
    operations.predict(str(run), DATA, str(out), Progress())
    assert pq.read_table(out)["category"].equals(pq.read_table(run / "assignments")["category"])


def together(case, folder, device):
    run = RunFolder(Location.parse(folder / f"{case}-shared"))
    record, placement = run.record(), Placement(2, 1, gpu=True)
    rows, labels = record.data.trained, list(record.data.coarse)
    task = TrainingTask(record.settings, Prepared(run.prepared), rows, labels, run, placement)
    run_rank(task, lambda _: None, device, None)
    dist.barrier()
    assert len(run.read_metrics()) == 2


def planted(folder):
    """Make the loss use a CPU tensor, as code that forgets `device=` does."""
    prepare = star.StarLoss.prepare

    def careless(self, queries):
        return prepare(self, queries * torch.ones(queries.shape[1]))

    with patch.object(star.StarLoss, "prepare", careless):
        operations.fit(DATA, str(folder / "planted"), settings_of("fast", folder), Progress())


def outcome(check, *arguments):
    try:
        check(*arguments)
    except Exception:
        return traceback.format_exc()
    return "passed"


def main(folder, rank):
    device = second_device.install()
    pipeline.publish = lambda *_: None  # The report never touches a device.
    outcomes = {case: outcome(alone, case, folder) for case in CASES[rank::2]}
    if rank == 1:
        outcomes["planted"] = outcome(planted, folder)
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", world_size=2, rank=rank)
    for case in CASES:
        outcomes[f"{case} on rank {rank}"] = found = outcome(together, case, folder, device)
        if found != "passed":  # The other rank is then left inside a collective.
            break
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
