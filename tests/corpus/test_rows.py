"""No row is lost or doubled by the shuffle, the shards, the spool or the batches."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from star_dist.corpus.copies import NO_KEY, grouped, with_hashes
from star_dist.corpus.shard import Spool, slot_range
from star_dist.corpus.shuffle import shuffled_slots
from star_dist.corpus.summary import Summary
from star_dist.training.batches import epoch_batches


@given(st.integers(1, 3000), st.integers(0, 2**32 - 1))
def test_the_shuffle_is_one_permutation_however_it_is_split(rows, seed):
    slots = shuffled_slots(np.arange(rows), rows, seed)
    assert sorted(slots) == list(range(rows))
    np.testing.assert_array_equal(shuffled_slots(np.arange(rows)[::3], rows, seed), slots[::3])


def test_the_shuffle_mixes_a_sorted_corpus_and_follows_the_seed():
    slots = shuffled_slots(np.arange(10_000), 10_000, 0)
    on_first_rank = (slots < 5000).reshape(10, 1000).mean(axis=1)
    assert np.abs(on_first_rank - 0.5).max() < 0.06
    assert (slots != shuffled_slots(np.arange(10_000), 10_000, 1)).mean() > 0.99


@given(
    st.lists(st.tuples(st.sampled_from([None, "a", "b", "ab"]), st.integers(-1, 1)), min_size=2),
    st.integers(0, 2**32 - 1),
)
def test_each_text_and_label_keeps_its_first_row_and_no_row_is_lost(rows, seed):
    texts, labels = zip(*rows, strict=True)
    table = pa.table(
        {"text": pa.array(texts, pa.string()), "label": labels, "row": range(len(rows))}
    )
    halves = table.slice(len(rows) // 2), table.slice(0, len(rows) // 2)
    table, is_first = grouped(pa.concat_tables(with_hashes(half, seed) for half in halves))
    order = table["row"].to_pylist()
    assert sorted(order) == list(range(len(rows)))
    firsts = {(r["text"], r["label"]): r["row"] for r in table.filter(is_first).to_pylist()}
    assert firsts == {row: rows.index(row) for row in rows if row[0]}
    assert is_first.sum() == len(firsts)
    for place, key in enumerate(table["key"].to_pylist()):
        assert (key == NO_KEY) == (texts[order[place]] is None)
        assert key == NO_KEY or is_first[place] or rows[order[place]] == rows[order[place - 1]]


def batches(lengths, rows, size, rank=0, world_size=1, epoch=0):
    return list(
        epoch_batches(
            lengths,
            corpus_rows=rows,
            batch_size=size,
            rank=rank,
            world_size=world_size,
            seed=0,
            epoch=epoch,
        )
    )


@given(st.integers(0, 400), st.integers(1, 40), st.integers(1, 7))
def test_an_epoch_has_each_row_once_in_steps_of_the_global_size(extra, size, world_size):
    rows, seen, by_rank = world_size + extra, [], []
    for rank in range(world_size):
        slots = slot_range(rows, rank, world_size)
        by_rank.append(batches(np.arange(len(slots)) % 11, rows, size, rank, world_size))
        seen += [slots[row] for batch in by_rank[-1] for row in batch.rows[: batch.real]]
    assert sorted(seen) == list(range(rows))
    sizes = []
    for step in zip(*by_rank, strict=True):
        assert len({len(batch.rows) for batch in step}) == 1
        sizes.append(sum(batch.real for batch in step))
        assert {batch.global_real for batch in step} == {sizes[-1]}
    assert sorted(sizes)[1:] == [size] * (len(sizes) - 1)


def test_batches_pad_little_and_change_each_epoch():
    lengths = np.random.default_rng(0).integers(3, 60, 4096)
    first, second = (batches(lengths, 4096, 64, epoch=epoch) for epoch in (0, 1))
    assert sum(lengths[batch.rows].max() * 64 for batch in first) < 1.05 * lengths.sum()
    assert not {frozenset(b.rows) for b in first} & {frozenset(b.rows) for b in second}


def prepared(slots):
    return pa.table(
        {
            "slot": slots,
            "row": [100 + slot for slot in slots],
            "id": [None] * len(slots),
            "text": [f"text {slot}" for slot in slots],
            "cleaned": [None] * len(slots),
            "label": [slot % 2 for slot in slots],
            "length": [2] * len(slots),
            "inputs": pa.array([[slot, -slot] for slot in slots], pa.list_(pa.int32(), 2)),
        }
    )


def test_the_spool_orders_its_own_slots_and_ignores_others():
    spool = Spool([prepared([4, 5, 6]), prepared([0]), prepared([1, 2, 3])], range(2, 6), 7)
    assert spool.shard.inputs.tolist() == [[2, -2], [3, -3], [4, -4], [5, -5]]
    assert spool.shard.labels.tolist() == [0, 1, 0, 1]
    for _ in range(2):
        assert sorted(pa.Table.from_batches(spool.sources())["row"].to_pylist()) == [
            102,
            103,
            104,
            105,
        ]


@pytest.mark.parametrize("slots", [[0, 1], [0, 1, 1, 2]])
def test_the_spool_refuses_a_lost_or_doubled_row(slots):
    with pytest.raises(RuntimeError, match="once"):
        Spool([prepared(slots)], range(3), 3)


def test_the_fingerprint_follows_the_rows_and_not_the_batches():
    def table(texts=("a", None, "c"), labels=("x", "y", None)):
        places = {"file": [0, 0, 0], "file_row": [0, 1, 2], "id": [None] * 3}
        return pa.table({**places, "text": list(texts), "label": list(labels)})

    whole, pieces = Summary.of(table()), Summary.of(table().slice(1))
    pieces.add(Summary.of(table().slice(0, 1)))
    assert pieces == whole
    assert (whole.rows.total(), whole.texts.total(), whole.labels) == (3, 2, {"x": 1})
    others = [table(texts=("c", None, "a")), table(labels=("x", "y", "x"))]
    assert all(Summary.of(other).fingerprint != whole.fingerprint for other in others)
