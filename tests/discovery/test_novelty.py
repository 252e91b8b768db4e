import numpy as np

from star_dist.discovery.novelty import is_novel
from tests.helpers import blobs


def test_a_new_kind_inside_an_old_category_is_novel_and_a_grown_category_is_not():
    vectors, _, fine = blobs(4000, categories=4)
    rows, categories = np.arange(len(fine)), np.minimum(fine, 2)  # The old model knows three.
    is_old = (rows < 600) & (fine != 3)
    is_new = (rows >= 600) & ((rows < 1200) | (fine == 0))
    novel = is_novel(vectors[is_new], categories[is_new], vectors[is_old], categories[is_old])
    shares = [novel[fine[is_new] == kind].mean() for kind in range(4)]
    assert max(shares[:3]) < 0.15 and shares[3] > 0.9
