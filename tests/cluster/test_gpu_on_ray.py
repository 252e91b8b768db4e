"""Ray, NCCL and faiss-gpu together, with a worker on each GPU."""

from importlib import util

import pytest
import torch

from star_dist.corpus.source import Source
from tests.helpers import DEMO, configured

pytestmark = [pytest.mark.cuda, pytest.mark.ray, pytest.mark.slow]


@pytest.mark.skipif(not all(map(util.find_spec, ["ray", "faiss"])), reason="needs Ray and FAISS")
@pytest.mark.parametrize("exact_rows", [None, 0], ids=["exact", "sampled"])
def test_a_fit_on_every_gpu_learns_the_categories(tmp_path, exact_rows):
    import ray

    from star_dist import operations
    from star_dist.cluster.session import session
    from star_dist.neighbors.faiss_index import start_faiss
    from star_dist.progress import Progress

    settings = configured(
        categories__count=12,
        runtime__device="cuda",
        scale__exact_rows=exact_rows,
        training__batch_size=32,
    )
    with session(verbose=False):
        probe = ray.remote(num_gpus=1)(lambda: start_faiss(1, gpu=True) is not None)
        assert ray.get(probe.remote()), "FAISS sees no GPU"
        result = operations.fit(Source([str(DEMO)]), str(tmp_path), settings, Progress())
    assert result.record.settings.runtime.workers == torch.cuda.device_count()
    assert all(epoch.get("recall", 1) > 0.9 for epoch in result.history)
    assert (
        operations.evaluate(str(tmp_path), Source([str(DEMO)]), "fine", "centroid", Progress())[
            "acc"
        ]
        > 80
    )
