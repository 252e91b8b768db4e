"""The GPU path. Whatever can also run on a CPU does, so that it is tested without one."""

import json

import pyarrow as pa
import pytest
import torch
from pyarrow import parquet as pq

from benchmarks import gpu
from benchmarks.steps import Sides
from star_dist.encoders.backbone import Backbone
from star_dist.storage import Location
from star_dist.training.checkpoints import Checkpoints
from star_dist.training.loading import load_step
from star_dist.training.loop import Callbacks
from tests.helpers import CPU, IN_ROUNDS, blobs, configured, demo_rows, on_vectors

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture
def data(tmp_path):
    pq.write_table(pa.Table.from_pylist(demo_rows()[:70]), tmp_path / "train.parquet")
    return tmp_path


def test_attention_is_torchs_fused_kernel(tiny_encoder):
    backbone = Backbone.load(tiny_encoder, configured().encoder)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        backbone.embed_texts(["my card", "a"])
    assert "aten::scaled_dot_product_attention" in {event.name for event in profile.events()}


def test_the_baseline_computes_the_products_loss(data, tiny_encoder):
    settings = configured(training__batch_size=8, training__precision="fp32")
    sides = Sides(data, Backbone.load(tiny_encoder, settings.encoder), settings, CPU)
    batch, shard = sides.batches()[0], sides.shard
    sides.learner.objective.eval()
    sides.plain.encoder.eval()
    step = load_step(shard, batch, torch.arange(70).numpy(), sides.positives, CPU)
    ours = sides.learner.backward(step, sides.queue, sides.weights)[0] / 8
    padded = torch.from_numpy(shard.inputs[batch.rows])
    torch.testing.assert_close(
        sides.plain.loss(padded, step.lengths, step.labels, batch.rows), ours
    )


@pytest.mark.parametrize("device", DEVICES)
def test_the_gpu_benchmark_finds_the_cpus_gradient(data, tiny_encoder, capsys, monkeypatch, device):
    monkeypatch.setattr(gpu, "keep_allocator_warm", lambda: None)
    sizes = ["--layers", "1", "--steps", "1", "--tokens", "4"]
    gpu.main([str(data), "--encoder", str(tiny_encoder), "--device", device, *sizes])
    check, speed = map(json.loads, capsys.readouterr().out.splitlines())
    assert check["gradient_cosine"]["fp32"] > 0.9999
    assert set(speed["rows_per_second"]) == {"product", "bare", "baseline"}


@pytest.mark.parametrize("device", DEVICES)
def test_compiling_changes_no_result_and_no_checkpoint(tmp_path, device):
    graphs = []

    def trace_only(graph, _):
        graphs.append(graph)
        return graph

    def trained(compiled):
        changes = {"runtime__compile": compiled, "training__precision": "fp32"}
        training = on_vectors(*blobs(50)[:2], torch.device(device), training__epochs=1, **changes)
        training.encoder.dropout = 0.0  # A compiled kernel draws other random numbers.
        training.run(Checkpoints(Location.parse(tmp_path / str(compiled))), Callbacks())
        return training.learner.state()

    # Generating CPU code would take half a minute.
    with torch.compiler.set_stance(force_backend=trace_only if device == "cpu" else None):
        torch.testing.assert_close(trained(True), trained(False), rtol=1e-2, atol=1e-3)
    assert graphs or device == "cuda"


@pytest.mark.cuda
def test_sampled_steps_keep_the_queue_on_the_gpu_and_never_wait_for_it(tmp_path):
    training = on_vectors(*blobs(250)[:2], torch.device("cuda"), **IN_ROUNDS)
    backward, queues = training.learner.backward, []

    def strict(step, queue, weights):
        queues.append((queue.keys.device.type, queue.keys.dtype))
        torch.cuda.set_sync_debug_mode("error")
        try:
            return backward(step, queue, weights)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    training.learner.backward = strict
    training.run(Checkpoints(Location.parse(tmp_path)), Callbacks())
    assert set(queues) == {("cuda", torch.half)}
