"""The local engine, and the choice of an engine. Ray is not started here."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

from star_dist import devices, operations
from star_dist.corpus import limits
from star_dist.corpus.source import Source
from star_dist.environment import JOB_VARIABLE
from star_dist.errors import InputError
from star_dist.local.engine import LocalEngine
from star_dist.operations import engines
from star_dist.operations.inputs import open_corpus
from star_dist.progress import Progress
from star_dist.sections import RuntimeSettings
from star_dist.stages import shuffle
from star_dist.stages.encode import slot_runs
from star_dist.tuning.options import SearchOptions
from tests.helpers import DEMO, Recorded, configured, write_vectors

VECTORS = {"categories__count": 6, "columns__embedding": "vec", "training__epochs": 3}


@pytest.fixture
def choose(monkeypatch, tmp_path):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    corpus = open_corpus(Source([str(DEMO)], ["text"]), Progress())
    return lambda **runtime: engines.needs_ray(RuntimeSettings(**runtime), corpus)


def test_auto_is_local_for_one_worker_on_a_small_corpus(choose, monkeypatch):
    assert not choose()
    assert not choose(workers=1)
    assert choose(workers=2)
    assert choose(engine="ray")
    monkeypatch.setattr(devices, "gpu_count", lambda: 2)
    assert choose()
    assert not choose(device="cpu")
    assert not choose(workers=1)
    monkeypatch.setattr(engines, "MOST_LOCAL_BYTES", 1000)
    assert choose(workers=1)
    assert not choose(engine="local")


def test_auto_takes_ray_in_a_job_or_with_an_address(choose, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as head:
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{head.getsockname()[1]}")
        assert choose()
    assert not choose(engine="local")
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert not choose()
    monkeypatch.setenv(JOB_VARIABLE, "{}")
    assert choose()


@given(st.lists(st.lists(st.integers(-5, 40), max_size=9)), st.sets(st.integers(0, 40), min_size=1))
def test_a_sort_on_disk_gives_each_range_one_block(batches, boundaries):
    boundaries = sorted(boundaries)
    tables = [pa.table({"key": pa.array(keys, pa.int64())}) for keys in batches]
    blocks = LocalEngine(RuntimeSettings(), Progress()).read([lambda: tables]).stored()
    found = [table["key"].to_pylist() for table in blocks.sorted("key", boundaries).tables()]
    assert [key for block in found for key in block] == sorted(k for b in batches for k in b)
    ranges = [set(np.searchsorted(boundaries, block, side="right")) for block in found]
    assert all(len(own) == 1 for own in ranges)
    assert len(set().union(*ranges)) == len(found)


def test_a_batch_that_joins_distant_blocks_is_written_as_separate_parts():
    runs = slot_runs(pa.table({"slot": [0, 1, 8, 9, 4]}))
    assert [run["slot"].to_pylist() for run in runs] == [[0, 1], [8, 9], [4]]


@pytest.mark.slow
def test_a_whole_local_fit_never_imports_ray(tmp_path):
    data = write_vectors(tmp_path / "data.parquet")
    script = (
        "import sys, star_dist\n"
        f"star_dist.fit({data!r}, {str(tmp_path / 'run')!r}, 6, embedding='vec', quiet=True,"
        " settings={'training.epochs': 1, 'runtime.tracker': 'tensorboard'})\n"
        "print(*sys.modules)"
    )
    environment = {**os.environ, "RAY_ADDRESS": "local"}
    loaded = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert set(loaded.split()) & {"ray", "faiss", "transformers"} == {"faiss"}


def test_an_interrupted_run_resumes_bit_for_bit_from_many_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "MIN_PART_ROWS", 50)
    source, settings = Source([write_vectors(tmp_path / "data.parquet")]), configured(**VECTORS)
    operations.fit(source, str(tmp_path / "whole"), settings, Progress())
    with pytest.raises(KeyboardInterrupt):
        operations.fit(source, str(tmp_path / "cut"), settings, Recorded(stop_after=2))
    assert len(list(tmp_path.glob("cut/prepared/rows/*"))) == 5
    operations.fit(source, str(tmp_path / "cut"), settings, progress := Recorded())
    assert "Resuming after epoch 2." in progress.lines
    whole, cut = (tmp_path / name / "model/head.safetensors" for name in ("whole", "cut"))
    assert cut.read_bytes() == whole.read_bytes()


def test_a_local_fit_leaves_its_caller_as_it_found_it(tmp_path):
    import faiss  # noqa: F401 (Its thread pools must be there to compare.)

    def state():
        pools = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
        process = dict(os.environ), signal.getsignal(signal.SIGTERM), logging.root.manager.disable
        return torch.get_num_threads(), torch.get_rng_state().tolist(), pools, process

    source, before = Source([write_vectors(tmp_path / "data.parquet")]), state()
    settings = configured(**VECTORS, runtime__cpus_per_worker=torch.get_num_threads() + 1)
    operations.fit(source, str(tmp_path / "run"), settings, Progress())
    assert state() == before


def test_a_local_fit_ignores_the_callers_torch_modes(tmp_path):
    source, settings = Source([write_vectors(tmp_path / "data.parquet")]), configured(**VECTORS)
    operations.fit(source, str(tmp_path / "plain"), settings, Progress())
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            operations.fit(source, str(tmp_path / "inside"), settings, Progress())
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    plain, inside = (tmp_path / name / "model/head.safetensors" for name in ("plain", "inside"))
    assert inside.read_bytes() == plain.read_bytes()


def test_a_caller_in_a_process_group_gets_workers_of_their_own(choose):
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), world_size=1, rank=0
    )
    try:
        assert choose()
        with pytest.raises(InputError, match="inside a process group"):
            LocalEngine(RuntimeSettings(), Progress()).place(RuntimeSettings())
    finally:
        torch.distributed.destroy_process_group()


def test_the_run_stores_what_was_requested_beside_what_was_resolved(tmp_path):
    source = Source([write_vectors(tmp_path / "data.parquet")])
    operations.fit(source, str(tmp_path / "run"), configured(**VECTORS), Progress())
    record = json.loads((tmp_path / "run/run.json").read_text())
    requested, resolved = record["requested"], record["settings"]
    assert (requested["neighbors"]["k"], requested["training"]["batch_size"]) == (None, None)
    assert (resolved["neighbors"]["k"], resolved["training"]["batch_size"]) == (27, 8)
    assert (record["engine"], resolved["runtime"]["engine"]) == ("local", "auto")


def test_a_search_refuses_the_local_engine(tmp_path):
    source = Source([write_vectors(tmp_path / "data.parquet")])
    settings = configured(**VECTORS, runtime__engine="local")
    with pytest.raises(InputError, match="runs its trials on Ray"):
        operations.tune(source, str(tmp_path / "search"), settings, SearchOptions(2), Progress())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_late_notice_is_given_for_a_file_of_any_name(choose, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_ROWS", 4)
    rows = "".join(f"{n + 1} {n % 3},{n % 2}\n" for n in range(12))
    (file := tmp_path / os.fsdecode(b"caf\xe9.csv")).write_text(f"vec,coarse\n{rows}" * 2)
    source, run, progress = Source([str(file)]), str(tmp_path / "run"), Recorded()
    operations.fit(source, run, configured(**VECTORS, runtime__device="cpu"), progress)
    local = RuntimeSettings(engine="local", device="cpu")
    operations.predict_sharded(run, source, str(tmp_path / "out"), local, progress)
    assert sum(line.startswith("Repeated headers") for line in progress.lines) == 2
