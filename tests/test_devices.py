from unittest.mock import Mock

import pytest
import torch

from star_dist import devices
from star_dist.neighbors import faiss_index


@pytest.mark.parametrize(
    ("error", "count"),
    [("no kernel image is available for execution on the device", 0), ("out of memory", 2)],
)
def test_a_gpu_that_torch_has_no_kernels_for_does_not_count(monkeypatch, error, count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError(f"CUDA error: {error}")))
    assert devices.gpu_count() == count


def test_faiss_stays_on_the_cpu_if_a_search_on_the_gpu_aborts(monkeypatch, capsys):
    monkeypatch.setattr("faiss.get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss_index, "GPU_TRIAL", "import os; os._exit(134)")
    assert faiss_index.start_faiss(1, gpu=True) is None
    assert "on the CPU" in capsys.readouterr().err
