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
