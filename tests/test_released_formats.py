"""Run folders as each released format wrote them. Add a folder for a new format; change none."""

import json
import shutil

import numpy as np
import pytest
from pyarrow import parquet as pq

from star_dist import api
from star_dist.config import load_recipe
from star_dist.encoders.adapter import Adapter
from star_dist.encoders.backbone import Backbone
from star_dist.memory.search import TorchSearch
from star_dist.progress import Progress
from star_dist.run_folder import RunFolder
from star_dist.storage import Location
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.loop import Callbacks, Training
from tests.helpers import CPU, RELEASED, shard_of

pytestmark = pytest.mark.parametrize(
    "run", sorted(path.parent for path in RELEASED.glob("*/*/run.json")), ids=lambda p: p.name
)


def test_the_model_predicts_what_it_did(run, tmp_path):
    out = tmp_path / "out.parquet"
    api.predict(str(run), [str(run.parent / "data.csv")], str(out), [], None, Progress())
    predicted, saved = pq.read_table(out), pq.read_table(run / "assignments")
    assert predicted["name"].equals(saved["name"])
    np.testing.assert_allclose(predicted["similarity"], saved["similarity"], atol=1e-5)


def test_the_config_is_still_the_runs_own(run):
    record = RunFolder(Location.parse(run)).check_settings(load_recipe(str(run / "config.yaml")))
    assert record.finished


def test_the_checkpoint_resumes(run, tmp_path):
    settings = load_recipe(str(run / "config.yaml"))
    encoder = Backbone.load(run / "model/backbone", settings.encoder)
    inputs, lengths = encoder.tokenize([f"card {letter}" for letter in "abcdefgh" * 6])
    if settings.encoder.train == "adapter":
        inputs, lengths = encoder.embed(inputs, lengths).numpy(), None
        encoder = Adapter(16, settings.encoder.adapter_width)
    else:
        encoder.freeze_for_training(False)
    shard = shard_of(inputs, np.arange(48) % 4, lengths)
    longer = settings.updated({"training.epochs": 3})
    training = Training(longer, encoder, shard, 4, TorchSearch(CPU), CPU)
    shutil.copytree(run / "checkpoints", tmp_path, dirs_exist_ok=True)
    training.run(Checkpoints(Location.parse(tmp_path)), Callbacks())
    saved = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert training.history[:-1] == saved
    assert training.history[-1]["epoch"] == 3
