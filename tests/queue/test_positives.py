import numpy as np
import pytest
import torch

from star_dist.queue.exact import QueueShard
from star_dist.queue.positives import alpha_at, find_positives, rank_weights
from star_dist.queue.torch_search import TorchSearch
from tests.helpers import CPU, blobs


def test_weights_fall_by_alpha_over_k_ranks_and_sum_to_one():
    weights = rank_weights(150, 120)
    expected = np.array([150 ** (-rank / 120) for rank in range(121)])
    np.testing.assert_allclose(weights, expected / expected.sum(), rtol=1e-6)
    assert rank_weights(150, 0).tolist() == [1]


@pytest.mark.parametrize(
    ("epochs", "expected"),
    [(20, [150] * 5 + [10] * 5 + [5] * 5 + [2] * 5), (6, [150, 150, 10, 5, 5, 2]), (1, [150])],
)
def test_each_alpha_takes_a_quarter_of_the_run(epochs, expected):
    assert [alpha_at((150, 10, 5, 2), epoch, epochs) for epoch in range(epochs)] == expected


def test_a_row_is_its_own_first_positive_among_many_copies():
    vectors = blobs(40)[0]
    vectors[:30] = vectors[0]
    positives = find_positives(QueueShard(torch.tensor(vectors), 0, 1), TorchSearch(CPU), 4)
    assert positives[:, 0].tolist() == list(range(40))
    assert all(len(set(row)) == 5 for row in positives)
    assert (positives[:30] < 30).all()


@pytest.mark.parametrize("k", [3, 20, 100])
def test_the_search_in_tiles_finds_what_one_product_does(monkeypatch, k):
    monkeypatch.setattr("star_dist.queue.torch_search.QUERIES_PER_TILE", 16)
    monkeypatch.setattr("star_dist.queue.torch_search.KEYS_PER_TILE", 7)
    keys, search = blobs(60)[0].astype(np.float16), TorchSearch(CPU)
    search.index(keys, 100)
    with torch.profiler.profile(record_shapes=True) as profile:
        found = search.nearest(keys, k)
    expected = np.argsort(-keys.astype(float) @ keys.astype(float).T, axis=1)[:, :k]
    np.testing.assert_array_equal(found, 100 + expected)
    products = [event.input_shapes for event in profile.events() if event.name == "aten::mm"]
    assert max(left[0] * right[1] for left, right, *_ in products) == 16 * 7
    assert search.nearest(keys[:0], k).shape == (0, min(k, 60))
