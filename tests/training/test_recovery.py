"""Interruptions inside an epoch, and writes that fail. test_on_ray.py kills real workers."""

import resource
import shutil
from contextlib import contextmanager

import pytest
import torch

from star_dist.errors import StorageError
from star_dist.model.description import model_id
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.loop import Callbacks
from tests.helpers import RELEASED, Steps, blobs, on_texts, on_vectors

EVERY_STEP = {"runtime__checkpoint_minutes": 1e-9}


@pytest.fixture
def checkpoints(tmp_path):
    return Checkpoints(Location.parse(tmp_path / "cut"))


def names(folder):
    return [child.name for child in folder.children()]


@contextmanager
def files_limited_to(size):
    """The kernel refuses longer writes, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("kind", "step"), [("adapter", 2), ("adapter", 8), ("adapter", 10), ("backbone", 7)]
)
def test_a_run_goes_on_from_its_last_saved_step_bit_for_bit(
    tmp_path, checkpoints, tiny_encoder, kind, step
):
    def fresh(**changes):
        if kind == "adapter":
            return on_vectors(*blobs(50)[:2], **changes)
        return on_texts(tiny_encoder, **changes)

    whole, resumed, steps = fresh(), fresh(), Steps()
    expected = whole.run(Checkpoints(Location.parse(tmp_path / "whole")), Callbacks())
    with pytest.raises(KeyboardInterrupt):
        fresh(**EVERY_STEP).run(checkpoints, Steps(stop_after=step))
    assert [n for n in names(checkpoints.folder) if "step" in n] == [f"step-{step:09d}-workers-1"]
    # Killed while writing the next one, which therefore lacks its last file.
    (checkpoints.folder / f"step-{step + 1:09d}-workers-1/rank-0.safetensors").write_bytes(b"")

    assert resumed.run(checkpoints, steps).equal(expected)
    assert steps.done == list(range(step + 1, 17))
    torch.testing.assert_close(resumed.learner.state(), whole.learner.state(), rtol=0, atol=0)
    for key in ("loss", "score"):
        assert [m[key] for m in resumed.history] == [m[key] for m in whole.history]
    assert names(checkpoints.folder) == ["epoch-0004.safetensors"]


@pytest.mark.parametrize("changes", [{}, EVERY_STEP], ids=["epoch", "midpoint"])
def test_a_full_disk_is_explained_and_costs_no_checkpoint(checkpoints, changes):
    with pytest.raises(KeyboardInterrupt):
        on_vectors(*blobs(50)[:2], **changes).run(checkpoints, Steps(stop_after=6))
    before = {file.path: file.read_bytes() for file in checkpoints.folder.files()}
    with files_limited_to(1000), pytest.raises(StorageError, match="Free some disk space"):
        on_vectors(*blobs(50)[:2], **changes).run(checkpoints, Callbacks())
    assert {file.path: file.read_bytes() for file in checkpoints.folder.files()} == before


def test_the_earlier_model_is_served_until_its_successor_is_whole(tmp_path):
    run = RunFolder(Location.parse(shutil.copytree(RELEASED / "v1/adapter", tmp_path / "run")))
    old, successor = model_id(run.model), Location.parse(RELEASED / "v1/backbone/model")
    with files_limited_to(1000), pytest.raises(StorageError), run.replacing_model():
        pass
    assert model_id(run.finished_model()) == old
    for _ in range(2):
        with pytest.raises(StorageError), run.replacing_model() as folder, files_limited_to(1000):
            successor.copy_to(folder)
        assert model_id(run.finished_model()) == old
    with run.replacing_model() as folder:
        successor.copy_to(folder)
    assert model_id(run.finished_model()) == model_id(successor) != old
    assert not run.previous_model.is_dir()
