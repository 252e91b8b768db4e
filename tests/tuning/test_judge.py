"""The label-free objective, and the stability that the trials' agreement gives."""

from dataclasses import replace

import numpy as np
import pytest

from star_dist.categories.catalog import Catalog
from star_dist.corpus.shard import NO_LABEL
from star_dist.discovery.stability import stabilities
from star_dist.run.partitions import Partitions
from star_dist.storage import Location
from star_dist.tuning.judge import Judge
from tests.helpers import configured, unit

EVEN, TAILED = np.repeat(np.arange(4), 90), np.repeat(np.arange(4), [300, 20, 20, 20])
RANDOM_HALVES = np.random.default_rng(1).integers(2, size=360)


def vectors_of(fine, seed=0):
    return unit(np.eye(16)[fine] + 0.15 * np.random.default_rng(seed).normal(size=(360, 16)))


def judge_of(*views, texts=("",) * 360, **options):
    return Judge(
        views, np.full(360, NO_LABEL), list(texts), configured(categories__count=4), **options
    )


def test_the_true_categories_beat_noisy_ones_and_a_collapse():
    judge, noisy = judge_of(vectors_of(EVEN)), np.where(np.arange(360) % 10, EVEN, 3 - EVEN)
    true, *others = (judge.score(own, 4) for own in (EVEN, noisy, EVEN // 2, 0 * EVEN))
    assert max(others) < 0.75 and 0.95 < true <= 1


def test_on_a_long_tail_the_true_categories_beat_slices():
    judge, sliced = judge_of(vectors_of(TAILED)), np.where(TAILED, 2 + TAILED // 3, RANDOM_HALVES)
    assert judge.score(TAILED, 4) > judge.score(sliced, 4) + 0.2


def test_the_true_count_beats_fewer_and_more():
    judge = judge_of(vectors_of(EVEN), compares_counts=True)
    partitions = {2: EVEN // 2, 4: EVEN, 8: 2 * EVEN + RANDOM_HALVES}
    assert max(partitions, key=lambda count: judge.score(partitions[count], count)) == 4


def test_what_only_one_encoder_or_the_words_can_tell_apart_counts():
    coarse, fine = vectors_of(EVEN // 2), vectors_of(EVEN, seed=1)
    words = [("parcel late", "refund money", "card lost", "password reset")[n] for n in EVEN]
    judges = judge_of(coarse), judge_of(coarse, fine), judge_of(coarse, texts=words)
    blind, *seeing = (judge.score(EVEN, 4) for judge in judges)
    assert blind < 0.6 < 0.8 < min(seeing)
    assert judge_of(fine, coarse).score(EVEN, 4) == pytest.approx(seeing[0])


def test_a_stored_partition_of_256_categories_can_be_judged(tmp_path):
    partitions, categories = Partitions(Location.parse(tmp_path)), np.arange(360) * 256 // 360
    partitions.write("trial", categories)
    judge = judge_of(vectors_of(EVEN), compares_counts=True)
    assert judge.score(partitions.read("trial"), 256) == judge.score(categories, 256) > 0


def test_stability_is_the_mean_jaccard_index_whatever_the_numbers_of_the_categories():
    own = np.array([0, 0, 1, 1, 2, 2])
    others = [np.array(other) for other in ([7, 7, 3, 3, 5, 5], [1, 1, 0, 0, 0, 0], own)]
    assert stabilities(own, 4, others).tolist() == pytest.approx([1, 5 / 6, 5 / 6, 8 / 9])
    assert stabilities(own, 4, others[:2]) is None


def test_stability_lowers_the_confidence_until_the_user_merges_the_category():
    plain, features = Catalog(np.eye(3, dtype=np.float32), [*"abc"], [None] * 3), np.eye(3)
    stable = replace(plain, stability=np.array([0.6, 1 / 3, 0.25], np.float32))
    assert stable.choose(features).confidences == pytest.approx([0.75, 0.5, 0.4])
    merged = replace(stable, ids=[0, 1, 1])
    assert merged.choose(features).confidences == pytest.approx([0.75, 1, 1])
    assert list(merged.stabilities) == [0]
