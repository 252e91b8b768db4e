"""Which texts the server joins into a batch, seen by a model that echoes them."""

import asyncio

import pyarrow as pa
import pytest

from star_dist.serving.batching import BATCH_CHARACTERS, BATCH_TEXTS, Batcher


class Echo:
    def __init__(self):
        self.batches = []

    def __call__(self, texts, labels):
        self.batches.append(list(texts))
        if "fail" in texts:
            raise MemoryError
        return pa.table({"text": list(texts), "label": list(labels)})


def test_requests_share_full_batches_and_get_their_own_rows():
    model = Echo()
    requests = [[f"{r}.{n}" if n else None for n in range(r * 7 % 90)] for r in range(40)]

    async def ask():
        batcher = Batcher(model)
        return await asyncio.gather(*(batcher.predict(own, own[::-1]) for own in requests))

    for texts, rows in zip(requests, asyncio.run(ask()), strict=True):
        assert [row["text"] for row in rows] == texts == [row["label"] for row in rows][::-1]
    assert {len(batch) for batch in model.batches[:-1]} == {BATCH_TEXTS}


@pytest.mark.parametrize(("count", "length"), [(1, 999_990), (256, 4000)])
def test_a_short_request_waits_for_at_most_two_batches_of_long_ones(count, length):
    model = Echo()

    async def ask():
        batcher = Batcher(model)
        long = [asyncio.create_task(batcher.predict(["a" * length] * count)) for _ in range(24)]
        for _ in range(3):
            await asyncio.sleep(0.001)
            started = len(model.batches)
            await batcher.predict(["short"])
            assert any("short" in batch for batch in model.batches[started : started + 3])
        assert not all(task.done() for task in long)

    asyncio.run(ask())
    assert all(len(b) == 1 or len("".join(b)) <= BATCH_CHARACTERS for b in model.batches)


def test_a_stream_of_short_requests_does_not_starve_a_long_one():
    async def ask():
        batcher = Batcher(Echo())
        long = asyncio.create_task(batcher.predict(["a" * BATCH_CHARACTERS] * 3))

        async def client():
            for _ in range(20):
                await batcher.predict(["short"] * BATCH_TEXTS)
            assert long.done()

        await asyncio.gather(client(), client())

    asyncio.run(ask())


def test_a_failed_batch_or_a_cancelled_request_stops_no_other():
    async def ask():
        batcher = Batcher(Echo())
        requests = (["fail"] * 300, ["b"] * 400, ["c"] * 400)
        failed, cancelled, last = (asyncio.create_task(batcher.predict(own)) for own in requests)
        await asyncio.sleep(0)
        cancelled.cancel()
        with pytest.raises(MemoryError):
            await failed
        assert [row["text"] for row in await last] == ["c"] * 400

    asyncio.run(ask())
