"""No tensor is left on the CPU when training has a device. second_device.py makes one."""

import json
import subprocess
import sys

import pytest

from tests.helpers import save_masked_model
from tests.servers import ROOT
from tests.training.on_second_device import CASES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = save_masked_model(tmp_path_factory.mktemp("device"))
    command = [sys.executable, "-m", "tests.training.on_second_device", str(folder)]
    ranks = [subprocess.Popen([*command, n], cwd=ROOT, stdout=subprocess.PIPE) for n in "01"]
    try:
        first, second = (json.loads(rank.communicate(timeout=400)[0]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    return first | second


@pytest.mark.parametrize("case", CASES)
def test_it_trains_resumes_and_predicts_alone_and_resumes_on_two_ranks(outcomes, case):
    for name in (case, f"{case} on rank 0", f"{case} on rank 1"):
        assert outcomes[name] == "passed", outcomes[name]


def test_a_planted_cpu_tensor_is_caught(outcomes):
    assert "MixedDevices: aten.mul.Tensor" in outcomes["planted"]
