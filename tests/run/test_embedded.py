"""Reading a run's kept embeddings takes little memory, however many they are."""

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch

from star_dist.run.embedded import Embedded
from star_dist.storage import Location
from star_dist.training.embeddings import in_blocks

VECTORS = np.random.default_rng(0).random((20_000, 128), np.float32)


@pytest.fixture
def embedded(tmp_path):
    kept = Embedded(Location.parse(tmp_path))
    kept.write_vectors(0, VECTORS, np.zeros(len(VECTORS), np.int32), 64)
    return kept


def test_the_labels_do_not_keep_the_vectors_alive(embedded):
    before = pa.total_allocated_bytes()
    labels = [own for _, own in embedded.features()]
    assert pa.total_allocated_bytes() - before < VECTORS.nbytes / 10
    assert sum(map(len, labels)) == len(VECTORS)


@pytest.mark.skipif(not psutil.LINUX, reason="Only Linux lists each mapping's resident size.")
def test_rows_that_were_read_leave_the_process_and_can_be_read_again(embedded):
    shard, rows = embedded.shard(len(VECTORS)), np.arange(len(VECTORS))
    for _ in range(2):
        for block, vectors in in_blocks(torch.from_numpy(shard.inputs), shard, rows):
            np.testing.assert_array_equal(vectors, VECTORS[block])
        start = f"{shard.inputs.ctypes.data:x}-"
        (own,) = (m for m in psutil.Process().memory_maps(False) if m.addr.startswith(start))
        assert own.rss == 0
