"""The confidence of a taught head does not depend on how many categories it has."""

import numpy as np
import pytest

from star_dist.teaching.spreading import _calibration


def typical_confidence(categories, top_score, answers_per_category):
    scores = np.eye(categories, dtype=np.float32) * top_score
    return _calibration(answers_per_category, scores).chances(scores).max()


@pytest.mark.parametrize(("categories", "top_score"), [(2, 0.2), (150, 0.3), (1000, 0.1)])
def test_a_clear_text_is_as_sure_among_many_categories_as_among_few(categories, top_score):
    expected = typical_confidence(20, 0.5, 1)
    assert typical_confidence(categories, top_score, 1) == pytest.approx(expected, abs=0.02)


def test_more_answers_make_it_surer_and_one_category_is_sure():
    assert 0.8 < typical_confidence(20, 0.5, 1) < typical_confidence(20, 0.5, 30)
    assert 0.9 < typical_confidence(1, 0, 5) < 1
