from dataclasses import replace

import numpy as np

from star_dist.categories.catalog import Catalog
from star_dist.categories.taught import IGNORE, NOT_PINNED
from star_dist.model.mentions import find_mentions, read_passages
from tests.helpers import unit

CATALOG = Catalog(np.eye(4, dtype=np.float32), list("abcd"), ["x", "x", "y", "y"])
A, B, C, D = np.eye(4)


def mentioned(*passages, label=None, answer=NOT_PINNED, catalog=CATALOG):
    """Return the category and the passage of each mention in one text."""
    count, features = len(passages), unit(np.array(passages, np.float32))
    pins = np.array([[NOT_PINNED] * count, [answer] * count])
    readings = read_passages(catalog, features, None, [label] * count, pins)
    found = find_mentions(catalog, np.zeros(count, int), np.full(count, 20), readings)
    return [(catalog.names[own], n) for own, n in zip(found.positions, found.passages, strict=True)]


def test_the_main_category_has_most_of_the_text_and_each_counts_once():
    assert mentioned(B, A, A, C) == [("a", 1), ("b", 0), ("c", 3)]


def test_only_the_main_category_must_lie_under_the_coarse_label():
    assert mentioned(A, A, C, label="y") == [("c", 2), ("a", 0)]
    assert mentioned(A + D / 4, label="y") == [("d", 0)]


def test_a_passage_that_fits_nothing_mentions_nothing():
    assert mentioned(A + B + C + D, C) == [("c", 1)]


def test_merged_categories_are_one_mention_and_an_ignored_one_is_none():
    merged = replace(CATALOG, ids=[0, 0, 2, 3], names=["a", "a", IGNORE, "d"])
    assert mentioned(C, C, A, B, catalog=merged) == [("a", 2)]
    assert mentioned(C, catalog=merged) == [(IGNORE, 0)]


def test_an_answer_about_the_whole_text_is_its_main_category():
    assert mentioned(A, A, C, answer=2) == [("c", 2), ("a", 0)]
    assert mentioned(A, C + D / 4, answer=3) == [("d", 1), ("a", 0)]
