"""A program that follows the docs keeps working. CHANGELOG.md must explain any loss here."""

import json
import pkgutil
from pathlib import Path

import pytest
import torch
from torch import nn

from star_dist.storage import Location
from star_dist.training.checkpoints import Checkpoints
from tests.helpers import MARGIN_LOSS, Steps, blobs, on_vectors
from tests.interface import interface

RECORDED = Path(__file__).with_name("interface.json")


def missing(released, current, path=""):
    """List what `current` lacks of `released`, or has changed."""
    if isinstance(released, dict) and isinstance(current, dict):
        return [
            found
            for key, value in released.items()
            for found in missing(value, current.get(key, "nothing"), f"{path}/{key}")
        ]
    if isinstance(released, list) and isinstance(current, list):
        return [f"{path}/{item}" for item in released if item not in current]
    is_kept = released == current or (path.endswith("/required") and not current)
    return [] if is_kept else [f"{path} was {released!r}, and is {current!r}"]


def test_every_released_flag_setting_route_and_name_is_still_there():
    released, current = json.loads(RECORDED.read_bytes()), interface()
    assert missing(released, current) == []
    for command, flags in released["commands"].items():
        added = current["commands"][command].keys() - flags.keys()
        assert not [flag for flag in added if current["commands"][command][flag]["required"]]


def test_a_removed_flag_and_a_changed_default_would_be_noticed():
    released, current = json.loads(RECORDED.read_bytes()), interface()
    del current["commands"]["fit"]["--from"]
    current["python"]["tune"]["seeds"]["default"] = "1"
    assert len(missing(released, current)) == 2


@pytest.mark.parametrize("path", [MARGIN_LOSS, "star_dist.cluster.serve:application"])
def test_the_documented_import_paths_resolve(path):
    assert callable(pkgutil.resolve_name(path))


class TwoTermLoss(nn.Module):
    """A user's loss, written from the table in docs/research.md alone."""

    def __init__(self, dimension, temperature, weight: float = 0.5):
        super().__init__()
        self.temperature, self.weight = temperature, weight
        self.scale = nn.Parameter(torch.ones(dimension))

    def pairs(self, queries, keys, weights):
        assert weights.shape == (len(queries), len(keys))
        return torch.stack([queries @ keys.T, queries * self.scale @ keys.T]) / self.temperature

    def forward(self, log_sums, positive_sums):
        first, second = log_sums - positive_sums
        return first + self.weight * second


def test_a_users_own_loss_trains_by_the_released_protocol(tmp_path):
    plugin = {"loss__plugin": f"{__name__}:TwoTermLoss", "loss__options__weight": 0.25}
    training = on_vectors(
        *blobs(50)[:2], neighbors__alphas=[2], neighbors__k=8, training__epochs=12, **plugin
    )
    training.run(Checkpoints(Location.parse(tmp_path)), Steps())
    (loss,) = (part for part in training.learner.objective.modules() if type(part) is TwoTermLoss)
    assert loss.weight == 0.25
    assert not loss.scale.equal(torch.ones(16))
    assert training.history[-1]["contrast_loss"] < training.history[0]["contrast_loss"]
