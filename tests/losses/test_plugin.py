import sys

import pytest
import torch

from star_dist.errors import InputError
from star_dist.losses.plugin import PluginLoss
from star_dist.queue.exact import QueueShard
from star_dist.recipes import load_recipe, parse_assignments
from star_dist.storage import Location
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.checks import checked_settings
from star_dist.training.loop import Callbacks
from star_dist.tuning.space import Range, Space
from tests.helpers import IN_ROUNDS, MARGIN_LOSS, blobs, configured, on_vectors

MINE = """
import torch
from star_dist.losses.example import MarginLoss

class Idle(MarginLoss):
    def __init__(self, dimension, temperature):
        super().__init__(dimension, temperature)
        self.idle = torch.nn.Linear(dimension, 2)

class Reduced(MarginLoss):
    def forward(self, log_sums, positive_sums):
        return log_sums.mean()

class Odd(MarginLoss):
    def __init__(self, dimension, temperature, *rest, dtype: torch.dtype = torch.float32):
        super().__init__(dimension, temperature)

class Needy(MarginLoss):
    def __init__(self, dimension, temperature, width: int):
        super().__init__(dimension, temperature)
"""


def test_the_example_in_tiles_is_its_plain_formula():
    settings = configured(loss__plugin=MARGIN_LOSS, loss__options__margin=0.3).loss
    keys, positives = torch.tensor(blobs(30)[0]), torch.tensor([[0, 9, 29], [1, 2, 3]])
    weights = torch.tensor([0.5, 0.3, 0.2])
    terms = QueueShard(keys, 0, 0.002).loss(PluginLoss(16, settings), keys[:2], positives, weights)
    for row in range(2):
        margins = torch.full([30], 0.3).index_fill(0, positives[row], 0)
        logs = ((keys @ keys[row] + margins) / settings.temperature).log_softmax(dim=0)
        torch.testing.assert_close(terms.contrast[row], -logs[positives[row]] @ weights)


def test_its_own_parameter_trains_in_a_large_corpus_too(tmp_path):
    training = on_vectors(
        *blobs(256)[:2], loss__plugin=MARGIN_LOSS, training__epochs=1, **IN_ROUNDS
    )
    before = training.learner.objective.star.plugin.log_scale.item()
    checkpoints = Checkpoints(Location.parse(tmp_path))
    training.run(checkpoints, Callbacks())
    assert checkpoints.load(1)["weights/star.plugin.log_scale"] != before


def test_its_options_are_stored_typed_and_searchable(tmp_path):
    settings = checked_settings(configured(categories__count=3, loss__plugin=MARGIN_LOSS))
    assert settings.loss.options == {"margin": 0.1}
    changed = checked_settings(settings.updated(parse_assignments(["loss.options.margin=1e-2"])))
    assert settings.differences(changed) == ["loss.options.margin is 0.1 there and 0.01 here"]
    (tmp_path / "config.yaml").write_text(changed.to_yaml())
    assert load_recipe(str(tmp_path / "config.yaml")) == changed
    assert changed.updated({"loss.plugin": None}).loss.options == {}

    (tmp_path / "space.yaml").write_text("loss: {options: {margin: {low: 0, high: 1}}}")
    space = Space.load(str(tmp_path / "space.yaml"), settings)
    assert space.root == {"loss.options.margin": Range(low=0, high=1)}
    assert type(space.distributions()["loss.options.margin"]).__name__ == "FloatDistribution"


@pytest.mark.parametrize(
    ("plugin", "options", "message"),
    [
        (None, {"margin": 1}, "loss.plugin names none"),
        ("mine.py", {}, "loss.plugin cannot be"),
        ("absent:Loss", {}, "Cannot import.*No module named"),
        ("mine:torch", {}, "not a subclass"),
        (MARGIN_LOSS, {"margn": 1}, "no option 'margn'. It has: margin"),
        (MARGIN_LOSS, {"margin": "wide"}, "loss.options.margin cannot be 'wide'"),
        (MARGIN_LOSS, {"margin": [1]}, r"loss.options.margin cannot be \[1\]"),
        ("mine:Needy", {}, "needs a value for loss.options.width"),
        ("mine:Odd", {}, "dtype must be a number"),
        ("mine:Idle", {}, "never uses its parameter idle.weight"),
        ("mine:Reduced", {}, r"forward gave \[\], not \[queries\]"),
    ],
)
def test_a_faulty_plugin_is_explained(tmp_path, monkeypatch, plugin, options, message):
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    changes = {f"loss__options__{name}": value for name, value in options.items()}
    with pytest.raises(InputError, match=message):
        checked_settings(configured(loss__plugin=plugin, **changes))
