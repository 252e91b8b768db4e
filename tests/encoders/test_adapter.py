"""The adapter's projection and words, and the step that moves the words."""

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from star_dist.encoders.adapter import Adapter, Projection
from star_dist.encoders.words import WordTable
from star_dist.model.inputs import word_hashes
from star_dist.training.word_optimizer import WordOptimizer
from tests.helpers import blobs, unit

TEXTS = ["my card is lost", "My CARD broke", "a parcel is lost", "", "银行卡丢了", "银行卡坏了"]


def table_of(texts, dimension=4):
    table = WordTable.of(word_hashes(texts), dimension)
    table.vectors.normal_(generator=torch.Generator().manual_seed(0))
    return table


def test_stored_models_find_their_words_by_the_same_hashes():
    assert word_hashes(["Card, card and parcel"])[0, :4].tolist() == [
        1349866,
        16096117,
        10182186,
        0,
    ]


def test_the_table_has_only_the_words_that_texts_share_in_any_script():
    table = table_of(TEXTS)
    is_known = table(torch.from_numpy(word_hashes([*TEXTS, "broke"]))).weights.any(dim=1)
    assert is_known.tolist() == [True, True, True, False, True, True, False]
    assert WordTable.of(word_hashes(["card", "parcel", ""]), 4) is None


def test_an_untrained_adapter_gives_the_principal_components():
    vectors = blobs(300)[0]
    adapter = Adapter(16, 8, 0.3, Projection.of(vectors, 4))
    found, expected = adapter.embed(vectors, np.full(300, 16)), unit(PCA(4).fit_transform(vectors))
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=0.01)


def test_copies_of_one_vector_keep_a_direction():
    vectors = np.tile(blobs(1)[0], (5, 1))
    embedded = Adapter(16, 8, 0, Projection.of(vectors, 4)).embed(vectors, np.full(5, 16))
    torch.testing.assert_close(embedded.norm(dim=1), torch.ones(5))


def test_a_step_equals_adagrad_on_the_whole_table():
    table, hashes = table_of(TEXTS), torch.from_numpy(word_hashes(TEXTS))
    optimizer = WordOptimizer(table, learning_rate=0.5)
    expected, squares = table.vectors.clone(), torch.zeros(len(table.hashes), 1)
    weights = (hashes[:, :, None] == table.hashes).any(dim=1) * table.rarities
    weights = torch.nn.functional.normalize(weights, dim=1)
    for rate in (1.0, 0.3):
        table(hashes).sums.sin().sum().backward()
        optimizer.step(rate)
        of_each_text = weights[:, :, None] * (weights @ expected).cos()[:, None]
        squares += of_each_text.square().mean(dim=2, keepdim=True).sum(dim=0)
        expected -= 0.5 * rate * of_each_text.sum(dim=0) / squares.sqrt()
        torch.testing.assert_close(table.vectors, expected)


@pytest.mark.parametrize("width", [8, 9])
def test_a_new_adapter_takes_over_an_old_one_of_its_size_with_the_words_that_they_share(width):
    vectors, new_texts = blobs(6)[0], ["my card", "my card", "invoice", "invoice"]
    old = Adapter(16, 8, 0, Projection.of(vectors, 4), table_of(TEXTS))
    torch.nn.init.normal_(old.output.weight)
    words = WordTable.of(word_hashes(new_texts), 4)
    new = Adapter(16, width, 0, Projection.of(blobs(6, seed=1)[0], 4), words)
    new.take_over(Adapter.restored(old.state_dict()))
    inputs = np.hstack([vectors[:2], word_hashes(["card", "invoice"])])
    features = [own.features(inputs, np.full(2, inputs.shape[1])) for own in (old, new)]
    assert np.allclose(*features, atol=1e-6) == (width == 8)
