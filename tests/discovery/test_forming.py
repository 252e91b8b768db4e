"""Forming categories from all the evidence, against slow and obvious twins where there are any."""

import numpy as np
import pytest
from scipy import sparse

from star_dist.discovery import classifier, forming, ward
from star_dist.discovery.classifier import fit_head
from star_dist.discovery.evidence import UNKNOWN, Evidence, WordModel, centroid_cosines
from star_dist.discovery.forming import GRAB_BAG_LOSS, form_categories
from star_dist.discovery.merging import SIZE_POWER, merged, merges_of
from star_dist.discovery.refining import Refiner
from star_dist.discovery.scores import supervised_scores
from star_dist.queue.answered import with_answers
from star_dist.sections import CategorySettings
from star_dist.stages.sample import refined_rows
from tests.helpers import blobs, configured, shard_of, unit


def evidence_of(vectors, labels=None, words=None):
    rows = len(vectors)
    words = sparse.csr_array(np.zeros((rows, 1)) if words is None else words, dtype=np.float32)
    labels = np.full(rows, -1) if labels is None else labels
    return Evidence(vectors, vectors, labels, words, np.full(rows, UNKNOWN))


def formed(evidence, count, **settings):
    return form_categories(evidence, CategorySettings(count=count, **settings), seed=0)


def test_leaving_one_out_equals_counting_without_the_row():
    vectors, _, fine = blobs(40)
    words = np.random.default_rng(0).random((40, 9)) < 0.4
    words[0] = False
    matrix = sparse.csr_array(words, dtype=np.float32)
    cosines, scores = centroid_cosines(vectors, fine), WordModel(matrix, 6).scores(matrix, fine)
    usual = words.sum(axis=0) / words.sum()
    for row, cluster in np.ndindex(40, 6):
        others = (fine == cluster) & (np.arange(40) != row)
        centroid = unit(vectors[others].sum(axis=0, keepdims=True))[0]
        assert cosines[row, cluster] == pytest.approx(vectors[row] @ centroid, abs=1e-4)
        chances = (words[others].sum(axis=0) + 100 * usual) / (words[others].sum() + 100)
        assert scores[row, cluster] == pytest.approx(
            np.log(chances / usual)[words[row]].sum(), abs=1e-4
        )


def test_merging_equals_taking_the_cheapest_pair_each_time():
    vectors = blobs(90, noise=0.4)[0]
    pieces = clusters = np.random.default_rng(0).permutation(np.arange(90) ** 2 * 20 // 8100)

    def cost(a, b):
        one, other = vectors[clusters == a], vectors[clusters == b]
        cosine = np.prod(unit(np.stack([one.sum(axis=0), other.sum(axis=0)])), axis=0).sum()
        return (1 - cosine) * (len(one) * len(other) / (len(one) + len(other))) ** SIZE_POWER

    while len(ids := np.unique(clusters)) > 5:
        a, b = min(((a, b) for a in ids for b in ids if a < b), key=lambda pair: cost(*pair))
        clusters = np.where(clusters == b, a, clusters)
    found = merged(pieces, merges_of(evidence_of(vectors), pieces), 5)
    assert supervised_scores(clusters, found)["acc"] == 100


@pytest.mark.parametrize("sizes", ["auto", "uneven"])
def test_a_rare_category_survives_beside_one_a_hundred_times_its_size(sizes):
    random, fine = np.random.default_rng(0), np.repeat(np.arange(4), [1500, 300, 40, 15])
    random.shuffle(fine)
    spread = random.normal(size=(len(fine), 32)) * np.geomspace(0.25, 0.03, 32)
    vectors = unit(unit(random.normal(size=(4, 32)))[fine] + spread).astype(np.float32)
    result = formed(evidence_of(vectors), 4, sizes=sizes)
    assigned = fit_head(vectors, result.clusters).scores(vectors).argmax(axis=1)
    assert result.sizes == "uneven"
    assert supervised_scores(fine, assigned)["found"] == 4


def test_even_categories_are_taken_to_be_even_and_never_span_two_labels():
    vectors, labels, fine = blobs(600, noise=0.25)
    result = formed(evidence_of(vectors, labels), 6)
    assert result.sizes == "even"
    assert supervised_scores(fine, result.clusters)["acc"] > 95
    assert len(set(zip(result.clusters, labels, strict=True))) == 6


@pytest.mark.parametrize("seed", range(3))
def test_with_no_labels_no_seed_halves_one_category_and_joins_two_others(seed):
    random = np.random.default_rng(0)
    fine = random.permutation(1200) % 40
    vectors = unit(random.normal(size=(40, 32))[fine] + 0.7 * random.normal(size=(1200, 32)))
    evidence = evidence_of(vectors.astype(np.float32))
    clusters = form_categories(evidence, CategorySettings(count=40), seed).clusters
    assert supervised_scores(fine, clusters)["acc"] > 99


@pytest.mark.parametrize("label", [-1, 0])
def test_repeats_at_the_end_of_a_sample_reach_a_thinned_tree(monkeypatch, label):
    vectors, _, fine = blobs(1000, dimension=32, categories=10)
    copied = np.repeat(np.arange(4), 70)
    vectors, fine = np.vstack([vectors, vectors[copied]]), np.append(fine, 10 + copied)
    evidence = evidence_of(vectors, np.full(len(fine), label))
    whole = supervised_scores(fine, formed(evidence, 14).clusters)["acc"]
    monkeypatch.setattr(ward, "MOST_ROWS_PER_TREE", 200)
    assert supervised_scores(fine, formed(evidence, 14).clusters)["acc"] > whole - 1 > 95


def test_words_part_what_the_embeddings_cannot():
    random, fine = np.random.default_rng(0), np.arange(400) % 2
    vectors = unit(random.normal(size=(400, 16)) + 0.6 * np.outer(2 * fine - 1, np.ones(16)) / 2)
    vectors = vectors.astype(np.float32)
    assert supervised_scores(fine, formed(evidence_of(vectors), 2).clusters)["acc"] < 89
    words = np.hstack([np.eye(2)[fine].repeat(3, axis=1), random.random((400, 30)) < 0.05])
    assert (
        supervised_scores(fine, formed(evidence_of(vectors, words=words), 2).clusters)["acc"] > 92
    )


def test_a_training_that_blurred_the_categories_does_no_harm():
    vectors, _, fine = blobs(600, noise=0.2)
    evidence = evidence_of(vectors)._replace(trained=blobs(600, seed=1)[0])
    assert supervised_scores(fine, formed(evidence, 6).clusters)["acc"] > 95


@pytest.mark.parametrize("sizes", ["auto", "even", "uneven"])
@pytest.mark.parametrize(("distinct", "count"), [(1, 1), (1, 3), (3, 3), (2, 5), (30, 30)])
def test_there_are_k_categories_unless_fewer_rows_differ(sizes, distinct, count):
    vectors = np.tile(blobs(distinct)[0], (30 // distinct, 1))
    clusters = formed(evidence_of(vectors), count, sizes=sizes).clusters
    assigned = fit_head(vectors, clusters).scores(vectors).argmax(axis=1)
    assert len(set(assigned)) == clusters.max() + 1 == min(distinct, count)


def test_each_group_of_labels_is_formed_along_its_own_axes(monkeypatch):
    """Each label's two categories differ along one axis, and there are more axes than are kept."""
    random = np.random.default_rng(0)
    fine = random.permutation(960) % 24
    vectors = np.hstack([np.eye(12)[fine // 2], np.eye(12)[fine // 2] * (fine % 2 - 0.5)[:, None]])
    vectors = unit(vectors + 0.05 * random.normal(size=vectors.shape)).astype(np.float32)
    evidence = evidence_of(vectors, fine // 2)
    monkeypatch.setattr(forming, "DIMENSIONS", 8)
    monkeypatch.setattr(forming, "GROUP_CATEGORIES", 6)
    assert supervised_scores(fine, formed(evidence, 24, sizes="even").clusters)["acc"] < 80
    monkeypatch.setattr(forming, "MOST_AT_ONCE", 20)
    assert supervised_scores(fine, formed(evidence, 24, sizes="even").clusters)["acc"] > 90


@pytest.mark.parametrize("sizes", ["auto", "even"])
def test_groups_keep_k_the_known_names_and_a_label_of_one_row(monkeypatch, sizes):
    vectors, labels, fine = blobs(600, noise=0.25)
    labels[0], known = 7, np.full(600, UNKNOWN)
    named = [np.flatnonzero((fine == 3) & (labels == 1))[n : n + 3] for n in (0, 3)]
    known[named[0]], known[named[1]] = 0, 1
    words = np.random.default_rng(0).random((600, 20)) < 0.1
    monkeypatch.setattr(forming, "MOST_AT_ONCE", 1)
    monkeypatch.setattr(forming, "GROUP_CATEGORIES", 1)
    evidence = evidence_of(vectors, labels, words)._replace(known=known)
    clusters = formed(evidence, 8, sizes=sizes).clusters
    assert len(set(zip(clusters, labels, strict=True))) == clusters.max() + 1 == 8
    assert len({*clusters[named[0]]}) == len({*clusters[named[1]]}) == 1
    assert clusters[named[0][0]] != clusters[named[1][0]]


def test_rows_of_one_answer_are_positives_and_rows_of_two_are_not():
    positives = np.array([[row, *((row + step) % 6 for step in (1, 2, 3))] for row in range(6)])
    shaped = with_answers(positives, np.array([0, 1, UNKNOWN, UNKNOWN, UNKNOWN, 0]))
    assert shaped[[0, 1, 5]].tolist() == [[0, 5, 2, 3], [1, 2, 3, 4], [5, 0, 2, -1]]
    assert (shaped[2:5] == positives[2:5]).all()


def test_a_head_for_too_many_chances_is_a_discriminant_that_loses_no_category(monkeypatch):
    monkeypatch.setattr(classifier, "MOST_CHANCES", 0)
    random, fine = np.random.default_rng(0), np.arange(600) % 6
    spreads = np.array([*[0.1] * 6, 3, 3])  # Plain cosines would follow the last two numbers.
    features = (np.eye(8)[fine] + spreads * random.normal(size=(600, 8))).astype(np.float32)
    fine[0] = 6
    found = classifier.fit_head(features, fine).scores(features).argmax(axis=1)
    assert (found == fine).mean() > 0.95
    assert set(found) == set(range(7))


@pytest.mark.parametrize(
    ("labels", "count", "rows"),
    [
        (40, 1000, 250_000),
        (40, 200, 80_000),
        (40, 50, 50_000),
        (2, 1000, 100_000),
        (0, 1000, 50_000),
    ],
)
def test_the_sample_grows_with_the_categories_as_far_as_the_labels_divide_the_work(
    labels, count, rows
):
    codes = np.arange(400) % labels if labels else np.full(400, -1)
    shard = shard_of(np.zeros((400, 2), np.float32), codes)
    assert refined_rows(configured(categories__count=count), shard) == rows


def test_a_grab_bag_is_hard_to_recover_and_a_large_category_is_not():
    vectors, _, fine = blobs(600, noise=0.2)
    recovery = Refiner(evidence_of(vectors), vectors, 6).recovery
    large = np.maximum(fine, 1) - 1
    grab_bag = np.where(np.arange(600) % 3, fine, 6)
    assert recovery(fine) - recovery(large) < GRAB_BAG_LOSS < recovery(fine) - recovery(grab_bag)
