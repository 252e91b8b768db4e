"""The automatic batch on many workers, and the learning rate that goes with it."""

import pytest
import torch

from star_dist.config import Settings
from star_dist.run.records import DataRecord, RunRecord
from star_dist.sizes import Sizes, resolve
from star_dist.storage import Location
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.loop import Callbacks
from tests.helpers import blobs, configured, on_vectors

MILLION = 1_000_000


def command(workers, **changes):
    return configured(categories__count=150, runtime__workers=workers, **changes)


def record_of(settings):
    data = DataRecord(files=["a"], fingerprint="", rows=MILLION, skipped=0, unlabelled=0, coarse={})
    return RunRecord(settings=resolve(settings, MILLION), data=data, requested=settings)


def batch_and_rate(settings):
    return Sizes(settings, MILLION).batch, Sizes(settings, MILLION).learning_rate_scale


@pytest.mark.parametrize(
    ("rows", "workers", "batch"),
    [
        (600, 16, 20),
        (50_000, 2, 256),
        (56_000, 2, 512),
        (MILLION, 1, 256),
        (MILLION, 3, 512),
        (250_000, 16, 2048),
        (MILLION, 16, 4096),
        (100 * MILLION, 64, 4096),
    ],
)
def test_the_automatic_batch_grows_with_the_rows_and_the_workers(rows, workers, batch):
    for settings in (command(workers), resolve(resolve(command(workers), rows), rows)):
        assert Sizes(settings, rows).batch == batch
        assert Sizes(settings, rows).learning_rate_scale == pytest.approx(
            max(1, batch / 256) ** 0.5
        )


@pytest.mark.parametrize(("first", "then"), [(16, 1), (1, 16), (4, 64)])
def test_a_resumed_run_keeps_its_batch_and_rate_on_any_workers(first, then, tmp_path):
    record = RunRecord.model_validate_json(record_of(command(first)).model_dump_json())
    record.require_settings(command(then), Location.parse(tmp_path))
    resumed = record.settings.on(command(then).runtime)
    assert batch_and_rate(resumed) == batch_and_rate(command(first))


def test_a_given_batch_keeps_the_given_rates():
    stored = record_of(command(16, training__batch_size=4096)).settings.model_dump()
    assert stored["training"].pop("base_batch_size") is None  # The first releases lacked it.
    assert batch_and_rate(Settings.model_validate(stored)) == (4096, 1)


def test_a_batch_four_times_its_base_trains_at_twice_the_rates(tmp_path):
    def trained(name, **changes):
        training = on_vectors(*blobs(50)[:2], training__epochs=1, **changes)
        training.run(Checkpoints(Location.parse(tmp_path / name)), Callbacks())
        return training.learner.state()

    doubled = {"training__learning_rate": 2e-3, "training__divergence_learning_rate": 2e-4}
    scaled = trained("scaled", training__base_batch_size=4)
    torch.testing.assert_close(scaled, trained("doubled", **doubled), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("rows", "given", "epochs"),
    [(600, None, 8), (500_000, None, 4), (100 * MILLION, None, 2), (MILLION, 9, 9), (600, 0, 0)],
)
def test_the_automatic_epochs_keep_to_a_budget_and_given_ones_do_not(rows, given, epochs):
    assert resolve(command(1, training__epochs=given), rows).training.epochs == epochs
