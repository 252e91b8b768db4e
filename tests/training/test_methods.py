import subprocess
import sys

import pytest

from star_dist.errors import InputError
from star_dist.sizes import Sizes
from star_dist.training.methods import method_of
from star_dist.tuning.space import Space
from tests.helpers import MARGIN_LOSS, configured

DEC = {"method": "dec", "columns__coarse": None}


def test_the_methods_are_known_without_importing_torch():
    script = "import sys, star_dist.training.methods; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"columns__coarse": "topic"}, "--no-coarse"),
        ({"loss__plugin": MARGIN_LOSS}, "replaces STAR's loss"),
        ({"dec__views": "words"}, "cannot be words"),
    ],
)
def test_only_dec_refuses_the_settings_that_it_cannot_use(changes, message):
    method_of(configured(**changes)).check()
    with pytest.raises(InputError, match=message):
        method_of(configured(**{**DEC, **changes})).check()


@pytest.mark.parametrize(
    ("changes", "key", "extremes"),
    [
        ({}, "neighbors.k", [5, 80]),
        ({}, "training.epochs", [0, 1, 2, 4, 8, 12]),
        ({"training__epochs": 3}, "training.epochs", []),
        ({"encoder__words": False}, "encoder.words", []),
        (DEC, "training.learning_rate", [1e-4, 1e-2]),
    ],
)
def test_the_default_space_lies_around_the_settings(changes, key, extremes):
    settings = configured(**changes, neighbors__k=40)
    space = Space.model_validate(method_of(settings).default_space(Sizes(settings, rows=100)))
    assert list(space.extremes(key)) == pytest.approx(extremes)
